"""Requests whose schema is yet to be fetched. They wait on disk, in one line for each schema id.

A waiting row is written once, however long the outage. A line is let out in the order in which it
was read, and newcomers join it until it is empty, so that none overtakes a request with its key.
"""

import asyncio
import heapq
from collections.abc import Callable, Coroutine, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from weakref import WeakKeyDictionary

from agents.core.environment import Environment
from agents.core.parking import park, parked_key
from agents.registry.client import RegistryClient
from agents.registry.writer_schemas import WriterSchemas
from agents.tables import AUXILIARY, SCHEMA_LINE
from delivery.decision import Context
from schemas.auxiliary import ParkedRecord
from schemas.avro_requests import Writer
from schemas.errors import BadInput
from streams.client.connection import KafkaRecord
from streams.partition import CommitFuture, Partition
from streams.table import stamp_reached

Release = Callable[[ParkedRecord, Writer | None, Context], CommitFuture]
_Entry = tuple[datetime, str]  # When it was read, and its row's key.
_NO_SUCH_ID = BadInput("unknown_schema", "the schema registry has no schema with the record's id")
_TURN = 500
_TURN_BYTES = 2 * 1024 * 1024
_RETRY_SECONDS = 1


@dataclass(slots=True)
class _Line:
    moving: bool = False
    uncommitted: dict[str, None] = field(default_factory=dict)  # Not yet in the table's queue.


class SchemaLines:
    release: Release

    def __init__(
        self, environment: Environment, spawn: Callable[[Coroutine[Any, Any, None]], object]
    ) -> None:
        self._environment, self._spawn = environment, spawn
        registry = environment.setup.config.schema_registry
        self._schemas = WriterSchemas(RegistryClient(registry)) if registry else None
        self._by_partition: WeakKeyDictionary[Partition, dict[int, _Line]] = WeakKeyDictionary()

    def writer(self, schema_id: int) -> Writer | None:
        return self._schemas.known.get(schema_id) if self._schemas else None

    def holds(
        self, partition: Partition, record: KafkaRecord, schema_id: int, context: Context
    ) -> bool:
        """Put the record in line, unless it can be read now."""
        lines = self._lines(partition)
        if schema_id not in lines and self._is_settled(schema_id):
            return False
        key = parked_key(record)
        if partition[AUXILIARY].get(key) is None:  # One that is read again keeps its place.
            park(partition, record, context, schema_id)
            uncommitted = lines.setdefault(schema_id, _Line()).uncommitted
            uncommitted[key] = None
            partition.committed().add_done_callback(lambda _: uncommitted.pop(key, None))
        return True

    async def tick(self) -> None:
        partitions = self._environment.partitions.values()
        wanted = {schema_id for partition in partitions for schema_id in self._lines(partition)}
        if self._schemas and wanted:
            await self._schemas.learn(wanted)
        for partition in self._environment.partitions.values():
            due = []
            for schema_id, line in self._lines(partition).items():
                if not line.moving and (entries := self._due(partition, schema_id, line)):
                    line.moving = True
                    due.append(entries)
            if due:
                self._spawn(self._let_out(partition, heapq.merge(*due)))

    def close(self) -> None:
        if self._schemas:
            self._schemas.close()

    def _lines(self, partition: Partition) -> dict[int, _Line]:
        if (lines := self._by_partition.get(partition)) is None:
            lines = self._by_partition[partition] = {
                int(queue.removeprefix(SCHEMA_LINE)): _Line()
                for queue in partition[AUXILIARY].heads
                if queue.startswith(SCHEMA_LINE)
            }
        return lines

    def _is_settled(self, schema_id: int) -> bool:
        return self._schemas is None or schema_id in self._schemas.known

    def _due(self, partition: Partition, schema_id: int, line: _Line) -> Iterator[_Entry] | None:
        if self._schemas is None or schema_id in self._schemas.known:
            return self._entries(partition, schema_id, line, None)
        missing_at = self._schemas.missing_at(schema_id)
        first = partition[AUXILIARY].head_time(f"{SCHEMA_LINE}{schema_id}")
        if first is not None and first <= missing_at:
            return self._entries(partition, schema_id, line, stamp_reached(missing_at))
        return None

    def _entries(
        self, partition: Partition, schema_id: int, line: _Line, until: str | None
    ) -> Iterator[_Entry]:
        notes, queue = partition[AUXILIARY], f"{SCHEMA_LINE}{schema_id}"
        while True:
            keys = notes.take(queue, _TURN, until) if until else notes.take(queue, _TURN)
            if not keys and not until:
                # Under steady traffic some are always uncommitted, and the line would never end.
                keys = list(line.uncommitted)
                line.uncommitted.clear()
            if not keys:
                break
            for key in keys:
                if isinstance(parked := notes.get(key), ParkedRecord):
                    yield parked.retry_at, key
        line.moving = False
        if queue not in notes.heads and not line.uncommitted:
            del self._lines(partition)[schema_id]

    async def _let_out(self, partition: Partition, entries: Iterator[_Entry]) -> None:
        while partition.ready and (turn := self._next_turn(partition, entries)):
            while not await self._hand_over(list(turn.values())):
                await asyncio.sleep(_RETRY_SECONDS)
                if not partition.ready:
                    return
            if partition.ready:
                for key in turn:
                    partition[AUXILIARY].put(key, None)

    def _next_turn(
        self, partition: Partition, entries: Iterator[_Entry]
    ) -> dict[str, ParkedRecord]:
        turn, size = {}, 0
        for _, key in entries:
            if isinstance(parked := partition[AUXILIARY].get(key), ParkedRecord):
                turn[key] = parked
                size += len(parked.value or b"")
                if len(turn) == _TURN or size > _TURN_BYTES:
                    break
        return turn

    async def _hand_over(self, turn: list[ParkedRecord]) -> bool:
        context, missing = self._environment.context(), _NO_SUCH_ID if self._schemas else None
        handed = {
            self.release(parked, self.writer(parked.schema_id or 0) or missing, context)
            for parked in turn
        }
        return all([await asyncio.shield(durable) for durable in handed])
