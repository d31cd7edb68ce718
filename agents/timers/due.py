"""Firing what has come due, from the tables' ordered queues."""

import asyncio
import time
from datetime import timedelta
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from agents.core.environment import Environment
from agents.core.lifecycle import Lifecycle
from agents.tables import AUXILIARY, CONSENT, EXPIRY, NOTIFICATIONS
from delivery import consent, decide
from delivery.decision import Context
from delivery.schedule import TIMERS, WAITS
from delivery.state import Notification
from schemas.auxiliary import ListChunk, SealedList
from streams.partition import Partition
from streams.table import stamp_reached

# After an outage, answers that other workers were holding must arrive before we declare doubt.
_GRACE = 5.0
_TURN = 32
_DAY = timedelta(days=1)


class Timers:
    def __init__(self, environment: Environment, lifecycle: Lifecycle) -> None:
        self._environment, self._lifecycle = environment, lifecycle
        self._put_off: WeakKeyDictionary[Partition, list[str]] = WeakKeyDictionary()

    async def tick(self) -> None:
        """Go on while anything is due, in turns short enough to delay nothing else."""
        more = True
        while more:
            more = False
            for partition in list(self._environment.partitions.values()):
                if partition.ready and not partition.full and self._fire(partition):
                    more = True
                    await asyncio.sleep(0)

    def _fire(self, partition: Partition) -> bool:
        """Whether there may be more."""
        now, rows = time.time(), partition[NOTIFICATIONS]
        settled = time.monotonic() - partition.opened_at > _GRACE
        queues = TIMERS if settled else (WAITS,)
        until = stamp_reached(now)
        due = [key for queue in queues for key in rows.take(queue, _TURN, until)]
        if settled and (put_off := self._put_off.get(partition)):
            due += put_off[:_TURN]
            del put_off[:_TURN]
        notes = partition[AUXILIARY].take(EXPIRY, _TURN, until)
        consents = partition[CONSENT].take(EXPIRY, _TURN, until)
        if not (due or notes or consents):
            return False
        context = self._environment.context()
        for key in due:
            state = rows.get(key)
            if not settled and state and _depends_on_a_cap(state, context):
                self._put_off.setdefault(partition, []).append(key)
            else:
                self._lifecycle.step(partition, state, context, decide.fire_timer)
        self._expire(partition, notes, consents, context)
        return max(len(due), len(notes), len(consents)) >= _TURN

    def _expire(
        self, partition: Partition, notes: list[str], consents: list[str], context: Context
    ) -> None:
        for key in notes:
            note = partition[AUXILIARY].get(key)
            until = getattr(note, "until", None)
            if until and until <= context.now:
                # A sealed list keeps its chunks, however long its workers were away.
                sealed = isinstance(note, ListChunk) and partition[AUXILIARY].get(note.key)
                keep = isinstance(sealed, SealedList) and not sealed.until
                partition[AUXILIARY].put(
                    key, replace(note, until=context.now + _DAY) if note and keep else None
                )
        for key in consents:
            partition[CONSENT].put(key, consent.prune(partition[CONSENT].get(key), context.now))


def _depends_on_a_cap(state: Notification, context: Context) -> bool:
    """A new owner learns that a cap is spent only when it first tries to send."""
    in_line = state.ready_at is not None and state.fall_back_at is not None
    return in_line and context.policy.tenant(state.tenant).daily_cap is not None
