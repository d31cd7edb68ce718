"""The real agents' tables and errands, with a clock in place of Kafka."""

from datetime import timedelta

from agents.core.lifecycle import Lifecycle
from agents.handlers import digests
from agents.handlers.acceptance import Acceptance
from agents.tables import AUXILIARY, NOTIFICATIONS, OUTBOX
from schemas.auxiliary import OpenDigest, PendingCommand
from schemas.commands import AcceptRequest
from tests.delivery.story import NOON

_CATCH_UP = timedelta(minutes=5)


class Rows(dict):
    def put(self, key, row):
        if row is None:
            self.pop(key, None)
        else:
            self[key] = row


class Notes(Rows):
    def __init__(self, on_errand, on_open):
        self._on_errand, self._on_open = on_errand, on_open

    def put(self, key, row):
        if isinstance(row, PendingCommand):
            self._on_errand(row.command)
            return
        if isinstance(row, OpenDigest) and key not in self:
            self._on_open(key, row.closes_at)
        super().put(key, row)


class Partition(Lifecycle, Acceptance):
    """One stands for them all: what passes between them is repeated, delayed and reordered."""

    def __init__(self, clock, judge, context, commit):
        self._clock, self._judge, self._context, self._commit = clock, judge, context, commit
        self._tables = {NOTIFICATIONS.name: Rows(), OUTBOX.name: Rows()}
        self._tables[AUXILIARY.name] = Notes(self.send, self._opened)
        self._digests = digests.Digests(None, self)
        self._lifecycle = self

    def __getitem__(self, table):
        return self._tables[table.name]

    def send(self, command):
        clock = self._clock
        for _ in range(1 + clock.fault("repeated_errand", 0.3)):
            late = clock.fault("late_errand", 0.2)
            arrival = clock.now + (clock.span(10, 900) if late else clock.span(0.001, 1))
            if clock.fault("errands_read_together", 0.3):  # A batch is decided at one instant.
                arrival += (NOON - arrival) % _CATCH_UP
            clock.at(arrival, self._arrive, command)

    def quarantine(self, partition, state, context, error):
        raise error

    def _arrive(self, command):
        if isinstance(command, AcceptRequest):
            self.accept(self, command, self._context())
        else:
            self._digests.apply(self, command, self._context())

    def _opened(self, key, closes_at):
        self._clock.at(closes_at, self._window_ends, key)

    def _window_ends(self, key):
        digest = self[AUXILIARY].get(key)
        if digest and digest.closes_at <= self._clock.now:
            digests._close(self, key, digest, self._context())

    def stage(self, partition, before, decision):
        self._commit(decision)

    def _refuse_member(self, partition, list_id, command, context, error):
        self._clock.seen[error.code] += 1
        self._judge.rejected(command.request.origin)

    def _publish_rejection(self, partition, command, context):
        assert command.code == "idempotency_conflict", command.message
