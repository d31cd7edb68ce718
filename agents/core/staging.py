"""Adding a decision to its partition's transaction: the events, the row and what they set off."""

from agents.core.cancel_counts import count_cancelled
from agents.core.dedup import record_forgotten_key
from agents.core.outputs import Outputs
from agents.core.pending_commands import send_after_commit
from agents.tables import NOTIFICATIONS, OUTBOX
from agents.telemetry import metrics
from delivery import answers, digests
from delivery.decision import Decision
from delivery.identity import outbox_id
from delivery.schedule import SendQueueId, send_queue_of
from delivery.sensitive import without_words
from delivery.state import Notification
from schemas import events
from schemas.commands import JoinDigest
from schemas.log import encode_event
from schemas.vocabulary import Status
from streams.partition import Partition


def stage(
    partition: Partition, before: Notification | None, decision: Decision, outputs: Outputs
) -> SendQueueId | None:
    """The send queue that the notification has just joined, if it has."""
    state, log_topic = decision.state, outputs.topics.log
    key = state.id.encode()
    row: Notification | None = state
    for event in decision.events:
        partition.emit(log_topic, key, encode_event(event))
        if isinstance(event, events.Verdict):
            _publish_answer(partition, decision, event, outputs)
            for report in digests.reports(state, event) if state.items else ():
                send_after_commit(partition, report, decision.context)
        elif type(event) is events.DigestAwaited and state.request.digest:
            join = JoinDigest(state.id, state.tenant, state.request.digest)
            send_after_commit(partition, join, decision.context)
        elif type(event) is events.ContentDeleted:
            partition[OUTBOX].put(outbox_id(state.id, state.generation), None)
        elif type(event) is events.WordsDeleted:
            name = outbox_id(state.id, state.generation)
            content = partition[OUTBOX].get(name)
            partition[OUTBOX].put(name, content and without_words(content))
        elif type(event) is events.Forgotten:
            row = None
            record_forgotten_key(partition, state, decision.context)
    partition[NOTIFICATIONS].put(state.id, row)
    if not state.ready_at:
        return None
    queue = send_queue_of(state)
    stayed = before and before.ready_at == state.ready_at and send_queue_of(before) == queue
    return None if stayed else queue


def _publish_answer(
    partition: Partition, decision: Decision, verdict: events.Verdict, outputs: Outputs
) -> None:
    state, topics = decision.state, outputs.topics
    if isinstance(verdict, events.Corrected):
        if not verdict.changes_answer:
            return
        topic = topics.corrected
    else:
        topic = topics.delivered if verdict.status is Status.DELIVERED else topics.failed
    content = None
    if state.request.has_metadata:
        content = partition[OUTBOX].get(outbox_id(state.id, state.generation))
    metadata = content.metadata if content else None
    answer = answers.answer(state, verdict, metadata, decision.context.policy)
    outputs.publish(partition, topic, state.id.encode(), answer)
    if isinstance(verdict, events.Finished):
        metrics.answers.counts[state.tenant, state.request.channel, verdict.status] += 1
        if verdict.status is Status.CANCELLED and verdict.error:
            count_cancelled(partition, verdict.error, verdict.at)
