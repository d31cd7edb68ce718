"""The agent of a request topic: check each record, and route it to its home partition."""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import cast

import structlog
from msgspec.structs import replace

from agents.consumers.second_opinions import SecondOpinions
from agents.core.context import NewContext
from agents.core.parking import parked_copy
from agents.core.router import Router
from agents.registry.schema_queues import SchemaQueues
from agents.stores import PARKED_RECORDS
from agents.tables import REQUEST_RETRIES
from delivery.admission import admit
from delivery.decision import Context
from delivery.identity import record_fingerprint
from delivery.rejections import depends_on_configuration
from schemas.avro_requests import Writer
from schemas.avro_versions import confluent_id
from schemas.commands import AcceptRequest, Command, Reject
from schemas.config import RequestTopic
from schemas.decoding import MAX_READ_BYTES
from schemas.errors import describe_bug
from schemas.parked_record import ParkedRecord
from schemas.vocabulary import Origin
from streams.client.connection import KafkaRecord
from streams.partition import Partition
from streams.positions import CommitFuture
from streams.table import stamp_reached
from streams.topics import Topics

log = structlog.get_logger()
_RETRIES_PER_TICK = 500


class IntakeAgent:
    """Turns each request into a command that accepts or rejects it, and routes that."""

    def __init__(
        self,
        partitions: Mapping[int, Partition],
        topics: Topics,
        router: Router,
        schemas: SchemaQueues,
        second_opinions: SecondOpinions,
        new_context: NewContext,
    ) -> None:
        self._partitions, self._bindings = partitions, topics.request_topics
        self._router, self._schemas, self._new_context = router, schemas, new_context
        self._second_opinions = second_opinions

    def __call__(self, partition: Partition, records: Sequence[KafkaRecord]) -> set[CommitFuture]:
        context, topic = self._new_context(), records[0].topic
        now = context.now
        now_ms = now.timestamp() * 1000
        binding, epoch = self._bindings[topic], partition.positions.epoch(topic)
        routed = set()
        for record in records:
            value, writer = record.value, None
            if value and not value[0] and (schema_id := confluent_id(value)):
                if len(value) <= MAX_READ_BYTES and self._schemas.must_wait(partition, schema_id):
                    self._schemas.park(partition, parked_copy(partition, record, now), schema_id)
                    continue
                writer = self._schemas.writer(schema_id)
            command: Command | None
            command = _command(record, epoch, binding, writer, context, now, now_ms)
            if type(command) is Reject and depends_on_configuration(command):
                copy = parked_copy(partition, record, now)
                command = self._second_opinions.review(partition, copy, command, context)
            if command:
                routed.add(self._router.route(command, context))
        return routed

    async def unparked(self) -> AsyncIterator[tuple[Partition, Iterator[ParkedRecord]]]:
        until = stamp_reached(self._new_context().now.timestamp())
        for partition in list(self._partitions.values()):
            if names := PARKED_RECORDS.take(partition, REQUEST_RETRIES, _RETRIES_PER_TICK, until):
                yield partition, filter(None, map(partial(PARKED_RECORDS.get, partition), names))
        await self._schemas.fetch_schemas(self._partitions.values())
        for partition in list(self._partitions.values()):
            if records := self._schemas.drain(partition):
                yield partition, records

    def read_parked(
        self, partition: Partition, records: Sequence[ParkedRecord]
    ) -> set[CommitFuture]:
        context = self._new_context()
        commands = (self._parked_command(partition, record, context) for record in records)
        return {self._router.route(command, context) for command in commands if command}

    def _parked_command(
        self, partition: Partition, parked: ParkedRecord, context: Context
    ) -> Command | None:
        """Its age is as it was when we first read it: the wait since then was ours."""
        binding, read_at = self._bindings.get(parked.topic), parked.read_at or parked.retry_at
        if binding is None:
            return Reject(parked.origin, "unknown_topic", "the topic is no longer a request topic")
        schema_id = confluent_id(parked.value or b"")
        if schema_id and not parked.schema_id and self._schemas.must_wait(partition, schema_id):
            self._schemas.park(partition, replace(parked, retry_at=context.now), schema_id)
            return None
        writer = self._schemas.writer_of_drained(schema_id) if schema_id else None
        record, read_ms = cast(KafkaRecord, parked), read_at.timestamp() * 1000
        command = _command(record, parked.epoch, binding, writer, context, read_at, read_ms)
        if isinstance(command, Reject) and depends_on_configuration(command):
            return self._second_opinions.review(partition, parked, command, context)
        return command


def _command(
    record: KafkaRecord,
    epoch: int,
    binding: RequestTopic,
    writer: Writer | None,
    context: Context,
    now: datetime,
    now_ms: float,
) -> AcceptRequest | Reject:
    origin = Origin(record.topic, record.partition, record.offset, epoch)
    stamped = 0 <= record.timestamp < now_ms
    requested_at = datetime.fromtimestamp(record.timestamp / 1000, UTC) if stamped else now
    trace = _traceparent(record) if record.headers else None
    try:
        command = admit(
            record.value, origin, requested_at, binding, context.policy, now, trace, writer
        )
    except Exception as error:
        cause = describe_bug(error)
        log.error("intake.failed", origin=str(origin), cause=cause)
        command = Reject(origin, "internal_error", f"A fault in Notify ({cause}).")
    return replace(command, fingerprint=record_fingerprint(record.timestamp, record.value))


def _traceparent(record: KafkaRecord) -> str | None:
    value = dict(record.headers).get("traceparent")
    return value.decode(errors="replace") if value else None
