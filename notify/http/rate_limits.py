"""Limits on incoming requests, kept in the same store as those on sends."""

import asyncio
import math
import time

import structlog

from delivery.limits import TokenBucket
from notify.http.problems import HttpProblem
from rate_limits.token_store import Grant, MemoryStore, StoreError, TokenRequest, build_token_store
from schemas.config import Config
from schemas.errors import NotifyError
from schemas.service_config import RateClass

log = structlog.get_logger()
_STORE_BACKOFF = 5.0


def too_many(wait: float) -> HttpProblem:
    seconds = max(1, math.ceil(wait))
    detail = f"Too many requests of this class. Try again in {seconds} s."
    return HttpProblem(429, "too_many_requests", detail, {"Retry-After": str(seconds)})


class RateLimits:
    """Limits each caller's requests. While Redis is down, each process allows the whole rate."""

    def __init__(self, config: Config, deployment_id: str) -> None:
        self.config = config
        self._local = MemoryStore(config.kafka.partitions)
        try:
            self.store = build_token_store(config, deployment_id)
        except StoreError as error:
            raise NotifyError(f"redis.url: {error}.", "Correct the URL.") from None
        self._local_until = 0.0
        self._waiting: list[tuple[TokenRequest, asyncio.Future[Grant]]] = []
        self._asking: asyncio.Task[None] | None = None

    async def require(self, rate_class: RateClass, caller: str) -> None:
        grant = await self.take(rate_class, caller, 1)
        if not grant.count:
            raise too_many(grant.wait)

    async def take(self, rate_class: RateClass, caller: str, count: int) -> Grant:
        """As many of `count` as the limit allows."""
        tenant = self.config.tenants.get(caller)
        shared = self.config.http.rate_limits.get(rate_class)
        rate = tenant.http_rate_limits.get(rate_class, shared) if tenant else shared
        if rate is None or not count:
            return Grant(count)
        capacity = rate.burst or max(1, rate.count)
        request = TokenRequest(
            (TokenBucket(f"http:{rate_class}:{caller}", rate.per_second, capacity),), count
        )
        granted: asyncio.Future[Grant] = asyncio.get_running_loop().create_future()
        self._waiting.append((request, granted))
        if self._asking is None or self._asking.done():
            self._asking = asyncio.create_task(self._ask_for_all())
        grant = await granted
        # The store's own wait is for a worker, which would rather wake to many tokens.
        return grant._replace(wait=min(grant.wait, (count - grant.count) / rate.per_second))

    async def close(self) -> None:
        await self.store.close()

    async def _ask_for_all(self) -> None:
        """One round trip serves every request that arrived during the last."""
        while self._waiting:
            waiting, self._waiting = self._waiting, []
            grants = await self._take([request for request, _ in waiting])
            for (_, granted), grant in zip(waiting, grants, strict=True):
                if not granted.done():
                    granted.set_result(grant)

    async def _take(self, requests: list[TokenRequest]) -> list[Grant]:
        if time.monotonic() >= self._local_until:
            try:
                return await self.store.take(requests)
            except StoreError as error:
                log.warning("http.limits_are_local", error=str(error), seconds=_STORE_BACKOFF)
                self._local_until = time.monotonic() + _STORE_BACKOFF
        return await self._local.take(requests)
