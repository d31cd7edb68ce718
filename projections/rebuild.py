"""Rebuilding one database from Kafka, while the service runs and queries keep working."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

import psycopg
from psycopg.sql import SQL

from projections import shadow
from projections.batch import ABSENT, OFFSET, TARGETS, BatchWriter
from projections.database import QUERIES, REBUILD_QUERIES, Connection, Database, DatabaseUnavailable
from projections.lost_consent import refuse_to_lose_consent
from projections.placement import DatabaseTenants
from projections.projector import PROJECTOR_LOCK, Projector, stored_offsets
from projections.pruning import prune_at_once
from projections.schema import pending
from projections.sources import RECORD_CLOCK_SKEW, Sources, SourceWatch
from schemas.config import Config
from schemas.errors import NotifyError
from schemas.vocabulary import Record
from streams.client.connection import KafkaRecord, explained
from streams.client.reader import Offsets, Reader, places
from streams.topics import TableName, Topics

REBUILD_LOCK = PROJECTOR_LOCK + 1
_BATCH_RECORDS = 5_000  # Larger ones outgrow the processor's cache, and are slower.
_BATCH_BYTES = 32 * 1024 * 1024
_PROJECTOR_TIMEOUT = 2.0
Progress = Callable[[str, int, int], None]  # A stage, and how much of how much is done.


class Rebuilt(Record):
    dbpool: str
    records: int
    seconds: float
    differed: int
    tables: dict[str, shadow.TableDifference]  # Those that differed.
    was_behind: bool  # Then some rows differed only because they had not been projected yet.
    kept_until: datetime | None  # Kafka has lost records from before this, so rows were kept.


class Rebuild:
    """Projects Kafka into shadow tables, and then corrects the live rows that differ."""

    def __init__(
        self,
        config: Config,
        deployment: str,
        database: Database,
        progress: Progress = lambda stage, done, total: None,
        *,
        unattended: bool = False,
    ) -> None:
        self._config, self._deployment = config, deployment
        self._database, self._progress = database, progress
        self._projector = Projector(config, deployment, database)
        self._unattended = unattended
        self._records = 0

    async def run(self) -> Rebuilt:
        async with self._database.connect() as live:
            await self._claim(live)
            await shadow.create_shadow(live)
            try:
                async with self._database.connect() as copy:
                    with explained(self._config.kafka):
                        return await self._rebuild(live, copy)
            finally:
                with suppress(psycopg.OperationalError):
                    await shadow.drop_shadow(live)

    async def _claim(self, live: Connection) -> None:
        name = f"dbpools.{self._database.name}"
        if await pending(live):
            raise DatabaseUnavailable(
                f"{name}: the schema is not up to date.", "Run `notify migrate` first."
            )
        await stored_offsets(live, self._deployment)
        cursor = await live.execute("SELECT pg_try_advisory_lock(%s) AS ours", [REBUILD_LOCK])
        if not all(row["ours"] for row in await cursor.fetchall()):
            raise NotifyError(f"{name}: another rebuild is running.", "Wait for it to end.")
        # A frozen rebuild must not hold up the projector for good.
        await live.execute(
            "SET idle_in_transaction_session_timeout = '60s'; SET idle_session_timeout = 0;"
            "SET statement_timeout = 0; SET work_mem = '64MB'; SET default_statistics_target = 5"
        )

    async def _rebuild(self, live: Connection, copy: Connection) -> Rebuilt:
        started, topics = time.monotonic(), Topics(self._config)
        await copy.execute(SQL("SET search_path = {}").format(shadow.SHADOW))
        await copy.execute(
            "SET synchronous_commit = off; SET statement_timeout = 0; SET idle_session_timeout = 0"
        )
        [clock] = await (await live.execute("SELECT now()")).fetchall()
        async with SourceWatch(self._config) as watch:
            sources, replaced = await watch.compare(live)
        tenants = await self._tenants(live)
        if self._unattended and topics.changelog(TableName.CONSENT) in replaced:
            await refuse_to_lose_consent(self._config, live, tenants.elsewhere)
        writer = await self._projector.writer(copy, tenants)
        async with await self._projector.reader(copy) as reader:
            # 1. Project everything into the shadow, then what arrived meanwhile.
            horizons = {
                topic: await self._horizon(live, topic, topic in replaced)
                for topic in (topics.log, topics.rejected)
            }
            await shadow.keep_older_rows(live, *horizons.values())
            if topics.log in replaced:
                await copy.execute(REBUILD_QUERIES["renumber_kept_rows"])
            for stage in ("Reading Kafka", "Catching up"):
                await self._project(live, copy, writer, reader, await reader.ends(), stage)
            was_behind = not await self._await_projector(live, copy)
            # 2. Block the live projector, read up to its offsets, and merge in one transaction.
            async with live.transaction():
                await live.execute("LOCK projector_offset IN EXCLUSIVE MODE")
                reached, ends = await stored_offsets(live, self._deployment), await reader.ends()
                stop_at = {place: min(end, reached.get(place, 0)) for place, end in ends.items()}
                await self._project(live, copy, writer, reader, stop_at, "Catching up")
                if topics.log in replaced:
                    await copy.execute(REBUILD_QUERIES["drop_renumbered_repeats"])
                tables = await self._merge(live)
                lost = {topic: at for topic, at in horizons.items() if topic in replaced}
                await _note_sources(live, sources, clock["now"], lost)
        return Rebuilt(
            dbpool=self._database.name,
            records=self._records,
            seconds=round(time.monotonic() - started, 2),
            differed=sum(d.removed + d.corrected + d.added for d in tables.values()),
            tables=tables,
            was_behind=was_behind,
            kept_until=horizons[topics.log],
        )

    async def _tenants(self, live: Connection) -> DatabaseTenants:
        return await DatabaseTenants.read(self._config, self._database.name, live)

    async def _horizon(self, live: Connection, topic: str, replaced: bool) -> datetime | None:
        """A time later than every record that the topic has lost, if it may have lost any.

        A copy of a topic starts at offset 0, however little of the original it holds.
        """
        kafka, firsts = self._config.kafka, []
        async with Reader(kafka, dict.fromkeys(places(kafka, [topic])), wait_ms=20) as reader:
            ends = await reader.ends()
            for place, beginning in (await reader.beginnings()).items():
                if beginning or replaced:
                    firsts.append(time.time())
                    async for records in reader.until({place: ends[place]}):
                        firsts[-1] = records[0].timestamp / 1000
                        break
        times = [datetime.fromtimestamp(first, UTC) + RECORD_CLOCK_SKEW for first in firsts]
        noted = await (await live.execute(REBUILD_QUERIES["lost_until"], [topic])).fetchall()
        return max([*times, *(row["lost_until"] for row in noted)], default=None)

    async def _project(
        self,
        live: Connection,
        copy: Connection,
        writer: BatchWriter,
        reader: Reader,
        ends: Offsets,
        stage: str,
    ) -> None:
        async def remaining() -> int:
            return sum(max(0, ends[place] - at) for place, at in (await reader.positions()).items())

        writer.tenants = await self._tenants(live)  # A tenant may have been added meanwhile.
        await writer.tenants.settle(copy)
        total = await remaining()
        self._progress(stage, 0, total)
        batch: list[list[KafkaRecord]] = []
        count = size = 0
        async for records in reader.until(ends):
            batch.append(records)
            self._records += len(records)
            count += len(records)
            size += sum(len(record.value or b"") for record in records)
            if count > _BATCH_RECORDS or size > _BATCH_BYTES:
                await self._projector.write(copy, writer, batch)
                batch, count, size = [], 0, 0
                self._progress(stage, total - await remaining(), total)
        if batch:
            await self._projector.write(copy, writer, batch)
        if reader.gaps:
            raise NotifyError(
                "Kafka's retention removed records while the rebuild was reading them.",
                "Nothing was changed. Run it again.",
            )
        self._progress(stage, total, total)

    async def _await_projector(self, live: Connection, copy: Connection) -> bool:
        """Let a running projector pass the shadow, so that its lag is not counted as damage."""
        ours = await stored_offsets(copy, self._deployment)
        until = time.monotonic() + _PROJECTOR_TIMEOUT
        while True:
            theirs = await stored_offsets(live, self._deployment)
            passed = all(theirs.get(place, 0) >= offset for place, offset in ours.items())
            if passed or time.monotonic() > until:
                return passed
            await asyncio.sleep(0.05)

    async def _merge(self, live: Connection) -> dict[str, shadow.TableDifference]:
        # Both sides, so that pruned history neither returns nor counts as a difference.
        cutoff = datetime.now(UTC) - self._config.retention.history
        await prune_at_once(live, cutoff)
        [row] = await (await live.execute("SHOW search_path")).fetchall()
        await live.execute(SQL("SET LOCAL search_path = {}").format(shadow.SHADOW))
        await prune_at_once(live, cutoff)
        await live.execute(REBUILD_QUERIES["drop_deleted_content"])
        await live.execute("SELECT set_config('search_path', %s, true)", [row["search_path"]])
        tables = {}
        for done, target in enumerate(TARGETS):
            self._progress("Comparing tables", done, len(TARGETS))
            difference = await shadow.merge(live, target)
            if target not in (ABSENT, OFFSET) and difference != shadow.TableDifference(0, 0, 0):
                tables[target.name] = difference
        return tables


async def _note_sources(
    live: Connection, sources: Sources, started_at: datetime, lost: dict[str, datetime | None]
) -> None:
    await sources.adopt(live)
    for topic in sources.ids:
        await live.execute(QUERIES["note_caught_up"], {"topic": topic, "at": started_at})
    for topic, until in lost.items():
        await live.execute(REBUILD_QUERIES["note_lost_until"], {"topic": topic, "at": until})
