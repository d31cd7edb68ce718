"""Everything that was written about each notification, grouped by its id on disk."""

import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import groupby
from operator import itemgetter

import msgspec

from delivery.identity import home_partition
from schemas.vocabulary import Record

# The pragmas suit long rows that are written and dropped in bulk. They must precede any table.
SCHEMA = """
PRAGMA page_size=16384;
PRAGMA secure_delete=OFF;
CREATE TABLE source_record (id, source, place, position, value);
CREATE TABLE stored (partition, id, source, place, value);
CREATE INDEX stored_by_partition ON stored (partition);
CREATE TABLE suspect (id PRIMARY KEY) WITHOUT ROWID;
"""
_ALL = "SELECT * FROM source_record ORDER BY id, rowid"
_SUSPECTS = "SELECT * FROM source_record WHERE id IN suspect ORDER BY id, rowid"


class Source(IntEnum):
    LOG = 0
    TABLE = 1
    OUTBOX = 2  # Only whether there is content, and words: none of it is written to the file.
    ANSWER = 3
    DELIVERY = 4
    ATTEMPT = 5


WITH_WORDS, WITHOUT_WORDS = b"words", b""  # What stands for content.


class BareAnswer(Record):
    """What is kept of an answer. The caller's metadata stays out of the file."""

    generation: str | None
    run: int
    status: str


decode_answer = msgspec.json.Decoder(BareAnswer).decode

# An id, a `Source`, which topic, key or database it is from, an offset, and the value.
SourceRecord = tuple[str, int, str, int, bytes | None]


@dataclass(slots=True)
class NotificationRecords:
    """One notification's records from every source."""

    id: str
    events: list[tuple[int, bytes]] = field(default_factory=list)
    row: bytes | None = None
    content: dict[str, bytes | None] = field(default_factory=dict)  # By generation.
    answers: list[tuple[str, bytes]] = field(default_factory=list)
    stored: list[tuple[int, str, bytes]] = field(default_factory=list)


class SourceRecordStore:
    """Groups source records by notification, in SQLite.

    It holds one partition of Kafka at a time, and all of one snapshot of Postgres.
    """

    def __init__(self, database: sqlite3.Connection, partitions: int) -> None:
        self._database, self._partitions = database, partitions

    def keep_stored(self, source: Source, pool: str, rows: Iterable[tuple[str, bytes]]) -> None:
        self._database.executemany(
            "INSERT INTO stored VALUES (?, ?, ?, ?, ?)",
            [(home_partition(id, self._partitions), id, +source, pool, row) for id, row in rows],
        )

    def begin(self, partition: int) -> None:
        self._database.executescript("DELETE FROM source_record; DELETE FROM suspect;")
        self._database.execute(
            "INSERT INTO source_record"
            " SELECT id, source, place, 0, value FROM stored WHERE partition = ?",
            [partition],
        )

    def add(self, records: Iterable[SourceRecord]) -> None:
        self._database.executemany("INSERT INTO source_record VALUES (?, ?, ?, ?, ?)", records)

    def suspect(self, notification_id: str) -> None:
        self._database.execute("INSERT INTO suspect VALUES (?)", [notification_id])

    def by_notification(self, *, suspects: bool) -> Iterator[NotificationRecords]:
        log, table, outbox, answer = Source.LOG, Source.TABLE, Source.OUTBOX, Source.ANSWER
        rows = self._database.execute(_SUSPECTS if suspects else _ALL)
        for notification_id, group in groupby(rows, itemgetter(0)):
            records = NotificationRecords(notification_id)
            for _, source, place, offset, value in group:
                if source == log:
                    records.events.append((offset, value))
                elif source == table:
                    records.row = value
                elif source == outbox:
                    records.content[place] = value
                elif source == answer:
                    records.answers.append((place, value))
                else:
                    records.stored.append((source, place, value))
            yield records
