"""One snapshot of each database, compared with the fold at the offsets that it holds itself."""

import sys
from collections.abc import Awaitable, Callable, Iterator
from datetime import UTC, datetime
from typing import Any

import msgspec
from psycopg.rows import tuple_row

from notify.verify.history import FoldedEvent, Removed
from notify.verify.report import Finding, Kind
from notify.verify.source_records import NotificationRecords, Source, SourceRecordStore
from projections.batch import ATTEMPT, DELIVERY
from projections.database import Connection, Databases
from projections.fold import Fold, decode_snapshot
from projections.placement import Placement
from projections.projector import stored_offsets
from schemas.config import Config
from streams.client.reader import Offsets
from streams.topics import Topics

_TARGETS = {Source.DELIVERY: DELIVERY, Source.ATTEMPT: ATTEMPT}
_PAGE = 2000
# Sorted, since jsonb keeps its own order of keys.
_encode = msgspec.json.Encoder(order="sorted").encode
_Key = tuple[int, str, tuple[Any, ...]]  # A source, a dbpool and a primary key.


class Snapshot:
    """A consistent copy of each database's delivery rows, to compare with the log."""

    def __init__(self, config: Config) -> None:
        self._config, self._log = config, Topics(config).log
        self._placement = Placement(config, {})
        self.offsets: dict[str, Offsets] = {}
        self._columns: dict[int, list[str]] = {}

    async def take(
        self,
        deployment: str,
        store: SourceRecordStore,
        on_rows: Callable[[int], None],
        copy_more: Callable[[Connection, str, Callable[[int], None]], Awaitable[None]],
    ) -> None:
        """`copy_more` reads other tables in the same transaction."""
        for database in Databases(self._config):
            async with database.connect() as connection, connection.transaction():
                await connection.execute(
                    "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY;"
                    "SET LOCAL TIME ZONE 'UTC'"
                )
                self.offsets[database.name] = await stored_offsets(connection, deployment)
                for source in _TARGETS:
                    await self._copy(connection, database.name, source, store, on_rows)
                await copy_more(connection, database.name, on_rows)
        self._placement = await Placement.read(self._config)

    def projected(self, partition: int, tenant: str | None) -> int:
        """The offset of the log that this tenant's database has reached."""
        offsets = self.offsets.get(self._placement.dbpool(tenant) or "")
        # With no database, there is none to wait for.
        return sys.maxsize if offsets is None else offsets.get((self._log, partition), 0)

    def compare(
        self,
        partition: int,
        records: NotificationRecords,
        steps: list[FoldedEvent],
        removed: Removed,
    ) -> Iterator[Finding]:
        expected = self._expected(partition, steps)
        if expected == records.stored:
            return
        wanted, held = self._by_key(expected), self._by_key(records.stored)
        if steps:
            tenant = steps[0].state.tenant
            held = {k: row for k, row in held.items() if not self.may_be_left_in(k[1], tenant)}
        pruned = self._prunable(steps)
        for key in wanted | held:
            source, pool, _ = key
            place = f"dbpools.{pool}: {_TARGETS[Source(source)].name}"
            if key not in held:
                if wanted[key]["generation"] not in pruned:
                    yield Kind.POSTGRES_DIFFERS, f"{place} lacks its row"
            elif key not in wanted:
                if not removed(held[key]["generation"]):
                    yield Kind.POSTGRES_DIFFERS, f"{place} has a row that the log does not"
            elif names := _differing(wanted[key], held[key]):
                yield Kind.POSTGRES_DIFFERS, f"{place} differs from the log in {', '.join(names)}"

    def dbpool(self, tenant: str) -> str | None:
        return self._placement.dbpool(tenant)

    def may_be_left_in(self, pool: str, tenant: str) -> bool:
        """A tenant's history may stay in its former databases, or anywhere if none is known."""
        own, had = self._placement.dbpool(tenant), self._placement.dbpools(tenant)
        return pool != own and (pool in had or not had)

    def _prunable(self, steps: list[FoldedEvent]) -> set[str]:
        """The projector prunes by the row, and so sooner than Kafka drops a whole segment."""
        cutoff = datetime.now(UTC) - self._config.retention.history
        return {
            state.generation
            for _, _, state in steps
            if state.finished_at and state.finished_at < cutoff and not state.has_content
        }

    def _expected(self, partition: int, steps: list[FoldedEvent]) -> list[tuple[int, str, bytes]]:
        if not steps:
            return []
        tenant = steps[0].state.tenant
        pool, reached = self._placement.dbpool(tenant), self.projected(partition, tenant)
        if pool is None or pool not in self.offsets:
            return []
        fold = Fold({})
        for offset, event, _ in steps:
            if offset < reached:
                fold.add(event, partition, offset)  # type: ignore[arg-type]
        return [
            *[(Source.DELIVERY, pool, _encode(row)) for row in fold.delivery_rows()],
            *[(Source.ATTEMPT, pool, _encode(row)) for row in fold.attempt_rows(new=True)],
        ]

    def _by_key(self, rows: list[tuple[int, str, bytes]]) -> dict[_Key, dict[str, Any]]:
        keyed = {}
        for source, pool, value in rows:
            row = dict(zip(self._columns[source], msgspec.json.decode(value), strict=False))
            keyed[source, pool, tuple(row[name] for name in _TARGETS[Source(source)].key)] = row
        return keyed

    async def _copy(
        self,
        connection: Connection,
        pool: str,
        source: Source,
        store: SourceRecordStore,
        on_rows: Callable[[int], None],
    ) -> None:
        async with connection.cursor("verify", binary=True, row_factory=tuple_row) as cursor:
            await cursor.execute(f"SELECT * FROM {_TARGETS[source].name}")
            self._columns[source] = [column.name for column in cursor.description or ()]
            while rows := await cursor.fetchmany(_PAGE):
                store.keep_stored(source, pool, [(row[0], _encode(row)) for row in rows])
                on_rows(len(rows))


def _differing(wanted: dict[str, Any], held: dict[str, Any]) -> list[str]:
    names = [name for name, value in wanted.items() if held[name] != value]
    if "snapshot" in names and _state(wanted["snapshot"]) == _state(held["snapshot"]):
        names.remove("snapshot")  # Another release wrote the same state in other bytes.
    return names


def _state(snapshot: str) -> object:
    try:
        return decode_snapshot(msgspec.convert(snapshot, bytes))
    except ValueError:
        return None
