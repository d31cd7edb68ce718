"""The consent table, compared with the log's suppressions, lifts, pauses and resumes."""

import sqlite3
import time
from collections.abc import Iterable, Iterator
from itertools import groupby
from math import inf
from operator import itemgetter

import msgspec
from msgspec.structs import replace

from agents.tables import CONSENT
from delivery.consent import key_of, owner_key
from delivery.identity import home_partition
from notify.verify.consent_history import (
    PROVIDER,
    Ban,
    ConsentEvent,
    ConsentHistory,
    Span,
    Subject,
    seconds,
)
from notify.verify.postgres_consent import ProjectedConsent
from notify.verify.report import Discrepancy, Kind, place_of
from schemas.commands import SetSwitch
from schemas.consent import ConsentRow, OwnerRow, PauseRow, RecipientRow, Switch
from schemas.events import NEVER
from schemas.log import Paused, Resumed, SuppressionAdded, SuppressionLifted
from streams.client.connection import KafkaRecord
from streams.table import is_row

SCHEMA = """
CREATE TABLE consent_event (partition, key, position, value,
                            PRIMARY KEY (partition, key, position)) WITHOUT ROWID;
CREATE TABLE consent_row (partition, key, held, kind, place, detail,
                          PRIMARY KEY (partition, key)) WITHOUT ROWID;
"""
# Each key's row, if it has one, and then its events.
_BY_KEY = """
SELECT key, -1 AS position, held FROM consent_row WHERE partition = :partition
UNION ALL SELECT key, position, value FROM consent_event WHERE partition = :partition
ORDER BY key, position"""
_FAULTS = "SELECT kind, place, detail FROM consent_row WHERE partition = ? AND kind IS NOT NULL"
_EVENTS = frozenset({SuppressionAdded, SuppressionLifted, Paused, Resumed})
_encode = msgspec.msgpack.encode
_decode_event = msgspec.msgpack.Decoder[ConsentEvent](ConsentEvent).decode
_decode_held = msgspec.msgpack.Decoder(list[tuple[Ban | Switch, float]]).decode


class ConsentRecords:
    """Keeps every partition's consent rows and events, without addresses, actors or free text."""

    def __init__(
        self, database: sqlite3.Connection, partitions: int, projected: ProjectedConsent
    ) -> None:
        self._database, self._partitions, self._projected = database, partitions, projected

    def note_events(self, read: Iterable[tuple[KafkaRecord, object]]) -> None:
        rows = []
        for record, event in read:
            if type(event) in _EVENTS and isinstance(event, ConsentEvent):
                actor = PROVIDER if event.actor.startswith(PROVIDER) else ""
                bare = replace(event, actor=actor, command_id="")
                if isinstance(bare, Paused):
                    bare.reason = None
                rows.append((record.partition, _key(event), record.offset, _encode(bare)))
        self._database.executemany("INSERT OR IGNORE INTO consent_event VALUES (?, ?, ?, ?)", rows)

    def note_rows(self, records: list[KafkaRecord]) -> None:
        for record in {record.key: record for record in records if is_row(record.key)}.values():
            key = (record.key or b"").decode(errors="replace")
            fault: tuple[str | None, ...] = (None, None, None)
            try:
                row = None if record.value is None else CONSENT.decode(record.value)
            except ValueError:
                row, fault = None, (Kind.UNREADABLE, place_of(record), "it is not a consent row")
            else:
                if row and not self._at_home(key, row, record.partition):
                    detail = "this consent row is under another key or partition than its own"
                    row, fault = None, (Kind.ROW_MISPLACED, place_of(record), detail)
            self._database.execute(
                "INSERT OR REPLACE INTO consent_row VALUES (?, ?, ?, ?, ?, ?)",
                (record.partition, key, _encode(_held(row)), *fault),
            )
            self._projected.expect(record.partition, key, record.offset, row)

    def compare(self, partition: int, floor: int, *, whole: bool) -> Iterator[Discrepancy]:
        """Each row must agree with its events up to the log's `floor`, or up to some later one."""
        for kind, place, detail in self._database.execute(_FAULTS, [partition]):
            yield Discrepancy(Kind(kind), place, detail)
        now = time.time()
        rows = self._database.execute(_BY_KEY, {"partition": partition})
        for key, group in groupby(rows, itemgetter(0)):
            history, held, differences = ConsentHistory(whole=whole), {}, []
            for _, offset, value in group:
                if offset < 0:
                    held = dict(_decode_held(value))
                    continue
                if offset >= floor:
                    differences.append(history.difference(held, now))
                history.add(_decode_event(value))
            differences.append(last := history.difference(held, now))
            if last and all(differences):
                yield Discrepancy(Kind.CONSENT_DIFFERS, key, last)

    def spans(self, *, whole: bool) -> Iterator[tuple[str, Span]]:
        rows = self._database.execute(
            "SELECT partition, key, value FROM consent_event ORDER BY partition, key, position"
        )
        for (_, key), group in groupby(rows, itemgetter(0, 1)):
            history = ConsentHistory(whole=whole)
            for _, _, value in group:
                history.add(_decode_event(value))
            yield from ((key, span) for span in history.spans())

    def _at_home(self, key: str, row: ConsentRow, partition: int) -> bool:
        if isinstance(row, OwnerRow):
            return row.partition == partition and key == owner_key(partition)
        if isinstance(row, PauseRow) and key != _pause_key(row.switch):
            return False
        return home_partition(key, self._partitions) == partition


def _pause_key(switch: Switch) -> str:
    return key_of(SetSwitch("", "", NEVER, switch, paused=True))


def _key(event: ConsentEvent) -> str:
    return _pause_key(event.switch) if isinstance(event, Paused | Resumed) else event.recipient


def _held(row: ConsentRow | None) -> list[tuple[Subject, float]]:
    if isinstance(row, PauseRow):
        return [(row.switch, inf)]
    entries = row.suppressions if isinstance(row, RecipientRow) else ()
    return [
        (Ban(entry.reason, entry.scope, entry.category), seconds(entry.expires_at))
        for entry in entries
        if not entry.lifted
    ]
