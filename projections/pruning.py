"""Removing history that is older than `retention.history`, a little at a time."""

import time
from datetime import UTC, datetime, timedelta

from projections.database import PRUNING_QUERIES, Connection

_EVERY = timedelta(hours=1)
_BATCH = 1000
_TIME_SLICE_SECONDS = 0.2
_LISTS = ("prune_list_refusals", "prune_lists")
_STEPS = ("prune_deliveries", "prune_audit", "prune_receipts", "prune_rejections", *_LISTS)


class Pruner:
    """Deletes old history in short time slices between the projector's batches."""

    def __init__(self, history: timedelta, batch: int = _BATCH) -> None:
        self._history, self._batch = history, batch
        self._steps: list[str] = []
        self._due_at = 0.0

    async def prune_some(self, connection: Connection) -> None:
        started = time.monotonic()
        if not self._steps and started >= self._due_at:
            self._steps = list(_STEPS)
            self._due_at = started + min(_EVERY, self._history).total_seconds()
        terms = {"cutoff": datetime.now(UTC) - self._history, "batch": self._batch}
        while self._steps and time.monotonic() < started + _TIME_SLICE_SECONDS:
            async with connection.transaction():
                # A rebuild holds this while it compares the tables.
                await connection.execute("LOCK projector_offset IN EXCLUSIVE MODE")
                cursor = await connection.execute(PRUNING_QUERIES[self._steps[0]], terms)
            if cursor.rowcount < self._batch:
                del self._steps[0]


async def prune_at_once(connection: Connection, cutoff: datetime) -> None:
    """For a rebuild, which scans every table anyway."""
    for step in ("prune_unindexed", *_LISTS):
        await connection.execute(PRUNING_QUERIES[step], {"cutoff": cutoff, "batch": None})
