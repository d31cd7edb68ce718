"""The auxiliary rows: each can be read, is where it belongs, and has what it waits for.

Work passes from a row to a command to another partition's row, and partitions are read one after
another. So a need is met by a row as it was first read, by any row written since, or by a command
that was then unapplied. A need whose own row or notification has moved on since is dropped.
"""

import sqlite3
from collections.abc import Iterable, Iterator
from hashlib import blake2b

from agents import stores
from agents.core.parking import parked_name
from agents.handlers.lists import chunk_name
from agents.tables import AUXILIARY
from delivery.identity import home_partition
from delivery.state import Notification
from notify.verify.groups import Groups
from notify.verify.inputs import Inputs
from notify.verify.report import Discrepancy, Kind, Report, place_of
from schemas import auxiliary
from schemas.auxiliary import AuxiliaryRow
from schemas.commands import AcceptRequest, ClaimItem, GiveItem, JoinDigest, ReportDigest
from schemas.events import Accepted, DigestJoined, DigestLeft, Finished
from schemas.parked_record import ParkedRecord
from schemas.vocabulary import Origin, Wait
from streams.client.connection import KafkaRecord
from streams.table import is_row

# `source` is a hash of a row's partition and key, or a notification's id. A fault is a need that
# has no name, and so is never met.
SCHEMA = """
CREATE TABLE need (source, name, kind, subject, detail);
CREATE INDEX need_by_source ON need (source);
CREATE TABLE supply (name, source, PRIMARY KEY (name, source)) WITHOUT ROWID;
CREATE INDEX supply_by_source ON supply (source);
CREATE TABLE parked (source PRIMARY KEY, topic, partition, position, epoch) WITHOUT ROWID;
"""
_UNMET = """SELECT kind, subject, detail FROM need n
            WHERE NOT EXISTS (SELECT 1 FROM supply WHERE name = n.name)"""
_STORES = [store for store in vars(stores).values() if isinstance(store, stores.Store)]
_PREFIXES = {
    store.row_type: tuple(each.prefix for each in _STORES if each.row_type is store.row_type)
    for store in _STORES
}
_MOVES_AN_ITEM_ON = (DigestJoined, DigestLeft, Finished)
_NAMES_ITEMS = frozenset({Accepted, AcceptRequest, JoinDigest, ClaimItem, GiveItem, ReportDigest})
_Need = tuple[str | None, Kind, str]  # The name of what would meet it, a kind and a detail.


class Auxiliary:
    """Checks the auxiliary table. It keeps only ids and hashes of each row."""

    def __init__(
        self, database: sqlite3.Connection, partitions: int, inputs: Inputs, groups: Groups
    ) -> None:
        self._database, self._partitions = database, partitions
        self._inputs, self._groups = inputs, groups
        self._items_wait = False

    def note_rows(self, records: list[KafkaRecord]) -> None:
        """From a partition's first reading: each replaces its key's earlier row."""
        latest = {_source(record): record for record in records if is_row(record.key)}
        for table in ("need", "supply", "parked"):
            self._forget(table, latest)
        for source, record in latest.items():
            if record.value is None:
                continue
            key = (record.key or b"").decode(errors="replace")
            try:
                row = AUXILIARY.decode(record.value)
            except ValueError:
                fault = (None, Kind.UNREADABLE, "it is not an auxiliary row")
                self._need(source, place_of(record), [fault])
                continue
            if needs := list(self._needs(key, row, record.partition)):
                self._need(source, place_of(record), needs)
            self._supply(source, _supplied_by_row(key, row, record.partition))
            if isinstance(row, auxiliary.StoredList):
                self._groups.note_list(row)
            elif isinstance(row, ParkedRecord):
                parked = (source, row.topic, row.partition, row.offset, row.epoch)
                self._database.execute("INSERT INTO parked VALUES (?, ?, ?, ?, ?)", parked)

    def account_for_parked(self) -> None:
        """Call it after the first reading. A parked request is on its way."""
        rows = self._database.execute("SELECT topic, partition, position, epoch FROM parked")
        while page := rows.fetchmany(2000):
            self._inputs.note(Origin(*row) for row in page)

    def note_later_rows(self, records: list[KafkaRecord]) -> None:
        records = [record for record in records if is_row(record.key)]
        self._forget("need", map(_source, records))
        for record in records:
            try:
                row = AUXILIARY.decode(record.value or b"")
            except ValueError:
                continue
            key = (record.key or b"").decode(errors="replace")
            self._supply("", _supplied_by_row(key, row, record.partition))
            if isinstance(row, ParkedRecord):
                self._inputs.note([row.origin])

    def note_state(self, state: Notification) -> None:
        if state.finished_at:
            return
        if state.items:
            self._supply("", state.items)
        if state.waiting_for is Wait.DIGEST:
            self._items_wait = True
            detail = "it awaits a digest, and no digest or command has it"
            self._need(state.id, state.id, [(state.id, Kind.DIGEST_STRANDED, detail)])

    def note_events(self, events: Iterable[object]) -> None:
        if self._items_wait:
            moved = (e.notification_id for e in events if isinstance(e, _MOVES_AN_ITEM_ON))
            self._forget("need", moved)

    def note_later(self, values: Iterable[object]) -> None:
        """Commands that were unapplied at the first reading, and events since."""
        self._supply("", (n for v in values if type(v) in _NAMES_ITEMS for n in _supplied_by(v)))

    @property
    def consistent(self) -> bool:
        return self._database.execute(_UNMET).fetchone() is None

    def conclude(self, report: Report) -> None:
        for kind, subject, detail in self._database.execute(_UNMET):
            report.add(Discrepancy(Kind(kind), subject, detail))

    def _needs(self, key: str, row: AuxiliaryRow, partition: int) -> Iterator[_Need]:
        name = _home_name(key, row)
        home = partition if name is None else home_partition(name, self._partitions)
        if not _has_its_key(key, row):
            yield None, Kind.ROW_MISPLACED, f"its key is not that of its {_tag(row)} row"
        elif home != partition:
            yield None, Kind.ROW_MISPLACED, f"this {_tag(row)} row belongs on partition {home}"
        elif isinstance(row, auxiliary.StoredList) and not row.until:
            for index in range(row.next_chunk, row.seal.chunks):
                chunk = stores.LIST_CHUNKS.key(chunk_name(row.seal.list_id, index))
                detail = f"list {row.seal.list_id} is unfinished, and lacks chunk {index}"
                yield f"{partition}/{chunk}", Kind.CHUNK_MISSING, detail
        elif isinstance(row, auxiliary.ClosedDigest):
            for item in row.awaited:
                detail = f"this closed digest awaits {item}, and no claim or reply is on its way"
                yield f"{key}/{item}", Kind.DIGEST_STRANDED, detail

    def _need(self, source: bytes | str, subject: str, needs: list[_Need]) -> None:
        rows = [(source, name, kind.value, subject, detail) for name, kind, detail in needs]
        self._database.executemany("INSERT INTO need VALUES (?, ?, ?, ?, ?)", rows)

    def _supply(self, source: bytes | str, names: Iterable[str]) -> None:
        if rows := [(name, source) for name in names]:
            self._database.executemany("INSERT OR IGNORE INTO supply VALUES (?, ?)", rows)

    def _forget(self, table: str, sources: Iterable[bytes | str]) -> None:
        self._database.executemany(f"DELETE FROM {table} WHERE source = ?", zip(sources))


def _source(record: KafkaRecord) -> bytes:
    return blake2b(b"%d/%b" % (record.partition, record.key or b""), digest_size=16).digest()


def _tag(row: AuxiliaryRow) -> str:
    return str(row.__struct_config__.tag)


def _has_its_key(key: str, row: AuxiliaryRow) -> bool:
    if isinstance(row, auxiliary.OpenDigest):
        return key == stores.OPEN_DIGESTS.key(row.terms.key)
    if isinstance(row, ParkedRecord):
        return key == stores.PARKED_RECORDS.key(parked_name(row.origin))
    return key.startswith(_PREFIXES[type(row)])


def _home_name(key: str, row: AuxiliaryRow) -> str | None:
    """What places a row. None for one that stays wherever it was made."""
    match row:
        case auxiliary.OpenDigest():
            return row.terms.key
        case auxiliary.ClosedDigest():
            terms = (part.request.digest for part in row.parts.values())
            return next((each.key for each in terms if each), None)
        case auxiliary.ListChunk():
            return stores.SEALED_LISTS.name(row.key)
        case auxiliary.StoredList():
            return stores.SEALED_LISTS.name(key)
        case auxiliary.EarlyCancel():
            return stores.EARLY_CANCELS.name(key)
    return None


def _supplied_by_row(key: str, row: AuxiliaryRow, partition: int) -> Iterable[str]:
    match row:
        case auxiliary.OpenDigest():
            return row.items
        case auxiliary.ClosedDigest():
            return (*row.awaited, *row.parts)
        case auxiliary.PendingCommand():
            return _supplied_by(row.command)
        case auxiliary.ListChunk():
            return (f"{partition}/{key}",)
    return ()


def _supplied_by(value: object) -> Iterable[str]:
    """The items that a command or an event carries, and the claims on them."""
    match value:
        case Accepted() | AcceptRequest():
            return value.items
        case JoinDigest():
            return (value.item,)
        case ClaimItem():
            return value.notification_id, f"{value.digest}/{value.notification_id}"
        case GiveItem():
            return value.item, f"{value.digest}/{value.item}"
        case ReportDigest():
            return (value.notification_id,)
    return ()
