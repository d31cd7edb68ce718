"""Taking tokens in batches, and remembering denials so that waiting needs no polling."""

import structlog

from delivery.limits import TokenBucket
from rate_limits.token_store import (
    BY_UNSEEDED_CAPS,
    Grant,
    StoreError,
    TokenRequest,
    TokenStore,
    build_token_store,
)
from schemas.config import Config
from schemas.errors import NotifyError
from streams.clock import SYSTEM_CLOCK, Clock

log = structlog.get_logger()
STORE_BACKOFF = 30.0
# Denials that are not any one bucket's.
STORE = "store"
CAPS_UNSEEDED = "caps unseeded"
_UNSEEDED_WAIT = 0.5
LEASE_SECONDS = 0.05


class Limiter:
    """One worker's way to the token store."""

    def __init__(
        self, store: TokenStore, clock: Clock = SYSTEM_CLOCK, *, leasing: bool = False
    ) -> None:
        self.store, self._clock = store, clock
        self._leasing = leasing
        self._leases: dict[tuple[TokenBucket, ...], tuple[int, float]] = {}
        self.denials: dict[str, float] = {}  # Until when, on the monotonic clock.
        self._tidy_at = 0.0

    def denied_for(self, key: str, now: float) -> float:
        return max(0.0, self.denials.get(key, now) - now)

    def deny(self, key: str, seconds: float) -> None:
        self.denials[key] = self._clock.monotonic() + seconds

    def store_failed(self, error: StoreError) -> None:
        log.error("limiter.store_failed", error=str(error), backoff=STORE_BACKOFF)
        self.deny(STORE, STORE_BACKOFF)

    async def take(self, requests: list[TokenRequest]) -> list[Grant]:
        """A store that fails denies everything that needs it."""
        now = self._clock.monotonic()
        self._tidy(now)
        grants = [self._without_the_store(request, now) for request in requests]
        remaining = [index for index, grant in enumerate(grants) if grant is None]
        if remaining:
            try:
                taken = await self.store.take([self._with_spare(requests[i]) for i in remaining])
            except StoreError as error:
                self.store_failed(error)
            else:
                for index, grant in zip(remaining, taken, strict=True):
                    grants[index] = self._remember(requests[index], grant, now)
        return [grant or Grant(0) for grant in grants]

    def _without_the_store(self, request: TokenRequest, now: float) -> Grant | None:
        if not request.buckets and not request.cap:
            return Grant(request.count)
        if self.denied_for(STORE, now):
            return Grant(0)
        held, until = self._leases.get(request.buckets, (0, now))
        if held >= request.count and until > now and not request.cap:
            self._leases[request.buckets] = (held - request.count, until)
            return Grant(request.count)
        return None

    def _with_spare(self, request: TokenRequest) -> TokenRequest:
        if not self._leasing or not request.buckets:
            return request
        return request._replace(
            spare=int(LEASE_SECONDS * min(b.per_second for b in request.buckets))
        )

    def _remember(self, request: TokenRequest, grant: Grant, asked_at: float) -> Grant:
        if grant.count > request.count:
            self._leases[request.buckets] = (grant.count - request.count, asked_at + LEASE_SECONDS)
            return Grant(request.count)
        if grant.limited_by == BY_UNSEEDED_CAPS:
            self.deny(CAPS_UNSEEDED, _UNSEEDED_WAIT)
        elif grant.limited_by is not None and grant.limited_by >= 0:
            self.deny(request.buckets[grant.limited_by].key, grant.wait)
        return grant

    def _tidy(self, now: float) -> None:
        if now > self._tidy_at:
            self._tidy_at = now + 1
            self.denials = {key: until for key, until in self.denials.items() if until > now}
            self._leases = {key: lease for key, lease in self._leases.items() if lease[1] > now}


async def open_limiter(config: Config, deployment_id: str) -> Limiter:
    """Raises unless the store works, so that we never run unlimited by accident."""
    try:
        store = build_token_store(config, deployment_id)
        await store.seed(None, [0])
    except StoreError as error:
        raise NotifyError(
            f"redis.url: the rate limiter cannot use Redis: {error}",
            "Start Redis or correct the URL. A single worker can use `ratelimit_store: memory`.",
        ) from None
    return Limiter(store, leasing=config.ratelimit_store == "tiered")
