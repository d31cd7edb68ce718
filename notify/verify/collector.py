"""Reading one partition's log, tables and answers into source records."""

import asyncio
from collections.abc import Callable

import msgspec

from agents.stores import SEALED_LISTS
from agents.tables import AUXILIARY, NOTIFICATIONS, OUTBOX
from notify.verify.groups import Groups
from notify.verify.inputs import Inputs, origin_of
from notify.verify.report import Discrepancy, Kind, Report
from notify.verify.source_records import Source, SourceRecord, SourceRecordStore, decode_answer
from schemas.auxiliary import StoredList
from schemas.errors import NotifyError
from schemas.events import Event
from schemas.log import InputLost, decode_event
from schemas.public_events import as_json
from schemas.vocabulary import Origin
from streams.client.connection import KafkaRecord
from streams.client.reader import Place, Reader
from streams.table import POSITIONS_KEY, is_row
from streams.topics import Topics

_LOG, _TABLE, _OUTBOX, _ANSWER = map(int, (Source.LOG, Source.TABLE, Source.OUTBOX, Source.ANSWER))


class Collector:
    """Reads one partition of each topic, and stores its records by notification."""

    def __init__(
        self,
        topics: Topics,
        partition: int,
        store: SourceRecordStore,
        inputs: Inputs,
        groups: Groups,
        report: Report,
    ) -> None:
        self._store, self._inputs, self._report = store, inputs, report
        self._groups = groups
        self._partition, self.log = partition, (topics.log, partition)
        self._readers: dict[str, Callable[[list[KafkaRecord]], list[SourceRecord]]] = {
            topics.log: self._events,
            topics.changelog(NOTIFICATIONS.name): self._rows,
            topics.changelog(OUTBOX.name): self._content,
            topics.changelog(AUXILIARY.name): self._lists,
            **dict.fromkeys((topics.delivered, topics.failed, topics.corrected), self._answers),
        }
        self.places: list[Place] = [(topic, partition) for topic in self._readers]
        self._positions: dict[str, int] = {}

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
        if reader.gaps:
            raise NotifyError(
                f"Retention removed part of {reader.gaps[0][0][0]} while it was being read.",
                "Run the command again.",
            )
        self._inputs.note(self._partition, self._positions, ends[self.log])

    def _events(self, records: list[KafkaRecord]) -> list[SourceRecord]:
        found: list[SourceRecord] = []
        events = []
        for record in records:
            try:
                event = decode_event(record.value or b"")
            except ValueError:
                self._unreadable(record, "it is not an event that this release knows")
                continue
            events.append(event)
            if isinstance(event, Event):
                found.append((event.notification_id, _LOG, "", record.offset, record.value))
            elif isinstance(event, InputLost):
                first = Origin(event.topic, event.partition, event.first_offset)
                detail = f"retention removed offsets {first.offset} to {event.last_offset} unread"
                self._report.add(Discrepancy(Kind.INPUT_LOST, str(first), detail))
        self._inputs.account(map(origin_of, events))
        self._groups.note_events(events, judged=True)
        self._report.checked["events"] += len(records)
        return found

    def _rows(self, records: list[KafkaRecord]) -> list[SourceRecord]:
        latest = {record.key: record for record in records}
        if record := latest.get(POSITIONS_KEY):
            try:
                self._positions = msgspec.json.decode(record.value or b"", type=dict[str, int])
            except ValueError:
                self._unreadable(record, "the input positions cannot be decoded")
        return [(_key(r), _TABLE, "", r.offset, r.value) for r in latest.values() if is_row(r.key)]

    def _content(self, records: list[KafkaRecord]) -> list[SourceRecord]:
        found: list[SourceRecord] = []
        for record in records:
            if is_row(record.key):
                generation, _, notification_id = _key(record).partition("-")
                held = None if record.value is None else b""
                found.append((notification_id, _OUTBOX, generation, record.offset, held))
        return found

    def _lists(self, records: list[KafkaRecord]) -> list[SourceRecord]:
        for record in records:
            if record.value and (record.key or b"").startswith(SEALED_LISTS.prefix.encode()):
                try:
                    row = AUXILIARY.decode(record.value)
                except ValueError:
                    self._unreadable(record, "a list's seal cannot be decoded")
                else:
                    if isinstance(row, StoredList):
                        self._groups.note_list(row)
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
        place = Origin(record.topic, record.partition, record.offset)
        self._report.add(Discrepancy(Kind.UNREADABLE, str(place), detail))


def _key(record: KafkaRecord) -> str:
    return (record.key or b"").decode(errors="replace")
