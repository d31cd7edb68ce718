"""Taking tokens in batches, and remembering denials so that waiting needs no polling."""

import time

import structlog

from delivery.limits import TokenBucket
from rate_limits.token_store import (
    BY_UNSEEDED_CAPS,
    Ask,
    Grant,
    MemoryStore,
    RedisStore,
    StoreError,
    TokenStore,
)
from schemas.config import Config
from schemas.errors import NotifyError

log = structlog.get_logger()
STORE_BACKOFF = 30.0
# Denials that are not any one bucket's.
STORE = "store"
CAPS_UNSEEDED = "caps unseeded"
_UNSEEDED_WAIT = 0.5
LEASE_SECONDS = 0.05


class Limiter:
    def __init__(self, store: TokenStore, *, leasing: bool = False) -> None:
        self.store = store
        self._leasing = leasing
        self._leases: dict[tuple[TokenBucket, ...], tuple[int, float]] = {}
        self.denials: dict[str, float] = {}  # Until when, on the monotonic clock.
        self._tidy_at = 0.0

    def denied_for(self, key: str, now: float) -> float:
        return max(0.0, self.denials.get(key, now) - now)

    def deny(self, key: str, seconds: float) -> None:
        self.denials[key] = time.monotonic() + seconds

    def store_failed(self, error: StoreError) -> None:
        log.error("limiter.store_failed", error=str(error), backoff=STORE_BACKOFF)
        self.deny(STORE, STORE_BACKOFF)

    async def take(self, asks: list[Ask]) -> list[Grant]:
        """A store that fails denies everything that needs it."""
        now = time.monotonic()
        self._tidy(now)
        grants = [self._without_the_store(ask, now) for ask in asks]
        remaining = [index for index, grant in enumerate(grants) if grant is None]
        if remaining:
            try:
                taken = await self.store.take([self._with_spare(asks[i]) for i in remaining])
            except StoreError as error:
                self.store_failed(error)
            else:
                for index, grant in zip(remaining, taken, strict=True):
                    grants[index] = self._note(asks[index], grant, now)
        return [grant or Grant(0) for grant in grants]

    def _without_the_store(self, ask: Ask, now: float) -> Grant | None:
        if not ask.buckets and not ask.cap:
            return Grant(ask.count)
        if self.denied_for(STORE, now):
            return Grant(0)
        held, until = self._leases.get(ask.buckets, (0, now))
        if held >= ask.count and until > now and not ask.cap:
            self._leases[ask.buckets] = (held - ask.count, until)
            return Grant(ask.count)
        return None

    def _with_spare(self, ask: Ask) -> Ask:
        if not self._leasing or not ask.buckets:
            return ask
        return ask._replace(spare=int(LEASE_SECONDS * min(b.per_second for b in ask.buckets)))

    def _note(self, ask: Ask, grant: Grant, asked_at: float) -> Grant:
        if grant.count > ask.count:
            self._leases[ask.buckets] = (grant.count - ask.count, asked_at + LEASE_SECONDS)
            return Grant(ask.count)
        if grant.limited_by == BY_UNSEEDED_CAPS:
            self.deny(CAPS_UNSEEDED, _UNSEEDED_WAIT)
        elif grant.limited_by is not None and grant.limited_by >= 0:
            self.deny(ask.buckets[grant.limited_by].key, grant.wait)
        return grant

    def _tidy(self, now: float) -> None:
        if now > self._tidy_at:
            self._tidy_at = now + 1
            self.denials = {key: until for key, until in self.denials.items() if until > now}
            self._leases = {key: lease for key, lease in self._leases.items() if lease[1] > now}


async def open_limiter(config: Config, deployment_id: str) -> Limiter:
    """Raises unless the store works, so that we never run unlimited by accident."""
    if config.ratelimit_store == "memory":
        return Limiter(MemoryStore(config.kafka.partitions))
    namespace = f"notify:{deployment_id[:8]}:"
    try:
        store = RedisStore(config.redis.url.get_secret_value(), namespace, config.kafka.partitions)
        await store.seed(None, [0])
    except StoreError as error:
        raise NotifyError(
            f"redis.url: the rate limiter cannot use Redis: {error}",
            "Start Redis or correct the URL. A single worker can use `ratelimit_store: memory`.",
        ) from None
    return Limiter(store, leasing=config.ratelimit_store == "tiered")
