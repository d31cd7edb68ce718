"""When intents commit: at once or, in a flood, a little later and many together.

A transaction costs a worker as much as several sends.
"""

import asyncio
import time

from streams.partition import CommitFuture, Partition

_FLOOD = 32  # Intents in one round.
_FLOOD_LASTS = 0.1
_LULL = 0.003


class Pacing:
    def __init__(self) -> None:
        self._put_off: set[Partition] = set()
        self._flood_until = 0.0
        self._hurried = False

    def committed(self, partition: Partition) -> CommitFuture:
        """For intents that were just staged. The partition's own linger bounds their wait."""
        self._put_off.add(partition)
        return partition.committed()

    def hurry(self) -> None:
        """Something in this round must not wait."""
        self._hurried = True

    def round_ended(self, intents: int) -> None:
        now = time.monotonic()
        if intents >= _FLOOD:
            self._flood_until = now + _FLOOD_LASTS
        if self._hurried or now > self._flood_until:
            self._commit()

    async def out_of_work(self, more: asyncio.Event) -> None:
        if self._put_off:
            await asyncio.sleep(_LULL)
            if not more.is_set():
                self._commit()

    def _commit(self) -> None:
        self._hurried = False
        while self._put_off:
            self._put_off.pop().committed(at_once=True)
