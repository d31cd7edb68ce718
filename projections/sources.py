"""The topics that are projected, and whether a database's offsets still refer to them."""

from datetime import timedelta
from typing import NamedTuple, Self

from projections.database import QUERIES, Connection
from schemas.config import Config
from schemas.errors import NotifyError
from streams.client.reader import Offsets, Reader, places
from streams.topics import TableName, Topics

# How far a record's time may be from that of the row which was made from it.
RECORD_CLOCK_SKEW = timedelta(minutes=1)


class Sources(NamedTuple):
    """The projected topics, as Kafka had them at one moment."""

    ids: dict[str, str]
    ends: Offsets
    history_end: int  # It moves when any process records a change of tenants.

    async def adopt(self, connection: Connection) -> None:
        await connection.execute(QUERIES["adopt_topics"], [[*self.ids], [*self.ids.values()]])


class SourceWatch:
    """Asks Kafka about the topics, on a connection that no fetch holds up."""

    def __init__(self, config: Config) -> None:
        topics = Topics(config)
        changelogs = map(topics.changelog, (TableName.OUTBOX, TableName.CONSENT))
        self._topics = [topics.log, topics.rejected, *changelogs]
        self._history = (topics.deployment, 0)
        watched = [self._history, *places(config.kafka, self._topics)]
        self._reader = Reader(config.kafka, dict.fromkeys(watched, 0))

    async def __aenter__(self) -> Self:
        await self._reader.__aenter__()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._reader.__aexit__(*exception)

    async def look(self) -> Sources:
        found = await self._reader.identities()
        if missing := [topic for topic in self._topics if topic not in found]:
            raise NotifyError(f"Kafka lacks {', '.join(missing)}.", "Run `notify migrate`.")
        ends = await self._reader.ends()
        history_end = ends.pop(self._history)
        return Sources({topic: found[topic].id for topic in self._topics}, ends, history_end)

    async def compare(self, connection: Connection) -> tuple[Sources, set[str]]:
        """The topics, and which of them are not those that this database has read."""
        rows = await (await connection.execute(QUERIES["offsets_with_topic_ids"])).fetchall()
        sources, replaced = await self.look(), set()
        for row in rows:
            topic, theirs = row["topic"], row["topic_id"]
            if theirs and sources.ids.get(topic):
                fits = theirs == sources.ids[topic]
            else:
                fits = row["next_offset"] <= sources.ends.get((topic, row["partition"]), 0)
            if not fits and topic in sources.ids:
                replaced.add(topic)
        return sources, replaced
