"""Waiting until Postgres holds all that Kafka has committed by now."""

import asyncio
import time

from notify.client.client import Unavailable
from projections.database import QUERIES, Database
from schemas.config import Config
from streams.client.connection import explained
from streams.client.reader import Offsets, Reader, places
from streams.topics import Topics

_STALL_TIMEOUT = 20.0


async def projected(
    config: Config, database: Database, *, stall_timeout: float = _STALL_TIMEOUT
) -> None:
    """Raises `Unavailable` if the projector makes no progress for `stall_timeout` seconds."""
    topics, stored = Topics(config), await _stored(database)
    starts = {p: stored.get(p) for p in places(config.kafka, [topics.log, topics.rejected])}
    needed: Offsets = {}
    with explained(config.kafka):
        # A topic ends in a commit marker, which the projector never passes: find the last record.
        async with Reader(config.kafka, starts, wait_ms=20) as reader:
            async for records in reader.until(await reader.ends()):
                needed[records[-1].topic, records[-1].partition] = records[-1].offset + 1
    moved_at = time.monotonic()
    while any(stored.get(place, 0) < offset for place, offset in needed.items()):
        await asyncio.sleep(0.1)
        before, stored = stored, await _stored(database)
        if stored != before:
            moved_at = time.monotonic()
        elif time.monotonic() - moved_at > stall_timeout:
            raise Unavailable(
                f"dbpools.{database.name}: Postgres is behind the log, and is not catching up.",
                "Check that the projector role is running, then repeat the command.",
            )


async def _stored(database: Database) -> Offsets:
    rows = await database.fetch(QUERIES["projector_offsets"])
    return {(row["topic"], row["partition"]): row["next_offset"] for row in rows}
