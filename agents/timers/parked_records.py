"""Giving parked input records back to their agent, once what they waited for has been fetched."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Protocol

from agents.core.parking import parked_name
from agents.stores import PARKED_RECORDS
from schemas.parked_record import ParkedRecord
from streams.partition import Partition, all_committed
from streams.positions import CommitFuture
from streams.processor import Spawn

_BATCH_SIZE = 500
_BATCH_BYTES = 2 * 1024 * 1024
_RETRY_SECONDS = 1


class ParkingAgent(Protocol):
    """An agent that parks records. It knows what they wait for, and how to read them."""

    def unparked(self) -> AsyncIterator[tuple[Partition, Iterator[ParkedRecord]]]:
        """Fetch what its records wait for, and give those that can now be read, each once."""

    def read_parked(
        self, partition: Partition, records: Sequence[ParkedRecord]
    ) -> set[CommitFuture]: ...


class ParkedRecords:
    """Replays one agent's parked records, and deletes each once its commands have committed."""

    def __init__(self, agent: ParkingAgent, spawn: Spawn | None = None) -> None:
        """With `spawn`, replays run side by side. Without, each waits for the last to commit."""
        self._agent, self._spawn = agent, spawn

    async def tick(self) -> None:
        async for partition, records in self._agent.unparked():
            if self._spawn:
                self._spawn(self._replay(partition, records))
            else:
                await self._replay(partition, records)

    async def _replay(self, partition: Partition, records: Iterator[ParkedRecord]) -> None:
        while partition.ready and (batch := _next_batch(records)):
            while not await all_committed(self._agent.read_parked(partition, batch)):
                await asyncio.sleep(_RETRY_SECONDS)
                if not partition.ready:
                    return
            for record in batch if partition.ready else ():
                name = parked_name(record.origin)
                if PARKED_RECORDS.get(partition, name) == record:  # Unless it was parked again.
                    PARKED_RECORDS.delete(partition, name)


def _next_batch(records: Iterator[ParkedRecord]) -> list[ParkedRecord]:
    batch, size = [], 0
    for record in records:
        batch.append(record)
        size += len(record.value or b"")
        if len(batch) == _BATCH_SIZE or size > _BATCH_BYTES:
            break
    return batch
