"""Keeping an unattended rebuild from deleting the last copy of a suppression or a pause."""

from collections.abc import Iterator

import msgspec

from projections.database import QUERIES, REBUILD_QUERIES, Connection
from schemas.config import Config
from schemas.consent import ConsentRow, RecipientRow
from schemas.errors import NotifyError
from streams.client.connection import KafkaRecord
from streams.client.reader import Reader, places
from streams.table import is_row
from streams.topics import TableName, Topics

_decode = msgspec.json.Decoder[ConsentRow](ConsentRow).decode


async def refuse_to_lose_consent(config: Config, live: Connection, elsewhere: set[str]) -> None:
    """For a consent changelog that was replaced. What it has lifted is not lost."""
    starts = dict.fromkeys(places(config.kafka, [Topics(config).changelog(TableName.CONSENT)]))
    await live.execute("CREATE TEMP TABLE live_key (name text PRIMARY KEY)")
    async with Reader(config.kafka, starts, wait_ms=20) as reader:
        async for records in reader.until(await reader.ends()):
            names = [name for record in records if is_row(record.key) for name in _names(record)]
            await live.execute(QUERIES["add_live_keys"], [names])
    await live.execute("ANALYZE live_key")
    [lost] = await (await live.execute(REBUILD_QUERIES["lost_consent"], [[*elsewhere]])).fetchall()
    await live.execute("DROP TABLE live_key")
    if lost["suppressions"] or lost["pauses"]:
        raise NotifyError(
            "The consent changelog was replaced, and lacks what only this database still has "
            f"(suppressions and opt-outs: {lost['suppressions']:,}; pauses: {lost['pauses']:,}).",
            "Export the suppressions and run `notify suppress import`, and pause again. "
            "Or run `notify rebuild` yourself: it goes on, and drops them.",
        )


def _names(record: KafkaRecord) -> Iterator[str]:
    """Each of a recipient's entries has its own, or a new bounce would stand for an old opt-out."""
    key = (record.key or b"").decode()
    yield key
    if record.value and isinstance(row := _decode(record.value), RecipientRow):
        for entry in row.suppressions:
            yield f"{key}/{entry.reason}/{entry.scope or 'all'}/{entry.category or ''}"
