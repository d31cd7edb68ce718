"""The agent of a request topic: check each record, and route it to its home partition."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import cast

import structlog

from agents.core.environment import Environment
from agents.core.router import Router
from agents.timers.parked_records import SchemaLines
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

log = structlog.get_logger()


class Intake:
    def __init__(self, environment: Environment, router: Router, lines: SchemaLines) -> None:
        self._environment, self._router, self._lines = environment, router, lines

    def __call__(self, partition: Partition, records: Sequence[KafkaRecord]) -> set[CommitFuture]:
        context = self._environment.context()
        now = context.now
        now_ms = now.timestamp() * 1000
        binding = self._environment.setup.topics.request_topics[records[0].topic]
        handed = set()
        for record in records:
            value, writer = record.value, None
            if value and not value[0] and (schema_id := confluent_id(value)):
                worth_reading = len(value) <= MAX_READ_BYTES
                if worth_reading and self._lines.holds(partition, record, schema_id, context):
                    continue
                writer = self._lines.writer(schema_id)
            command = _command(record, binding, writer, context, now, now_ms)
            handed.add(self._router.send(command, context))
        return handed

    def release(
        self, parked: ParkedRecord, writer: Writer | None, context: Context
    ) -> CommitFuture:
        """Its age is as it was when we first read it: the wait since then was ours."""
        read_at, record = parked.retry_at, cast(KafkaRecord, parked)
        if binding := self._environment.setup.topics.request_topics.get(parked.topic):
            now_ms = read_at.timestamp() * 1000
            command = _command(record, binding, writer, context, read_at, now_ms)
        else:
            origin = Origin(parked.topic, parked.partition, parked.offset)
            command = Reject(origin, "unknown_topic", "the topic is no longer a request topic")
        return self._router.send(command, context)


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
