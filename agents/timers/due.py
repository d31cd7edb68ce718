"""Firing notifications' timers: retries, scheduled sends, deadlines, expiry and clean-up."""

import asyncio
from collections.abc import Callable, Mapping
from weakref import WeakKeyDictionary

from agents.core.context import NewContext
from agents.core.lifecycle import Lifecycle
from agents.tables import NOTIFICATIONS
from delivery import decide
from delivery.decision import Context
from delivery.schedule import TIMERS, WAITS
from delivery.state import Notification
from streams.clock import Clock
from streams.partition import Partition
from streams.table import stamp_reached

# After an outage, outcomes that other workers were holding must arrive before we declare doubt.
RECOVERY_GRACE = 5.0
BATCH_SIZE = 32


async def while_any_is_due(
    partitions: Mapping[int, Partition], fire_batch: Callable[[Partition], bool]
) -> None:
    """`fire_batch` says whether more may be due. Other work runs between the batches."""
    more = True
    while more:
        more = False
        for partition in list(partitions.values()):
            if partition.ready and not partition.full and fire_batch(partition):
                more = True
                await asyncio.sleep(0)


class DueNotifications:
    """Asks the rules what to do with each notification whose time has come."""

    def __init__(
        self,
        partitions: Mapping[int, Partition],
        lifecycle: Lifecycle,
        clock: Clock,
        new_context: NewContext,
    ) -> None:
        self._partitions, self._lifecycle = partitions, lifecycle
        self._clock, self._new_context = clock, new_context
        self._postponed: WeakKeyDictionary[Partition, list[str]] = WeakKeyDictionary()

    async def tick(self) -> None:
        await while_any_is_due(self._partitions, self._fire_batch)

    def _fire_batch(self, partition: Partition) -> bool:
        rows, until = partition[NOTIFICATIONS], stamp_reached(self._clock.time())
        in_grace = self._clock.monotonic() - partition.opened_at <= RECOVERY_GRACE
        queues = (WAITS,) if in_grace else TIMERS
        due = [key for queue in queues for key in rows.take(queue, BATCH_SIZE, until)]
        if not in_grace and (postponed := self._postponed.get(partition)):
            due += postponed[:BATCH_SIZE]
            del postponed[:BATCH_SIZE]
        if not due:
            return False
        context = self._new_context()
        for key in due:
            state = rows.get(key)
            if in_grace and state and _depends_on_a_cap(state, context):
                self._postponed.setdefault(partition, []).append(key)
            else:
                self._lifecycle.step(partition, state, context, decide.fire_timer)
        return len(due) >= BATCH_SIZE


def _depends_on_a_cap(state: Notification, context: Context) -> bool:
    """A new owner learns that a cap is spent only when it first tries to send."""
    queued = state.ready_at is not None and state.fall_back_at is not None
    return queued and context.policy.tenant(state.tenant).daily_cap is not None
