"""A local copy of every partition of a table, that knows how fresh it is.

Faust's GlobalTable gives no bound on how far behind it may be.
"""

import asyncio
import time
from collections.abc import Callable, Iterator
from typing import Generic

import structlog

from schemas.config import Kafka
from streams.client.connection import KAFKA_ERRORS, KafkaRecord
from streams.client.reader import Reader
from streams.store.local_state import LocalState, Shard
from streams.table import RowT, Table

log = structlog.get_logger()
_ASK_EVERY = 0.5


class Replica(Generic[RowT]):
    """Follows a table's changelog, outside the consumer group."""

    def __init__(self, kafka: Kafka, topic: str, table: Table[RowT], state: LocalState) -> None:
        self._kafka, self._topic, self._decode = kafka, topic, table.decode
        unindexed = Table[RowT](table.name, object)
        self._shards = [Shard(state, unindexed, n, "-replica") for n in range(kafka.partitions)]
        for shard in self._shards:
            shard.clear_if_stale()
        # It holds everything that had committed at this moment of the monotonic clock.
        self.complete_as_of = float("-inf")

    def get(self, partition: int, key: str) -> RowT | None:
        stored = self._shards[partition].get(key.encode())
        return None if stored is None else self._decode(stored)

    def rows(self, prefix: str) -> Iterator[RowT]:
        for shard in self._shards:
            for _, stored in shard.rows(prefix.encode()):
                yield self._decode(stored)

    async def follow(
        self, on_records: Callable[[list[KafkaRecord]], None], on_complete: Callable[[], None]
    ) -> None:
        failing = False
        while True:
            starts = {(self._topic, n): shard.offset + 1 for n, shard in enumerate(self._shards)}
            try:
                async with Reader(self._kafka, starts, wait_ms=250) as reader:
                    while True:
                        await self._catch_up(reader, on_records)
                        on_complete()
                        failing = False
                        await self._listen(reader, on_records)
            except KAFKA_ERRORS as error:
                if not failing:
                    log.warning("replica.unreachable", topic=self._topic, error=repr(error))
                failing = True
                await asyncio.sleep(0.2)

    async def _catch_up(
        self, reader: Reader, on_records: Callable[[list[KafkaRecord]], None]
    ) -> None:
        asked_at = time.monotonic()
        async with asyncio.timeout(5):
            ends = await reader.ends()
        for (_, number), end in ends.items():
            if self._shards[number].offset >= end:  # It is a copy of some other topic.
                self.complete_as_of = float("-inf")
                self._shards[number].clear()
                reader.seek({(self._topic, number): 0})
        async for records in reader.until(ends):
            self._shards[records[0].partition].replay(records)
            on_records(records)
        self.complete_as_of = asked_at

    async def _listen(
        self, reader: Reader, on_records: Callable[[list[KafkaRecord]], None]
    ) -> None:
        until = time.monotonic() + _ASK_EVERY
        while (remaining := until - time.monotonic()) > 0.001:
            for records in await reader.poll(remaining):
                self._shards[records[0].partition].replay(records)
                on_records(records)
