"""The log as transitions, or as the state at a moment. It only reads."""

import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

import msgspec

from delivery.evolve import BrokenHistory, evolve
from delivery.identity import notification_id
from delivery.state import Notification
from schemas.events import Event
from schemas.log import LogEvent, decode_event
from schemas.vocabulary import Status

SCHEMA = "CREATE TABLE state (id PRIMARY KEY, value)"
_IN_MEMORY = 20_000
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Notification).decode


class LogRecord(NamedTuple):
    """A record of the log. Text from the console consumer may not give its position."""

    value: bytes
    partition: int | None = None
    offset: int | None = None


@dataclass(frozen=True, slots=True)
class Selection:
    """Which events to replay. Ranges include both of their ends."""

    notification_id: str | None = None
    key: str | None = None
    tenant: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    partition: int | None = None
    from_offset: int | None = None
    to_offset: int | None = None

    def follows(self, event: LogEvent, entry: LogRecord) -> bool:
        """Whether to fold it. What came before a range is needed for the states inside it."""
        subject = event.notification_id or getattr(event, "target", None)
        return (
            self.notification_id in (None, subject)
            and self.tenant in (None, event.tenant)
            and (self.key is None or subject == notification_id(event.tenant or "", self.key))
            and self.partition in (None, entry.partition)
            and (self.until is None or event.at <= self.until)
            and (self.to_offset is None or (entry.offset or 0) <= self.to_offset)
        )

    def shows(self, event: LogEvent, entry: LogRecord) -> bool:
        return (self.since is None or event.at >= self.since) and (
            self.from_offset is None or (entry.offset or 0) >= self.from_offset
        )


class Transition(NamedTuple):
    """One event, with the status before and after it."""

    entry: LogRecord
    event: LogEvent
    before: Status | None = None
    after: Status | None = None
    problem: str | None = None  # Why the event could not be applied.

    def as_json(self) -> dict[str, Any]:
        return {
            "partition": self.entry.partition,
            "offset": self.entry.offset,
            "before": self.before,
            "after": self.after,
            "problem": self.problem,
            "event": self.event,
        }


class Replay:
    """Folds log records into transitions. It spills states to SQLite to bound its memory."""

    def __init__(self, selection: Selection, database: sqlite3.Connection) -> None:
        self._selection, self._database = selection, database
        self._recent: dict[str, Notification] = {}
        self.read = self.followed = self.skipped = self.unapplied = 0

    def apply(self, entry: LogRecord) -> Transition | None:
        """The transition, if it is among those selected."""
        try:
            event = decode_event(entry.value)
        except ValueError:
            self.skipped += 1
            return None
        self.read += 1
        if not self._selection.follows(event, entry):
            return None
        self.followed += 1
        step = self._step(entry, event) if isinstance(event, Event) else Transition(entry, event)
        if not self._selection.shows(event, entry):
            return None
        self.unapplied += step.problem is not None
        return step

    def states(self) -> Iterator[Notification]:
        """Each notification's latest generation, as far as the log has been applied."""
        self._spill()
        for (value,) in self._database.execute("SELECT value FROM state ORDER BY rowid"):
            yield _decode(value)

    def _step(self, entry: LogRecord, event: LogEvent) -> Transition:
        assert isinstance(event, Event)
        before = None if event.seq == 1 else self._state(event.notification_id)
        status = before.status if before else None
        try:
            after = evolve(before, event)
        except BrokenHistory as error:
            problem = str(error) if before else "its earlier events are not here"
            return Transition(entry, event, status, None, problem)
        self._recent[after.id] = after
        if len(self._recent) > _IN_MEMORY:
            self._spill()
        return Transition(entry, event, status, after.status)

    def _state(self, key: str) -> Notification | None:
        if state := self._recent.get(key):
            return state
        row = self._database.execute("SELECT value FROM state WHERE id = ?", [key]).fetchone()
        return _decode(row[0]) if row else None

    def _spill(self) -> None:
        self._database.executemany(
            "INSERT INTO state VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET value = excluded.value",
            ((key, _encode(state)) for key, state in self._recent.items()),
        )
        self._recent.clear()
