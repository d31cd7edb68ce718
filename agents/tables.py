"""The four tables, and the queues that their rows stand in."""

from datetime import datetime
from typing import Any

from delivery.consent import next_pruning
from delivery.schedule import next_steps
from delivery.state import Notification
from schemas import auxiliary
from schemas.auxiliary import Note
from schemas.consent import ConsentRow
from schemas.content import Content
from streams.table import Table
from streams.topics import Topics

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


def _note_queues(note: Note) -> list[tuple[str, datetime]]:
    match note:
        case auxiliary.UnmatchedReceipt():
            return [(MATCHING, note.retry_at)]
        case auxiliary.Errand():
            return [(ERRANDS, note.since)]
        case auxiliary.Parked():
            return [(f"{SCHEMA_LINE}{note.schema_id}" if note.schema_id else PARKED, note.retry_at)]
        case auxiliary.OpenDigest():
            return [(DIGEST_WINDOWS, note.closes_at)]
        case auxiliary.ClosedDigest():
            return []
        case auxiliary.SealedList():
            return [(EXPIRY, note.until) if note.until else (LISTS, note.seal.at)]
        case _:
            return [(EXPIRY, note.until)]


NOTIFICATIONS = Table[Notification]("notifications", Notification, next_steps)
OUTBOX = Table[Content]("outbox", Content)
CONSENT = Table[ConsentRow]("consent", ConsentRow, _consent_queues)
NOTES = Table[Note]("notes", Note, _note_queues)


def by_changelog(topics: Topics) -> dict[str, Table[Any]]:
    tables: list[Table[Any]] = [NOTIFICATIONS, OUTBOX, CONSENT, NOTES]
    return {topics.changelog(table.name): table for table in tables}
