"""The four tables, and the queues that their rows stand in."""

from datetime import datetime
from typing import Any

from delivery.consent import next_pruning
from delivery.schedule import next_steps
from delivery.state import Notification
from schemas import auxiliary
from schemas.auxiliary import AuxiliaryRow
from schemas.consent import ConsentRow
from schemas.content import Content
from streams.table import Table
from streams.topics import TableName, Topics

EXPIRY = "expiry"
MATCHING = "matching"
ERRANDS = "errands"
PARKED = "parked"
SCHEMA_LINE = "schema/"
DIGEST_WINDOWS = "digest_windows"
LISTS = "lists"


def _consent_queues(row: ConsentRow) -> list[tuple[str, datetime]]:
    due = next_pruning(row)
    return [(EXPIRY, due)] if due else []


def _note_queues(note: AuxiliaryRow) -> list[tuple[str, datetime]]:
    match note:
        case auxiliary.UnmatchedReceipt():
            return [(MATCHING, note.retry_at)]
        case auxiliary.PendingCommand():
            return [(ERRANDS, note.since)]
        case auxiliary.ParkedRecord():
            return [(f"{SCHEMA_LINE}{note.schema_id}" if note.schema_id else PARKED, note.retry_at)]
        case auxiliary.OpenDigest():
            return [(DIGEST_WINDOWS, note.closes_at)]
        case auxiliary.ClosedDigest():
            return []
        case auxiliary.SealedList():
            return [(EXPIRY, note.until) if note.until else (LISTS, note.seal.at)]
        case _:
            return [(EXPIRY, note.until)]


NOTIFICATIONS = Table[Notification](TableName.NOTIFICATIONS, Notification, next_steps)
OUTBOX = Table[Content](TableName.OUTBOX, Content)
CONSENT = Table[ConsentRow](TableName.CONSENT, ConsentRow, _consent_queues)
AUXILIARY = Table[AuxiliaryRow](TableName.AUXILIARY, AuxiliaryRow, _note_queues)


def by_changelog(topics: Topics) -> dict[str, Table[Any]]:
    tables: list[Table[Any]] = [NOTIFICATIONS, OUTBOX, CONSENT, AUXILIARY]
    return {topics.changelog(table.name): table for table in tables}
