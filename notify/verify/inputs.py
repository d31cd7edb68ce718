"""Every input record that a worker has read has one verdict, or is on its way to one."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from enum import IntEnum
from typing import Any
from zlib import crc32

from delivery.lists import ORIGIN_PREFIX
from notify.verify.clocks import CLOCK_ALLOWANCE
from notify.verify.positions import StoredPositions
from notify.verify.report import Discrepancy, Kind, Report
from schemas.answers import Rejection
from schemas.commands import AcceptRequest, Reconsider, Reject
from schemas.config import Config
from schemas.errors import NotifyError
from schemas.events import Accepted, ConflictRejected, DuplicateIgnored
from schemas.log import InputRepeated, InputReplaced, ListMemberRefused
from schemas.vocabulary import Origin
from streams.admin import topic_identities
from streams.client.reader import Place, Reader
from streams.client.topic_ids import TopicIdentity
from streams.topics import Topics


class Account(IntEnum):
    ON_ITS_WAY = 0
    ACCEPTED = 1
    REJECTED = 2
    KNOWN = 3  # Its key was taken, or it had its verdict in a topic that has been replaced.


# A published rejection does not say which epoch its record was in. Only its time can tell.
_NO_EPOCH = -1
SCHEMA = """
CREATE TABLE input (topic, partition, position, epoch, timestamp);
CREATE TABLE account (topic, partition, position, epoch, kind, at, key,
                      PRIMARY KEY (topic, partition, position, epoch, kind, at)) WITHOUT ROWID;
CREATE TABLE replaced (topic, owner, epoch, at, PRIMARY KEY (topic, owner, epoch)) WITHOUT ROWID;
"""
_REPLACED = "SELECT 1 FROM replaced WHERE (topic, owner) = (i.topic, i.partition % :partitions)"
_ACCOUNTS = f"""
SELECT 1 FROM account a WHERE (topic, partition, position) = (i.topic, i.partition, i.position)
AND (epoch = i.epoch OR epoch = {_NO_EPOCH}
     AND NOT EXISTS ({_REPLACED} AND epoch = i.epoch AND at > a.at + {CLOCK_ALLOWANCE}))"""
_UNACCOUNTED = f"SELECT * FROM input i WHERE NOT EXISTS ({_ACCOUNTS})"
_UNSETTLED = f"SELECT count(*) FROM input i WHERE NOT EXISTS ({_ACCOUNTS} AND kind)"
# Where a topic has been replaced, a rejection must also have the acceptance's key and fall in its
# epoch: another record may have had the same offset.
_TWO_VERDICTS = f"""
SELECT DISTINCT i.topic, i.partition, i.position, i.epoch
FROM account r CROSS JOIN account i USING (topic, partition, position)
WHERE r.kind = {Account.REJECTED} AND i.kind = {Account.ACCEPTED}
AND (i.epoch = 0 AND NOT EXISTS ({_REPLACED})
     OR i.key = r.key
     AND (i.epoch = 0
          OR EXISTS ({_REPLACED} AND epoch = i.epoch AND at < r.at - {CLOCK_ALLOWANCE}))
     AND NOT EXISTS ({_REPLACED} AND epoch > i.epoch AND at < r.at + {CLOCK_ALLOWANCE}))"""
FETCH_WAIT_MS = 10


class Inputs:
    """Checks that every request that a worker has read is accounted for, and only once."""

    def __init__(
        self,
        config: Config,
        database: sqlite3.Connection,
        report: Report,
        positions: StoredPositions,
    ) -> None:
        self._config, self._database, self._report = config, database, report
        self._positions, self._terms = positions, {"partitions": config.kafka.partitions}

    def note(self, values: Iterable[object]) -> None:
        """Events, commands and rejections, and the origins of parked records."""
        accounts = []
        for value in values:
            if account := _account(value):
                accounts.append(account)
            elif type(value) is InputReplaced:
                row = (value.topic, value.partition, value.epoch, value.at.timestamp())
                self._database.execute("INSERT OR IGNORE INTO replaced VALUES (?, ?, ?, ?)", row)
        self._database.executemany(
            "INSERT OR IGNORE INTO account VALUES (?, ?, ?, ?, ?, ?, ?)", accounts
        )

    async def read(self, on_records: Callable[[int], None]) -> None:
        """Call it once every position is noted."""
        identities = await topic_identities(self._config, Topics(self._config).request_topics)
        for topic, identity in identities.items():
            await self._read_topic(topic, identity, on_records)

    async def _read_topic(
        self, topic: str, identity: TopicIdentity, on_records: Callable[[int], None]
    ) -> None:
        starts = dict.fromkeys((topic, number) for number in range(identity.partitions))
        async with Reader(self._config.kafka, starts, wait_ms=FETCH_WAIT_MS) as reader:
            ends = await reader.ends()
            positions = self._positions.valid({topic: identity}, ends)
            for place, beginning in (await reader.beginnings()).items():
                if place in positions:
                    self._note_removed(place, positions[place], beginning)
            async for records in reader.until(ends):
                place = (topic, records[0].partition)
                position, epoch = positions.get(place, 0), self._positions.epoch(place)
                read = [
                    (*place, r.offset, epoch, r.timestamp) for r in records if r.offset < position
                ]
                self._database.executemany("INSERT INTO input VALUES (?, ?, ?, ?, ?)", read)
                self._report.checked["inputs"] += len(read)
                self._report.waiting["inputs_unread"] += len(records) - len(read)
                on_records(len(records))
            after = (await reader.identities()).get(topic)
        if after is None or after.id != identity.id:
            raise NotifyError(
                f"{topic} was replaced while it was being read.", "Run the command again."
            )

    @property
    def consistent(self) -> bool:
        return not any(self._rows(_UNACCOUNTED)) and not any(self._rows(_TWO_VERDICTS))

    def conclude(self, horizon: datetime | None) -> None:
        """Retention may have removed the record that accounts for an input before `horizon`."""
        (unsettled,) = next(self._rows(_UNSETTLED))
        for *origin, timestamp in self._rows(_UNACCOUNTED):
            unsettled -= 1
            if horizon and timestamp <= horizon.timestamp() * 1000:
                self._report.uncheckable["inputs_whose_account_is_gone"] += 1
            else:
                detail = "it was read, and is not accepted, a duplicate or rejected"
                self._report.add(Discrepancy(Kind.INPUT_UNACCOUNTED, str(Origin(*origin)), detail))
        self._report.waiting["inputs_forwarded"] += unsettled
        for row in self._rows(_TWO_VERDICTS):
            detail = "it was both accepted and rejected"
            self._report.add(Discrepancy(Kind.TWO_VERDICTS, str(Origin(*row)), detail))

    def _rows(self, query: str) -> Iterator[tuple[Any, ...]]:
        return self._database.execute(query, self._terms)

    def _note_removed(self, place: Place, position: int, beginning: int) -> None:
        if not position and self._positions.epoch(place):
            return  # In a topic that has replaced another, those offsets were never ours.
        self._report.uncheckable["input_offsets"] += beginning
        # One offset past the last record read may be its producer's commit marker.
        if beginning > position + bool(position):
            detail = f"retention removed offsets {position} to {beginning - 1}, still unread"
            self._report.add(Discrepancy(Kind.INPUT_LOST, str(Origin(*place, position)), detail))


def _account(value: object) -> tuple[object, ...] | None:
    """The row for the input record, or list member, that a value accounts for."""
    if type(value) is Accepted:
        return _row(value.request.origin, Account.ACCEPTED, key=value.request.idempotency_key)
    if type(value) not in _OTHER_ACCOUNTS:
        return None
    match value:
        case DuplicateIgnored() | ConflictRejected() | InputRepeated():
            return _row(value.origin, Account.KNOWN)
        case Rejection():
            origin = Origin(value.topic, value.partition, value.offset, _NO_EPOCH)
            at = value.occurred_at.timestamp()
            return _row(origin, Account.REJECTED, at, value.idempotency_key)
        case ListMemberRefused():
            return _row(Origin(ORIGIN_PREFIX + value.list_id, 0, value.line), Account.REJECTED)
        case AcceptRequest():
            return _row(value.request.origin, Account.ON_ITS_WAY)
        case Reject() | Reconsider():
            return _row(value.origin, Account.ON_ITS_WAY)
    return _row(value, Account.ON_ITS_WAY) if isinstance(value, Origin) else None


# Most events account for nothing, and `match` is slow to find that out.
_OTHER_ACCOUNTS = frozenset(
    {DuplicateIgnored, ConflictRejected, InputRepeated, Rejection, ListMemberRefused}
    | {AcceptRequest, Reject, Reconsider, Origin}
)


def _row(
    origin: Origin, kind: Account, at: float = 0, key: str | None = None
) -> tuple[object, ...]:
    checksum = crc32(key.encode()) if key else None
    return origin.topic, origin.partition, origin.offset, origin.epoch, +kind, at, checksum
