"""The agent of a request topic: check each record, and route it to its home partition."""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import cast

import structlog

from agents.core.context import NewContext
from agents.core.router import Router
from agents.registry.schema_queues import SchemaQueues
from delivery.admission import admit
from delivery.decision import Context
from schemas.auxiliary import ParkedRecord
from schemas.avro_requests import Writer
from schemas.avro_versions import confluent_id
from schemas.commands import AcceptRequest, Reject
from schemas.config import RequestTopic
from schemas.decoding import MAX_READ_BYTES
from schemas.errors import describe_bug
from schemas.vocabulary import Origin
from streams.client.connection import KafkaRecord
from streams.partition import CommitFuture, Partition
from streams.topics import Topics

log = structlog.get_logger()


class IntakeAgent:
    """Turns each request into a command that accepts or rejects it, and routes that."""

    def __init__(
        self,
        partitions: Mapping[int, Partition],
        topics: Topics,
        router: Router,
        schemas: SchemaQueues,
        new_context: NewContext,
    ) -> None:
        self._partitions, self._bindings = partitions, topics.request_topics
        self._router, self._schemas, self._new_context = router, schemas, new_context

    def __call__(self, partition: Partition, records: Sequence[KafkaRecord]) -> set[CommitFuture]:
        context = self._new_context()
        now = context.now
        now_ms = now.timestamp() * 1000
        binding, schemas = self._bindings[records[0].topic], self._schemas
        routed = set()
        for record in records:
            value, writer = record.value, None
            if value and not value[0] and (schema_id := confluent_id(value)):
                if len(value) <= MAX_READ_BYTES and schemas.park_unless_readable(
                    partition, record, schema_id, context
                ):
                    continue
                writer = schemas.writer(schema_id)
            command = _command(record, binding, writer, context, now, now_ms)
            routed.add(self._router.route(command, context))
        return routed

    async def unparked(self) -> AsyncIterator[tuple[Partition, Iterator[ParkedRecord]]]:
        await self._schemas.fetch_schemas(self._partitions.values())
        for partition in list(self._partitions.values()):
            if records := self._schemas.drain(partition):
                yield partition, records

    def read_parked(
        self, partition: Partition, records: Sequence[ParkedRecord]
    ) -> set[CommitFuture]:
        context = self._new_context()
        return {self._router.route(self._parked_command(r, context), context) for r in records}

    def _parked_command(self, parked: ParkedRecord, context: Context) -> AcceptRequest | Reject:
        """Its age is as it was when we first read it: the wait since then was ours."""
        binding, read_at = self._bindings.get(parked.topic), parked.retry_at
        if binding is None:
            origin = Origin(parked.topic, parked.partition, parked.offset)
            return Reject(origin, "unknown_topic", "the topic is no longer a request topic")
        record, writer = cast(KafkaRecord, parked), self._schemas.writer_of_drained(parked)
        return _command(record, binding, writer, context, read_at, read_at.timestamp() * 1000)


def _command(
    record: KafkaRecord,
    binding: RequestTopic,
    writer: Writer | None,
    context: Context,
    now: datetime,
    now_ms: float,
) -> AcceptRequest | Reject:
    origin = Origin(record.topic, record.partition, record.offset)
    stamped = 0 <= record.timestamp < now_ms
    requested_at = datetime.fromtimestamp(record.timestamp / 1000, UTC) if stamped else now
    trace = _traceparent(record) if record.headers else None
    try:
        return admit(
            record.value, origin, requested_at, binding, context.policy, now, trace, writer
        )
    except Exception as error:
        cause = describe_bug(error)
        log.error("intake.failed", origin=str(origin), cause=cause)
        return Reject(origin, "internal_error", f"A fault in Notify ({cause}).")


def _traceparent(record: KafkaRecord) -> str | None:
    value = dict(record.headers).get("traceparent")
    return value.decode(errors="replace") if value else None
