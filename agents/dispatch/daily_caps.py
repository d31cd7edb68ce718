"""Daily caps. Each partition counts its own calls in its table; the store only adds them up."""

import time
from collections import Counter
from datetime import datetime, timedelta

from agents.core.environment import Environment
from agents.dispatch.provider_slots import cap_key
from agents.tables import AUXILIARY
from delivery.local_time import local_day, next_midnight
from rate_limits.limiter import Limiter
from rate_limits.token_store import Cap, StoreError
from schemas.auxiliary import DailyCount
from streams.partition import Partition

_KEEP_FOR = timedelta(days=2)


class Caps:
    def __init__(self, environment: Environment, limiter: Limiter) -> None:
        self._environment, self._limiter = environment, limiter
        self._unused: Counter[tuple[str, int]] = Counter()

    def share(self, partition: Partition, tenant: str, now: datetime) -> Cap | None:
        limit = self._environment.setup.policy.tenant(tenant).daily_cap
        if limit is None:
            return None
        key = self._key(tenant, now)
        unused = self._unused.pop((key, partition.number), 0)
        return Cap(key, partition.number, limit, _count(partition, key), unused)

    def spend(
        self, partition: Partition, cap: Cap, granted: int, spent: int, now: datetime
    ) -> None:
        self._unused[cap.key, cap.partition] += granted - spent
        if spent:
            count = _count(partition, cap.key) + spent
            partition[AUXILIARY].put(cap.key, DailyCount(now + _KEEP_FOR, count))

    def give_back(self, partition: Partition, cap: Cap, now: datetime) -> None:
        """A call that was throttled, or never started, does not count."""
        if partition.ready:
            self.spend(partition, cap, granted=0, spent=-1, now=now)

    def reached(self, tenant: str, now: datetime) -> None:
        zone = self._environment.setup.policy.tenant(tenant).timezone
        self._limiter.deny(cap_key(tenant), (next_midnight(zone, now) - now).total_seconds())

    def is_reached(self, tenant: str) -> bool:
        return self._limiter.denied_for(cap_key(tenant), time.monotonic()) > 0

    async def reseed(self) -> None:
        """Put our partitions' counts back in a store that has lost them."""
        environment, store = self._environment, self._limiter.store
        tenants = environment.setup.config.tenants
        capped = [name for name, tenant in tenants.items() if tenant.daily_cap is not None]
        try:
            if capped and not await store.seed(None, list(environment.partitions)):
                keys = [self._key(name, environment.context().now) for name in capped]
                counts = {
                    number: {key: count for key in keys if (count := _count(partition, key))}
                    for number, partition in environment.partitions.items()
                }
                await store.seed(counts, [])
        except StoreError as error:
            self._limiter.store_failed(error)

    def _key(self, tenant: str, now: datetime) -> str:
        zone = self._environment.setup.policy.tenant(tenant).timezone
        return f"{cap_key(tenant)}:{local_day(zone, now)}"


def _count(partition: Partition, key: str) -> int:
    note = partition[AUXILIARY].get(key)
    return note.count if isinstance(note, DailyCount) else 0
