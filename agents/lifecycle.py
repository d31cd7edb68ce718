"""Load a notification, let the rules decide, and stage what they decided."""

from collections.abc import Callable
from datetime import timedelta
from typing import Concatenate, ParamSpec, TypeVar

import structlog
from msgspec.structs import replace

from agents import metrics
from agents.environment import Environment, describe_bug
from agents.errands import leave_errand
from agents.tables import NOTES, NOTIFICATIONS, OUTBOX
from delivery import answers, decide, digests, gates, lists
from delivery.admission import too_old
from delivery.decision import Context, Decision
from delivery.identity import outbox_id
from delivery.redaction import redact_receipt
from delivery.schedule import line_of
from delivery.state import Notification
from schemas import events
from schemas.commands import Accept, ApplyReceipt, Erase, JoinDigest, Reject
from schemas.content import Content
from schemas.log import ListMemberRefused, ReceiptUnmatched, encode_event
from schemas.notes import CancelCount, EarlyCancel, KeysForgotten, Seen
from schemas.vocabulary import Error, Evidence, Status
from streams.partition import Partition
from streams.topics import RAW_RETENTION

log = structlog.get_logger()
P = ParamSpec("P")
T = TypeVar("T")
# A command can come again for as long as its topic keeps it.
_SEEN_FOR = RAW_RETENTION + timedelta(days=2)
_FORGOTTEN = "forgotten"


def first_time(partition: Partition, name: str, context: Context) -> bool:
    """Remember a command that would otherwise take effect each time it is applied."""
    notes, key = partition[NOTES], f"seen/{name}"
    if notes.get(key):
        return False
    notes.put(key, Seen(context.now + _SEEN_FOR))
    return True


def erase_on_arrival(partition: Partition, command: Erase, context: Context) -> None:
    """For a digest that has claimed its items, and is not a notification yet."""
    key = f"erase/{command.tenant or ''}/{command.notification_id}"
    partition[NOTES].put(key, Seen(context.now + _SEEN_FOR))


def take_cancelled(partition: Partition, command_id: str) -> int:
    """How many the command has ended here. A gate often gets to them before the sweep does."""
    key = _count_key(gates.cancellation(command_id))
    note = partition[NOTES].get(key)
    if not isinstance(note, CancelCount):
        return 0
    partition[NOTES].put(key, None)
    return note.count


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
            self._stage(partition, state, decision)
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
            self._stage(partition, state, decision)

    def accept(self, partition: Partition, command: Accept, context: Context) -> None:
        known = partition[NOTIFICATIONS].get(command.notification_id)
        # Only the first request for a key leaves its origin in the row.
        if known and (
            known.request.origin == command.request.origin
            or not first_time(partition, str(command.request.origin), context)
        ):
            return
        list_id = known and lists.list_of(command.request.origin)
        if known and list_id and list_id == lists.list_of(known.request.origin):
            self._refuse_member(partition, list_id, command, context, lists.DUPLICATE)
            return
        notes, name = partition[NOTES], command.notification_id
        if not known and _may_be_forgotten(command, notes.get(_FORGOTTEN)):
            self.reject(partition, too_old(command), context)
            return
        early = notes.get(f"cancel/{name}")
        cancelled_by, erased = _cancelled_by(early, command.tenant), False
        if command.items:
            erased = any(notes.get(f"erase/{tenant}/{name}") for tenant in (command.tenant, ""))
        try:
            decisions = decide.accept(known, command, context, cancelled_by, erased)
        except Exception as error:
            self._publish_rejection(
                partition, answers.mishap(command, describe_bug(error)), context
            )
            return
        for decision in decisions:
            opening, state = decision.events[0], decision.state
            if isinstance(opening, events.Accepted):
                partition[OUTBOX].put(outbox_id(state.id, state.generation), command.content)
                if early:
                    notes.put(f"cancel/{name}", None)
            elif list_id and len(decisions) == 1:
                self._refuse_member(partition, list_id, command, context, lists.ALREADY_SENT)
            elif isinstance(opening, events.ConflictRejected):
                self._publish_rejection(partition, answers.conflict(command), context)
            self._stage(partition, known, decision)

    def reject(self, partition: Partition, command: Reject, context: Context) -> None:
        holder = self._holder(partition, command)
        # Read again later, or under another configuration, an accepted record can look bad.
        if holder and holder.request.origin == command.origin:
            return
        if first_time(partition, str(command.origin), context):
            self._publish_rejection(partition, command, context)

    def receipt(self, partition: Partition, command: ApplyReceipt, context: Context) -> None:
        state = partition[NOTIFICATIONS].get(command.notification_id or "")
        if state is None or (call := decide.receipt_call(state, command)) is None:
            self.log_unmatched(partition, command, context)
            return
        if command.evidence is Evidence.RECEIPT:
            self._environment.unanswered_since.pop((command.tenant, command.provider), None)
        if command.receipt.message:
            # Once the content has gone, there is no telling which of the words quote it.
            content = content_of(partition, state, call.step)
            receipt = command.receipt if content else replace(command.receipt, message=None)
            command = replace(command, receipt=redact_receipt(receipt, content))
        self.step(partition, state, context, decide.apply_receipt, command)

    def log_unmatched(self, partition: Partition, command: ApplyReceipt, context: Context) -> None:
        event = ReceiptUnmatched(
            tenant=command.tenant,
            at=context.now,
            provider=command.provider,
            provider_message_id=command.receipt.provider_message_id,
            status=command.receipt.status,
            provider_status=command.receipt.provider_status,
        )
        self._environment.log(partition, event)

    def _refuse_member(
        self, partition: Partition, list_id: str, command: Accept, context: Context, error: Error
    ) -> None:
        line = command.request.origin.offset
        event = ListMemberRefused(
            tenant=command.tenant, at=context.now, list_id=list_id, line=line, error=error
        )
        self._environment.log(partition, event)

    def _holder(self, partition: Partition, command: Reject) -> Notification | None:
        claimed = answers.claimed_id(command)
        return partition[NOTIFICATIONS].get(claimed) if claimed else None

    def _publish_rejection(self, partition: Partition, command: Reject, context: Context) -> None:
        topics = self._environment.setup.topics
        metrics.rejections(command.code).inc()
        rejection = answers.rejection(command, context.now)
        self._environment.publish(partition, topics.rejected, None, rejection)
        holder = self._holder(partition, command)
        if answer := answers.rejection_answer(command, holder, context.now):
            key = answer.notification_id.encode()
            self._environment.publish(partition, topics.failed, key, answer)

    def _stage(self, partition: Partition, before: Notification | None, decision: Decision) -> None:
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
                _note_forgotten(partition, state, decision.context)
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
            if not verdict.is_news:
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
                key = _count_key(verdict.error)
                note = partition[NOTES].get(key)
                count = note.count if isinstance(note, CancelCount) else 0
                partition[NOTES].put(key, CancelCount(verdict.at + _SEEN_FOR, count + 1))


def _count_key(cancellation: Error) -> str:
    return f"cancelled/{cancellation.message}"  # It names the command.


def _note_forgotten(partition: Partition, state: Notification, context: Context) -> None:
    held_until, note = state.keep_key_until, partition[NOTES].get(_FORGOTTEN)
    # A row that goes sooner has given way to a new use of its key, which stands in for it.
    if not (held_until and state.forget_at and state.forget_at <= context.now):
        return
    if not isinstance(note, KeysForgotten) or note.held_until < held_until:
        until = context.now + context.policy.config.retention.history
        partition[NOTES].put(_FORGOTTEN, KeysForgotten(until, held_until))


def _may_be_forgotten(command: Accept, note: object) -> bool:
    """It was admitted in time, and then waited: for its schema, or in a command topic."""
    return (
        type(note) is KeysForgotten
        and command.request.requested_at < note.held_until
        and not (command.items or lists.list_of(command.request.origin))
    )


def _cancelled_by(note: object, tenant: str) -> str | None:
    if isinstance(note, EarlyCancel):
        return note.commands.get(tenant) or note.commands.get("")
    return None
