"""Deleting rows whose tombstones Kafka dropped before the projector had read them."""

import time
from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta

import structlog
from psycopg.sql import SQL, Identifier

from projections.batch import OUTBOX, PAUSE, SUPPRESSION
from projections.database import QUERIES, Connection
from projections.sources import SourceWatch
from schemas.config import Config
from streams.admin import admin_client, topic_settings
from streams.client.reader import Offsets, Reader, places
from streams.table import is_row
from streams.topics import TableName, Topics

log = structlog.get_logger()
_KAFKAS_DEFAULT_MS = 86_400_000
_NOTE_EVERY = timedelta(minutes=1)
_DELETE = SQL("DELETE FROM {} WHERE NOT EXISTS (SELECT FROM live_key WHERE live_key.name = {})")


class MissedTombstones:
    """Notes when the changelogs were last read to their end, and sweeps if that is too long ago.

    `hold_tables` is awaited in the sweep's transaction, and raises if the rows have changed.
    """

    def __init__(
        self, config: Config, connection: Connection, hold_tables: Callable[[], Awaitable[None]]
    ) -> None:
        self._config, self._connection, self._hold_tables = config, connection, hold_tables
        changelog = Topics(config).changelog
        self._tables = {
            changelog(TableName.OUTBOX): (OUTBOX,),
            changelog(TableName.CONSENT): (SUPPRESSION, PAUSE),
        }
        self._lifetimes: dict[str, timedelta] = {}
        self._goal: tuple[datetime, Offsets] | None = None  # A time, and the ends just after it.
        self._due_at = 0.0

    async def keep_up(self, reader: Reader, watch: SourceWatch) -> None:
        """Call it when everything that `reader` has given is written."""
        if time.monotonic() < self._due_at:
            return
        self._lifetimes = self._lifetimes or await self._read_lifetimes()
        # Times are all Postgres's, so that no two machines' clocks are compared.
        cursor = await self._connection.execute(QUERIES["caught_up_at"], [list(self._tables)])
        rows, positions = await cursor.fetchall(), await reader.positions()
        for row in rows:
            topic, since = row["topic"], row["caught_up_at"]
            if since is None or row["now"] - since > self._lifetimes[topic]:
                await self._sweep(topic)
                await self._note(topic, row["now"])
        if self._goal and all(positions[place] >= end for place, end in self._goal[1].items()):
            for topic in self._tables:
                await self._note(topic, self._goal[0])
            self._goal = None
        if rows and self._goal is None:
            self._goal = rows[0]["now"], (await watch.look()).ends
        every = min(_NOTE_EVERY, min(self._lifetimes.values()) / 4)
        self._due_at = time.monotonic() + every.total_seconds()

    async def _note(self, topic: str, moment: datetime) -> None:
        await self._connection.execute(QUERIES["note_caught_up"], {"topic": topic, "at": moment})

    async def _read_lifetimes(self) -> dict[str, timedelta]:
        async with admin_client(self._config) as admin:
            held = await topic_settings(admin, list(self._tables))
        return {
            topic: timedelta(
                milliseconds=int(held.get(topic, {}).get("delete.retention.ms", _KAFKAS_DEFAULT_MS))
            )
            for topic in self._tables
        }

    async def _sweep(self, topic: str) -> None:
        """Rows that were changed, and not deleted, are put right by reading on as usual."""
        execute, deleted = self._connection.execute, 0
        tables = [(Identifier(t.name), Identifier(t.name, t.key[0])) for t in self._tables[topic]]
        any_row = SQL("(SELECT FROM {} LIMIT 1)")
        cursor = await execute(SQL(" UNION ALL ").join(any_row.format(t) for t, _ in tables))
        if not cursor.rowcount:
            return
        await execute("CREATE TEMP TABLE live_key (name text PRIMARY KEY)")
        await self._read_live_keys(topic)
        await execute("ANALYZE live_key")
        async with self._connection.transaction():
            await self._hold_tables()
            await execute("SET LOCAL enable_seqscan = on")
            for table, key in tables:
                deleted += (await execute(_DELETE.format(table, key))).rowcount
        await execute("DROP TABLE live_key")
        log.info("projector.swept", topic=topic, deleted=deleted)

    async def _read_live_keys(self, topic: str) -> None:
        kafka = self._config.kafka
        async with Reader(kafka, dict.fromkeys(places(kafka, [topic])), wait_ms=20) as reader:
            async for records in reader.until(await reader.ends()):
                live = {(r.key or b"").decode(): bool(r.value) for r in records if is_row(r.key)}
                for query, wanted in (("add_live_keys", True), ("drop_live_keys", False)):
                    keys = [key for key, exists in live.items() if exists is wanted]
                    await self._connection.execute(QUERIES[query], [keys])
