"""Every input record that a worker has read is accepted, a duplicate, rejected or on its way."""

import sqlite3
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime

import msgspec

from agents.core.parking import parked_origin
from agents.tables import AUXILIARY
from delivery.lists import ORIGIN_PREFIX
from notify.verify.groups import Groups
from notify.verify.report import Discrepancy, Kind, Report
from schemas.commands import decode_command
from schemas.config import Config
from schemas.log import ListMemberRefused, decode_event
from schemas.public_events import as_json
from schemas.vocabulary import Origin
from streams.client.reader import Offsets, Place, Reader
from streams.topics import Topics

SCHEMA = """
CREATE TABLE input (topic, partition, position, timestamp);
CREATE TABLE account (topic, partition, position, settled,
                      PRIMARY KEY (topic, partition, position, settled)) WITHOUT ROWID;
"""
_ACCOUNTS = """SELECT 1 FROM account
               WHERE (topic, partition, position) = (i.topic, i.partition, i.position)"""
_UNACCOUNTED = f"SELECT * FROM input i WHERE NOT EXISTS ({_ACCOUNTS})"
_UNSETTLED = f"SELECT count(*) FROM input i WHERE NOT EXISTS ({_ACCOUNTS} AND settled)"
# A rejection names its input with the same three fields.
_decode_origin = msgspec.json.Decoder(Origin).decode
FETCH_WAIT_MS = 10


def origin_of(value: object) -> Origin | None:
    """The input record, or list member, that an event or a command accounts for."""
    if type(value) is ListMemberRefused:
        return Origin(ORIGIN_PREFIX + value.list_id, 0, value.line)
    if type(value) is Origin:
        return value
    origin = getattr(getattr(value, "request", value), "origin", None)
    return origin if isinstance(origin, Origin) else None


class Inputs:
    """Checks that every request that a worker has read is accounted for."""

    def __init__(
        self, config: Config, database: sqlite3.Connection, report: Report, groups: Groups
    ) -> None:
        self._kafka, self._topics = config.kafka, Topics(config)
        self._database, self._report, self._groups = database, report, groups
        self._commands = [self._topics.control, *self._topics.lanes.values()]
        self._positions: Offsets = {}
        self._read_to: dict[Place, int | None] = {}

    def account(self, origins: Iterable[Origin | None], *, settled: bool = True) -> None:
        self._database.executemany(
            "INSERT OR IGNORE INTO account VALUES (?, ?, ?, ?)",
            [(o.topic, o.partition, o.offset, settled) for o in origins if o],
        )

    def note(self, partition: int, positions: dict[str, int], log_offset: int) -> None:
        """How far a partition's owner had read, and how far its log has been read here."""
        self._positions |= {(topic, partition): at for topic, at in positions.items()}
        self._read_to |= {(t, partition): positions.get(t) for t in self._commands}
        self._read_to[self._topics.log, partition] = log_offset
        self._read_to[self._topics.rejected, partition] = None

    async def read(self, partition: int, on_records: Callable[[int], None]) -> None:
        starts = dict.fromkeys((topic, partition) for topic in self._topics.request_topics)
        async with Reader(self._kafka, starts, wait_ms=FETCH_WAIT_MS) as reader:
            for place, beginning in (await reader.beginnings()).items():
                self._note_removed(place, beginning)
            async for records in reader.until(await reader.ends()):
                position = self._positions.get((records[0].topic, partition), 0)
                read = [
                    (r.topic, partition, r.offset, r.timestamp)
                    for r in records
                    if r.offset < position
                ]
                self._database.executemany("INSERT INTO input VALUES (?, ?, ?, ?)", read)
                self._report.checked["inputs"] += len(read)
                self._report.waiting["inputs_unread"] += len(records) - len(read)
                on_records(len(records))

    async def gather(self, partition: int) -> None:
        """Call it once every position is noted: any partition may account for an input."""
        topics = [self._topics.log, self._topics.rejected, *self._commands]
        starts = {(topic, partition): self._read_to[topic, partition] for topic in topics}
        async with Reader(self._kafka, starts, wait_ms=FETCH_WAIT_MS) as reader:
            ends = await reader.ends()
            async for records in reader.until(ends):
                topic, values = records[0].topic, []
                for record in records:
                    with suppress(ValueError):  # What cannot be read accounts for nothing.
                        values.append(self._decode(topic, record.value or b""))
                self.account(map(origin_of, values), settled=topic not in self._commands)
                self._groups.note_events(values, judged=False)
            self._read_to |= ends
        await self._account_for_parked(partition)

    async def _account_for_parked(self, partition: int) -> None:
        """A request that waits for its Avro schema is on its way too."""
        auxiliary, parked = (self._topics.changelog(AUXILIARY.name), partition), set[Origin]()
        async with Reader(self._kafka, {auxiliary: None}, wait_ms=FETCH_WAIT_MS) as reader:
            async for records in reader.until(await reader.ends()):
                for record in records:
                    if origin := parked_origin(record.key):
                        (parked.add if record.value else parked.discard)(origin)
        self.account(parked, settled=False)

    @property
    def consistent(self) -> bool:
        return self._database.execute(_UNACCOUNTED).fetchone() is None

    def conclude(self, horizon: datetime | None) -> None:
        """Retention may have removed the record that accounts for an input before `horizon`."""
        (unsettled,) = self._database.execute(_UNSETTLED).fetchone()
        for topic, partition, offset, timestamp in self._database.execute(_UNACCOUNTED):
            unsettled -= 1
            if horizon and timestamp <= horizon.timestamp() * 1000:
                self._report.uncheckable["inputs_whose_account_is_gone"] += 1
            else:
                detail = "it was read, and is not accepted, a duplicate or rejected"
                subject = str(Origin(topic, partition, offset))
                self._report.add(Discrepancy(Kind.INPUT_UNACCOUNTED, subject, detail))
        self._report.waiting["inputs_forwarded"] += unsettled

    def _decode(self, topic: str, value: bytes) -> object:
        if topic == self._topics.rejected:
            return _decode_origin(as_json(topic, value))
        return (decode_event if topic == self._topics.log else decode_command)(value)

    def _note_removed(self, place: Place, beginning: int) -> None:
        self._report.uncheckable["input_offsets"] += beginning
        position = self._positions.get(place, 0)
        # One offset past the last record read may be its producer's commit marker.
        if beginning > position + bool(position):
            detail = f"retention removed offsets {position} to {beginning - 1}, still unread"
            self._report.add(Discrepancy(Kind.INPUT_LOST, str(Origin(*place, position)), detail))
