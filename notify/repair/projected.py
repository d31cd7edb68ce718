"""Waiting until Postgres holds all that Kafka has committed by now."""

import asyncio
import time
from collections.abc import Mapping, Sequence

from notify.client.client import Unavailable
from projections.database import QUERIES, Database
from schemas.config import Config
from streams.client.connection import explained
from streams.client.reader import Offsets, Reader, places
from streams.client.topic_ids import TopicIdentity
from streams.topics import Topics

_STALL_TIMEOUT = 20.0


async def projected(
    config: Config,
    database: Database,
    *,
    topics: Sequence[str] = (),
    stall_timeout: float = _STALL_TIMEOUT,
) -> None:
    """Raises `Unavailable` if the projector makes no progress for `stall_timeout` seconds.

    Unless `topics` names others, it waits for the log and the rejections.
    """
    read = places(config.kafka, topics or [Topics(config).log, Topics(config).rejected])
    needed: Offsets = {}
    with explained(config.kafka):
        async with Reader(config.kafka, dict.fromkeys(read), wait_ms=20) as reader:
            identities = await reader.identities()
            stored = await _stored(database, identities)
            reader.seek({place: stored[place] for place in read if place in stored})
            # A topic ends in a commit marker, which the projector never passes.
            async for records in reader.until(await reader.ends()):
                needed[records[-1].topic, records[-1].partition] = records[-1].offset + 1
    moved_at = time.monotonic()
    while any(stored.get(place, 0) < offset for place, offset in needed.items()):
        await asyncio.sleep(0.1)
        before, stored = stored, await _stored(database, identities)
        if stored != before:
            moved_at = time.monotonic()
        elif time.monotonic() - moved_at > stall_timeout:
            raise Unavailable(
                f"dbpools.{database.name}: Postgres is behind the log, and is not catching up.",
                "Check that the projector role is running, then repeat the command.",
            )


async def _stored(database: Database, topics: Mapping[str, TopicIdentity]) -> Offsets:
    """Without the offsets of a topic that has since been replaced."""
    ids = {name: topic.id for name, topic in topics.items()}
    return {
        (row["topic"], row["partition"]): row["next_offset"]
        for row in await database.fetch(QUERIES["offsets_with_topic_ids"])
        if not row["topic_id"] or ids.get(row["topic"]) in (None, "", row["topic_id"])
    }
