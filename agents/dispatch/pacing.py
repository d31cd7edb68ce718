"""When intents commit: at once or, in a flood, a little later and many together.

A transaction costs a worker as much as several sends.
"""

import asyncio
from weakref import WeakKeyDictionary

from streams.clock import Clock
from streams.partition import Partition
from streams.positions import CommitFuture

_FLOOD = 32  # Intents in one round.
_FLOOD_LASTS = 0.1
_IDLE_AFTER = 0.003


class Pacing:
    """Asks for a commit after each of the dispatcher's rounds, except during a flood."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._uncommitted: dict[Partition, None] = {}
        self._holding_slots: WeakKeyDictionary[Partition, None] = WeakKeyDictionary()
        self._flood_until = 0.0
        self._hurried = False

    def committed(self, partition: Partition) -> CommitFuture:
        """For intents that were just staged. The partition's own linger bounds their wait."""
        self._uncommitted[partition] = None
        return partition.committed()

    def outcome_staged(self, partition: Partition) -> None:
        """For an outcome that keeps its slot until it has committed."""
        self._holding_slots[partition] = None

    def hurry(self) -> None:
        """Something in this round must not wait."""
        self._hurried = True

    def out_of_slots(self) -> None:
        """Intents and outcomes that have not committed may be holding them."""
        self._uncommitted.update(self._holding_slots)
        self._holding_slots.clear()
        self._hurried = True

    def round_ended(self, intents: int) -> None:
        now = self._clock.monotonic()
        if intents >= _FLOOD:
            self._flood_until = now + _FLOOD_LASTS
        if self._hurried or now > self._flood_until:
            self._commit()

    async def out_of_work(self, more: asyncio.Event) -> None:
        if self._uncommitted:
            await asyncio.sleep(_IDLE_AFTER)
            if not more.is_set():
                self._commit()

    def _commit(self) -> None:
        self._hurried = False
        for partition in self._uncommitted:
            partition.committed(at_once=True)
        self._uncommitted.clear()
