"""Records that cannot be read until something is fetched. They wait on disk, and delay no other."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import cast

from msgspec.structs import replace

from agents.core.environment import Environment
from agents.tables import AUXILIARY, PARKED
from delivery.decision import Context
from schemas.auxiliary import ParkedRecord
from schemas.vocabulary import Origin
from streams.client.connection import KafkaRecord
from streams.partition import Partition
from streams.processor import Handler
from streams.table import stamp_reached

# Fetches what a record needs, and says whether its handler can now read it.
Prepare = Callable[[KafkaRecord], Awaitable[bool]]
_RETRY_AFTER = timedelta(seconds=2)
_TURN = 48


def parked_key(record: KafkaRecord) -> str:
    return f"parked/{record.topic}/{record.partition}/{record.offset:016x}"


def parked_origin(key: bytes | None) -> Origin | None:
    """The input record that a row of the notes table holds, if it holds one."""
    if not key or not key.startswith(b"parked/"):
        return None
    _, topic, partition, offset = key.decode().split("/")
    return Origin(topic, int(partition), int(offset, 16))


def park(
    partition: Partition, record: KafkaRecord, context: Context, schema_id: int | None = None
) -> None:
    """`Parking` retries it, unless it waits for a schema: that is left to `SchemaLines`."""
    place = (record.topic, record.partition, record.offset)
    parked = ParkedRecord(
        context.now, *place, record.timestamp, record.value, None, tuple(record.headers), schema_id
    )
    partition[AUXILIARY].put(parked_key(record), parked)


class Parking:
    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self.readers: dict[str, tuple[Prepare, Handler]] = {}  # By topic.

    async def tick(self) -> None:
        until = stamp_reached(time.time())
        for partition in list(self._environment.partitions.values()):
            while partition.ready and (keys := partition[AUXILIARY].take(PARKED, _TURN, until)):
                notes = {key: partition[AUXILIARY].get(key) for key in keys}
                due = [note for note in notes.values() if isinstance(note, ParkedRecord)]
                await asyncio.gather(*(self._retry(partition, parked) for parked in due))

    async def _retry(self, partition: Partition, parked: ParkedRecord) -> None:
        record, reader = cast(KafkaRecord, parked), self.readers.get(parked.topic)
        readable = reader is not None and await reader[0](record)
        if reader and readable and partition.ready:
            handed = reader[1](partition, [record])
            if partition[AUXILIARY].get(parked_key(record)) != parked:
                return  # Its handler has parked it again.
            readable = all([await asyncio.shield(durable) for durable in handed])
        if partition.ready:
            later = replace(parked, retry_at=self._environment.context().now + _RETRY_AFTER)
            partition[AUXILIARY].put(parked_key(record), None if readable else later)
