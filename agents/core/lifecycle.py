"""Let the rules decide about a notification, stage what they decided, and queue it if it is due."""

from collections.abc import Callable
from typing import Concatenate, NamedTuple, ParamSpec, Protocol, TypeVar

import structlog

from agents.core.outputs import Outputs
from agents.core.staging import stage
from agents.tables import OUTBOX
from agents.telemetry import metrics
from delivery import decide
from delivery.decision import Context, Decision
from delivery.identity import outbox_id
from delivery.schedule import SendQueueId
from delivery.sensitive import delete_spent_words
from delivery.state import Notification
from schemas.content import Content
from schemas.errors import describe_bug
from schemas.vocabulary import Wait
from streams.partition import Partition

log = structlog.get_logger()
P = ParamSpec("P")
T = TypeVar("T")


class Blocked(NamedTuple):
    """Why a send queue is not moving, and for how many seconds, if that is known."""

    reason: Wait
    retry_after: float | None


class SendQueues(Protocol):
    """The part of the scheduler that takes in notifications which are ready to be sent."""

    def enqueue(self, partition: Partition, queue_id: SendQueueId, key: str) -> Blocked | None: ...


def content_of(
    partition: Partition, state: Notification, step: int | None = None
) -> Content | None:
    """What a step says: by default, the current one."""
    content = partition[OUTBOX].get(outbox_id(state.id, state.generation))
    step = state.step if step is None else step
    return content.fallback[step - 1] if content and step else content


class Lifecycle:
    """The one way by which handlers, timers and the dispatcher change a notification."""

    def __init__(self, outputs: Outputs, send_queues: SendQueues) -> None:
        self._outputs, self._send_queues = outputs, send_queues

    def step(
        self,
        partition: Partition,
        state: Notification | None,
        context: Context,
        rule: Callable[Concatenate[Decision, P], T],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T | None:
        """The rule's result. None if there is no such notification, or if the rule raised."""
        if state is None:
            return None
        decision = Decision(state, context)
        try:
            result = rule(decision, *args, **kwargs)
            if state.request.sensitive:
                delete_spent_words(decision)
        except Exception as error:
            self.quarantine(partition, state, context, error)
            return None
        self.apply(partition, state, decision)
        return result

    def quarantine(
        self, partition: Partition, state: Notification, context: Context, error: Exception
    ) -> None:
        cause = describe_bug(error)
        metrics.quarantined.inc()
        log.error("notification.quarantined", notification_id=state.id, cause=cause)
        decision = Decision(state, context)
        decide.quarantine(decision, cause)
        self.apply(partition, state, decision)

    def apply(self, partition: Partition, before: Notification | None, decision: Decision) -> None:
        if not decision.events:
            return
        state = decision.state
        joined = stage(partition, before, decision, self._outputs)
        if joined and (blocked := self._send_queues.enqueue(partition, joined, state.id)):
            self.step(partition, state, decision.context, decide.hold, *blocked)
