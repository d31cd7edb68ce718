"""Load a notification, let the rules decide, and stage what they decided."""

from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

import structlog

from agents.core import dedup
from agents.core.environment import Environment
from agents.core.relay import leave_errand
from agents.tables import NOTIFICATIONS, OUTBOX
from agents.telemetry import metrics
from delivery import answers, decide, digests
from delivery.decision import Context, Decision
from delivery.identity import outbox_id
from delivery.schedule import line_of
from delivery.state import Notification
from schemas import events
from schemas.commands import JoinDigest
from schemas.content import Content
from schemas.errors import describe_bug
from schemas.log import encode_event
from schemas.vocabulary import Status
from streams.partition import Partition

log = structlog.get_logger()
P = ParamSpec("P")
T = TypeVar("T")


def content_of(
    partition: Partition, state: Notification, step: int | None = None
) -> Content | None:
    """What a step says: by default, the current one."""
    content = partition[OUTBOX].get(outbox_id(state.id, state.generation))
    step = state.step if step is None else step
    return content.fallback[step - 1] if content and step else content


class Lifecycle:
    # Told of each notification that has joined a line.
    on_ready: Callable[[Partition, Notification, str, Context], None]

    def __init__(self, environment: Environment) -> None:
        self._environment = environment

    def step(
        self,
        partition: Partition,
        state: Notification | None,
        context: Context,
        rule: Callable[Concatenate[Decision, P], T],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T | None:
        if state is None:
            return None
        decision = Decision(state, context)
        try:
            result = rule(decision, *args, **kwargs)
        except Exception as error:
            self.quarantine(partition, state, context, error)
            return None
        if decision.events:
            self.stage(partition, state, decision)
        return result

    def quarantine(
        self, partition: Partition, state: Notification, context: Context, error: Exception
    ) -> None:
        cause = describe_bug(error)
        metrics.quarantined.inc()
        log.error("notification.quarantined", notification_id=state.id, cause=cause)
        decision = Decision(state, context)
        decide.quarantine(decision, cause)
        if decision.events:
            self.stage(partition, state, decision)

    def stage(self, partition: Partition, before: Notification | None, decision: Decision) -> None:
        state, log_topic = decision.state, self._environment.setup.topics.log
        key = state.id.encode()
        row: Notification | None = state
        for event in decision.events:
            partition.emit(log_topic, key, encode_event(event))
            if isinstance(event, events.Verdict):
                self._publish_answer(partition, state, event)
                for report in digests.reports(state, event) if state.items else ():
                    leave_errand(partition, report, decision.context)
            elif type(event) is events.DigestAwaited and state.request.digest:
                join = JoinDigest(state.id, state.tenant, state.request.digest)
                leave_errand(partition, join, decision.context)
            elif type(event) is events.ContentDeleted:
                partition[OUTBOX].put(outbox_id(state.id, state.generation), None)
            elif type(event) is events.Forgotten:
                row = None
                dedup.note_forgotten(partition, state, decision.context)
        partition[NOTIFICATIONS].put(state.id, row)
        if state.ready_at:
            line = line_of(state)
            if not before or before.ready_at != state.ready_at or line_of(before) != line:
                self.on_ready(partition, state, line, decision.context)

    def _publish_answer(
        self, partition: Partition, state: Notification, verdict: events.Verdict
    ) -> None:
        topics = self._environment.setup.topics
        if isinstance(verdict, events.Corrected):
            if not verdict.changes_answer:
                return
            topic = topics.corrected
        else:
            topic = topics.delivered if verdict.status is Status.DELIVERED else topics.failed
        content = None
        if state.request.has_metadata:
            content = partition[OUTBOX].get(outbox_id(state.id, state.generation))
        answer = answers.answer(state, verdict, content.metadata if content else None)
        self._environment.publish(partition, topic, state.id.encode(), answer)
        if isinstance(verdict, events.Finished):
            metrics.answers.counts[state.tenant, state.request.channel, verdict.status] += 1
            if verdict.status is Status.CANCELLED and verdict.error:
                dedup.count_cancelled(partition, verdict.error, verdict.at)
