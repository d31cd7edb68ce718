"""Reading one partition's log, tables and answers into source records."""

import asyncio
from collections.abc import Callable

import msgspec

from agents.tables import AUXILIARY, CONSENT, NOTIFICATIONS, OUTBOX
from delivery.sensitive import without_words
from notify.verify.checks import Checks
from notify.verify.report import Discrepancy, Kind, Report, place_of
from notify.verify.source_records import (
    WITH_WORDS,
    WITHOUT_WORDS,
    Source,
    SourceRecord,
    SourceRecordStore,
    decode_answer,
)
from schemas.errors import NotifyError
from schemas.events import Event
from schemas.log import InputLost, decode_event
from schemas.public_events import as_json
from schemas.vocabulary import Origin
from streams.client.connection import KafkaRecord
from streams.client.reader import Offsets, Place, Reader
from streams.table import INPUTS_KEY, POSITIONS_KEY, is_row
from streams.topics import Topics

_LOG, _TABLE, _OUTBOX, _ANSWER = map(int, (Source.LOG, Source.TABLE, Source.OUTBOX, Source.ANSWER))


class Collector:
    """Reads one partition of each topic, and stores its records by notification."""

    def __init__(
        self,
        topics: Topics,
        partition: int,
        store: SourceRecordStore,
        checks: Checks,
        report: Report,
    ) -> None:
        self._store, self._checks, self._report = store, checks, report
        self._partition, self.log = partition, (topics.log, partition)
        self._readers: dict[str, Callable[[list[KafkaRecord]], list[SourceRecord]]] = {
            topics.log: self._events,
            topics.changelog(NOTIFICATIONS.name): self._rows,
            topics.changelog(OUTBOX.name): self._content,
            topics.changelog(AUXILIARY.name): self._auxiliary,
            topics.changelog(CONSENT.name): self._consent,
            **dict.fromkeys((topics.delivered, topics.failed, topics.corrected), self._answers),
        }
        self.places: list[Place] = [(topic, partition) for topic in self._readers]
        self.read_to: Offsets = {}

    async def read(
        self, reader: Reader, on_records: Callable[[int], None], settle: float = 0
    ) -> None:
        """Up to the present, and the log last, so that it covers all else that was read."""
        for wanted in (set(self.places) - {self.log}, {self.log}):
            await asyncio.sleep(settle)
            ends = {place: end for place, end in (await reader.ends()).items() if place in wanted}
            async for records in reader.until(ends):
                self._store.add(self._readers[records[0].topic](records))
                on_records(len(records))
            self.read_to |= ends
        if reader.gaps:
            raise NotifyError(
                f"Retention removed part of {reader.gaps[0][0][0]} while it was being read.",
                "Run the command again.",
            )

    def _events(self, records: list[KafkaRecord]) -> list[SourceRecord]:
        found: list[SourceRecord] = []
        read: list[tuple[KafkaRecord, object]] = []
        for record in records:
            try:
                event = decode_event(record.value or b"")
            except ValueError:
                self._unreadable(record, "it is not an event that this release knows")
                continue
            read.append((record, event))
            if isinstance(event, Event):
                found.append((event.notification_id, _LOG, "", record.offset, record.value))
            elif isinstance(event, InputLost):
                first = Origin(event.topic, event.partition, event.first_offset)
                detail = f"retention removed offsets {first.offset} to {event.last_offset} unread"
                self._report.add(Discrepancy(Kind.INPUT_LOST, str(first), detail))
        self._checks.note_events(read, judged=True)
        self._report.checked["events"] += len(records)
        return found

    def _rows(self, records: list[KafkaRecord]) -> list[SourceRecord]:
        latest = {record.key: record for record in records}
        for record in filter(None, map(latest.get, (POSITIONS_KEY, INPUTS_KEY))):
            try:
                self._checks.positions.note(self._partition, record.key or b"", record.value or b"")
            except ValueError:
                self._unreadable(record, "the input positions cannot be decoded")
        return [(_key(r), _TABLE, "", r.offset, r.value) for r in latest.values() if is_row(r.key)]

    def _content(self, records: list[KafkaRecord]) -> list[SourceRecord]:
        found: list[SourceRecord] = []
        for record in {record.key: record for record in records}.values():
            if is_row(record.key):
                generation, _, notification_id = _key(record).partition("-")
                held = None if record.value is None else _stand_in(record.value)
                found.append((notification_id, _OUTBOX, generation, record.offset, held))
        return found

    def _auxiliary(self, records: list[KafkaRecord]) -> list[SourceRecord]:
        self._checks.auxiliary.note_rows(records)
        return []

    def _consent(self, records: list[KafkaRecord]) -> list[SourceRecord]:
        self._checks.consent.note_rows(records)
        return []

    def _answers(self, records: list[KafkaRecord]) -> list[SourceRecord]:
        self._report.checked["answers"] += len(records)
        found: list[SourceRecord] = []
        for record in records:
            try:
                answer = msgspec.json.encode(
                    decode_answer(as_json(record.topic, record.value or b""))
                )
            except ValueError:
                self._unreadable(record, "it is not an answer")
            else:
                found.append((_key(record), _ANSWER, record.topic, record.offset, answer))
        return found

    def _unreadable(self, record: KafkaRecord, detail: str) -> None:
        self._report.add(Discrepancy(Kind.UNREADABLE, place_of(record), detail))


def _stand_in(value: bytes) -> bytes:
    try:
        content = OUTBOX.decode(value)
    except ValueError:
        return WITH_WORDS
    return WITH_WORDS if content.body or content != without_words(content) else WITHOUT_WORDS


def _key(record: KafkaRecord) -> str:
    return (record.key or b"").decode(errors="replace")
