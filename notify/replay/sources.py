"""Where a replay's records come from: Kafka, or what its console consumer printed."""

import re
from collections.abc import AsyncIterator, Iterable, Iterator
from datetime import UTC, datetime

from delivery.identity import home_partition, notification_id
from notify.replay.transitions import LogRecord, Selection
from schemas.config import Config
from schemas.errors import NotifyError
from streams.client.connection import explained
from streams.client.reader import Place, Reader
from streams.topics import Topics

_PARTITION = re.compile(rb"Partition:(\d{1,18})")
# A generation starts with the millisecond of its acceptance.
_ACCEPTED_AT = re.compile(rb'"generation":"([0-9a-f]{11})')
_OFFSET = re.compile(rb"Offset:(\d{1,18})")


def from_console(lines: Iterable[bytes], selection: Selection) -> Iterator[LogRecord]:
    """Whatever `print.*` properties put before the value is understood or passed over."""
    by_offset = selection.from_offset is not None or selection.to_offset is not None
    for line in lines:
        if not line.strip():
            continue
        start = max(line.find(b'{"'), 0)
        partition, offset = (_number(pattern, line[:start]) for pattern in (_PARTITION, _OFFSET))
        if line.startswith(b'{"', start):
            if by_offset and offset is None:
                raise _not_printed("offset")
            if selection.partition is not None and partition is None:
                raise _not_printed("partition")
        yield LogRecord(line[start:], partition, offset)


async def from_kafka(config: Config, selection: Selection) -> AsyncIterator[list[LogRecord]]:
    """One partition after another, each up to its present end."""
    topic, wanted = Topics(config).log, _the_id(selection)
    with explained(config.kafka):
        for partition in _partitions(config.kafka.partitions, selection, wanted):
            place = (topic, partition)
            async with Reader(config.kafka, {place: None}, wait_ms=10) as reader:
                end = (await reader.ends())[place]
                if selection.to_offset is not None:
                    end = min(end, selection.to_offset + 1)
                if selection.since or selection.from_offset:
                    reader.seek({place: await _start(reader, place, end, selection)})
                async for entries in _entries(reader, place, end, wanted):
                    yield entries


async def _start(reader: Reader, place: Place, end: int, selection: Selection) -> int:
    """Where the oldest history that the range continues begins. Nothing earlier bears on it."""
    beginning, first = (await reader.beginnings())[place], selection.from_offset or 0
    if selection.since:
        # A record is written after its event, so none before this offset is in the range.
        first = max(first, (await reader.offsets_at(selection.since))[place])
    if first <= beginning:
        return beginning
    first, oldest = min(first, end), list[bytes]()
    reader.seek({place: first})
    async for entries in _entries(reader, place, end, _the_id(selection)):
        found = filter(None, (_ACCEPTED_AT.search(entry.value) for entry in entries))
        oldest = sorted([*oldest, *(match[1] for match in found)])[:1]
    if not oldest:
        return first
    accepted_at = datetime.fromtimestamp(int(oldest[0], 16) / 1000, UTC)
    return min(first, (await reader.offsets_at(accepted_at))[place])


async def _entries(
    reader: Reader, place: Place, end: int, wanted: str | None
) -> AsyncIterator[list[LogRecord]]:
    # Events about a notification name it, so the others need no decoding.
    needle = (wanted or "").encode()
    async for records in reader.until({place: end}):
        yield [
            LogRecord(r.value, r.partition, r.offset)
            for r in records
            if r.value and needle in r.value
        ]


def _the_id(selection: Selection) -> str | None:
    if selection.key and selection.tenant:
        return notification_id(selection.tenant, selection.key)
    return selection.notification_id


def _partitions(count: int, selection: Selection, wanted: str | None) -> Iterable[int]:
    if selection.partition is None:
        return [home_partition(wanted, count)] if wanted else range(count)
    if selection.partition >= count:
        raise NotifyError(
            f"The log has no partition {selection.partition}.", f"Give one from 0 to {count - 1}."
        )
    return [selection.partition]


def _number(pattern: re.Pattern[bytes], prefix: bytes) -> int | None:
    return int(found[1]) if (found := pattern.search(prefix)) else None


def _not_printed(what: str) -> NotifyError:
    return NotifyError(
        f"The input does not give each record's {what}.",
        f"Run the console consumer with --property print.{what}=true.",
    )
