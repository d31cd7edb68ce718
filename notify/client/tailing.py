"""Following topics whose values are JSON objects, or our own events in Avro."""

from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any

import msgspec

from delivery.identity import home_partition
from schemas.config import Config
from schemas.public_events import as_json
from streams.admin import check_topics
from streams.client.connection import explained
from streams.client.reader import Reader, places
from streams.topics import Topics

_decode = msgspec.json.Decoder(dict[str, Any]).decode


async def follow(
    config: Config, topics: list[str], from_beginning: bool, notification_id: str | None = None
) -> AsyncGenerator[dict[str, Any], None]:
    """With an id, most of what is about other notifications is left unread or undecoded."""
    await check_topics(config)
    wanted, needle = places(config.kafka, topics), (notification_id or "").encode(errors="replace")
    if needle and topics == [Topics(config).log]:
        wanted = [(topics[0], home_partition(needle.decode(), config.kafka.partitions))]
    with explained(config.kafka):
        async with Reader(config.kafka, dict.fromkeys(wanted)) as reader:
            if not from_beginning:
                reader.seek(await reader.ends())
            while True:
                batches = await reader.poll(1)
                records = [r for batch in batches for r in batch if needle in (r.value or b"")]
                for record in sorted(records, key=lambda record: record.timestamp):
                    with suppress(ValueError):
                        yield _decode(as_json(record.topic, record.value or b""))
