"""A request on its home partition: accepted, known already, or rejected."""

from datetime import datetime

from agents.core.dedup import (
    first_time,
    has_verdict,
    may_repeat_a_forgotten_key,
    rejected_in_a_replaced_topic,
    remember_rejection,
)
from agents.core.lifecycle import Lifecycle
from agents.core.outputs import Outputs
from agents.handlers.early_commands import cancelled_by, erased_already
from agents.stores import EARLY_CANCELS
from agents.tables import NOTIFICATIONS, OUTBOX
from agents.telemetry import metrics
from delivery import answers, decide, lists
from delivery.admission import too_old
from delivery.decision import Context
from delivery.identity import outbox_id, stamped_at
from delivery.state import Notification
from schemas import events
from schemas.commands import AcceptRequest, Reject
from schemas.errors import describe_bug
from schemas.log import InputRepeated, ListMemberRefused
from schemas.vocabulary import Error, Origin
from streams.partition import Partition


class Acceptance:
    """Handles each request, or each input record that could not be admitted as one."""

    def __init__(self, lifecycle: Lifecycle, outputs: Outputs) -> None:
        self._lifecycle, self._outputs = lifecycle, outputs

    def accept(self, partition: Partition, command: AcceptRequest, context: Context) -> None:
        known = partition[NOTIFICATIONS].get(command.notification_id)
        origin = command.request.origin
        # Only the first request for a key leaves its origin in the row.
        if known is None:
            if has_verdict(partition, origin):
                return
        elif known.request.origin == origin or not first_time(partition, str(origin), context):
            return
        if origin.epoch and rejected_in_a_replaced_topic(partition, origin, command.fingerprint):
            if known or first_time(partition, str(origin), context):
                self._log_repeat(partition, origin, context)
            return
        list_id = known and lists.list_of(command.request.origin)
        if known and list_id and list_id == lists.list_of(known.request.origin):
            self._refuse_member(partition, command.tenant, origin, lists.DUPLICATE, context.now)
            return
        if not known and may_repeat_a_forgotten_key(partition, command):
            self.reject(partition, too_old(command), context)
            return
        early = EARLY_CANCELS.get(partition, command.notification_id)
        cancel_id = cancelled_by(early, command.tenant) if early else None
        erased = bool(command.items) and erased_already(partition, command)
        try:
            decisions = decide.accept(known, command, context, cancel_id, erased)
        except Exception as error:
            self._publish_rejection(
                partition, answers.internal_error(command, describe_bug(error)), context
            )
            return
        for decision in decisions:
            opening, state = decision.events[0], decision.state
            if isinstance(opening, events.Accepted):
                partition[OUTBOX].put(outbox_id(state.id, state.generation), command.content)
                if early:
                    EARLY_CANCELS.delete(partition, state.id)
            elif list_id and len(decisions) == 1:
                self._refuse_member(
                    partition, command.tenant, origin, lists.ALREADY_SENT, context.now
                )
            elif isinstance(opening, events.ConflictRejected):
                self._publish_rejection(partition, answers.conflict(command), context)
            self._lifecycle.apply(partition, known, decision)

    def reject(self, partition: Partition, command: Reject, context: Context) -> None:
        holder = self._holder(partition, command)
        # Read again later, or under another configuration, an accepted record can look bad.
        if holder and holder.request.origin == command.origin:
            return
        origin = command.origin
        if not first_time(partition, str(origin), context):
            return
        if lists.list_of(origin):
            error = Error(command.code, command.message)
            self._refuse_member(partition, command.tenant, origin, error, context.now)
        elif origin.epoch and (
            rejected_in_a_replaced_topic(partition, origin, command.fingerprint)
            or (holder and _accepted_in_a_replaced_topic(holder, command))
        ):
            self._log_repeat(partition, origin, context)
        else:
            self._publish_rejection(partition, command, context)

    def _log_repeat(self, partition: Partition, origin: Origin, context: Context) -> None:
        self._outputs.log(partition, InputRepeated(tenant=None, at=context.now, origin=origin))

    def _refuse_member(
        self, partition: Partition, tenant: str | None, origin: Origin, error: Error, now: datetime
    ) -> None:
        list_id = lists.list_of(origin) or ""
        event = ListMemberRefused(
            tenant=tenant, at=now, list_id=list_id, line=origin.offset, error=error
        )
        self._outputs.log(partition, event)

    def _holder(self, partition: Partition, command: Reject) -> Notification | None:
        claimed = answers.claimed_id(command)
        return partition[NOTIFICATIONS].get(claimed) if claimed else None

    def _publish_rejection(self, partition: Partition, command: Reject, context: Context) -> None:
        topics = self._outputs.topics
        remember_rejection(partition, command, context)
        metrics.rejections(command.code).inc()
        rejection = answers.rejection(command, context.now)
        self._outputs.publish(partition, topics.rejected, None, rejection)
        holder = self._holder(partition, command)
        if answer := answers.rejection_answer(command, holder, context.now, context.policy):
            key = answer.notification_id.encode()
            self._outputs.publish(partition, topics.failed, key, answer)


def _accepted_in_a_replaced_topic(holder: Notification, command: Reject) -> bool:
    """Read again days later, or under other settings, an accepted record can look bad."""
    request = holder.request
    return request.origin.epoch < command.origin.epoch and (
        command.code == "too_old" or stamped_at(command.fingerprint, request.requested_at)
    )
