"""How far retention has reached into a topic."""

from datetime import UTC, datetime, timedelta

from notify.verify.inputs import FETCH_WAIT_MS
from schemas.config import Config
from streams.admin import admin_client, topic_settings
from streams.client.reader import Place, Reader, places
from streams.topics import Topics


async def find_horizons(config: Config) -> dict[Place, datetime]:
    """For each partition that has lost records, a time that none of them is later than."""
    topics, now = Topics(config), datetime.now(UTC)
    outputs = [topics.delivered, topics.failed, topics.corrected, topics.rejected]
    starts = dict.fromkeys(places(config.kafka, [topics.log, *outputs]))
    horizons: dict[Place, datetime] = {}
    async with Reader(config.kafka, starts, wait_ms=FETCH_WAIT_MS) as reader:
        ends = await reader.ends()
        for place, beginning in (await reader.beginnings()).items():
            if beginning:
                horizons[place] = now
                async for records in reader.until({place: ends[place]}):
                    horizons[place] = datetime.fromtimestamp(records[0].timestamp / 1000, UTC)
                    break
    async with admin_client(config) as admin:
        settings = await topic_settings(admin, outputs)
    # A quiet topic's first record can be far later than the last that expired.
    for (topic, partition), horizon in horizons.items():
        kept_ms = int(settings.get(topic, {}).get("retention.ms", -1))
        if kept_ms >= 0:
            horizons[topic, partition] = min(horizon, now - timedelta(milliseconds=kept_ms))
    return horizons
