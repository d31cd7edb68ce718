"""Where tokens and daily counts are kept: in Redis, or in this process."""

import math
from importlib.resources import files
from typing import Any, NamedTuple, Protocol

import msgspec
from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from delivery.limits import TokenBucket
from schemas.config import Config
from streams.clock import SYSTEM_CLOCK, Clock

# What limited a grant, where it was no bucket.
BY_CAP, BY_UNSEEDED_CAPS = -1, -2


class CapShare(NamedTuple):
    """One partition's share in a tenant's count for the day."""

    key: str
    partition: int
    limit: int
    counted: int  # What the partition's own table says, which Redis can only exceed.
    unused: int  # Granted earlier and never spent.


class TokenRequest(NamedTuple):
    buckets: tuple[TokenBucket, ...]
    count: int  # type: ignore[assignment]
    cap: CapShare | None = None
    spare: int = 0  # Wanted in advance, if the buckets have plenty.


class Grant(NamedTuple):
    count: int  # type: ignore[assignment]
    limited_by: int | None = None  # An index into the request's buckets, or a code above.
    wait: float = 0


class StoreError(Exception):
    """The store cannot be reached or used."""


class TokenStore(Protocol):
    """Holds the token buckets and daily counts that all workers draw on."""

    async def take(self, requests: list[TokenRequest]) -> list[Grant]:
        """In order. Each takes the same number from all of its buckets, as many as all allow."""

    async def seed(self, counts: dict[int, dict[str, int]] | None, owned: list[int]) -> bool:
        """Enter partitions' daily counts, if given. Whether all of `owned` are now entered."""

    async def close(self) -> None: ...


class RedisStore:
    """The shared store. Each batch of requests is one call of tokens.lua."""

    def __init__(self, url: str, namespace: str, partitions: int) -> None:
        try:
            # The usual pool fails a call when all its connections are in use.
            pool = BlockingConnectionPool.from_url(
                url,
                max_connections=16,
                timeout=3,
                socket_timeout=1,
                socket_connect_timeout=1,
                retry=Retry(NoBackoff(), 1),
            )
        except ValueError as error:
            raise StoreError("the URL must start with redis://, rediss:// or unix://") from error
        self._redis = Redis.from_pool(pool)
        self._script = self._redis.register_script(
            (files("rate_limits") / "tokens.lua").read_text()
        )
        self._namespace, self._partitions = namespace, partitions

    async def take(self, requests: list[TokenRequest]) -> list[Grant]:
        answers = await self._run(
            "take", [[a.buckets, a.count, a.cap or 0, a.spare] for a in requests]
        )
        return [Grant(count, by, wait / 1e6) for count, by, wait in answers]

    async def seed(self, counts: dict[int, dict[str, int]] | None, owned: list[int]) -> bool:
        return bool(await self._run("seed", {"counts": counts or 0, "owned": owned}))

    async def close(self) -> None:
        await self._redis.aclose()

    async def _run(self, operation: str, argument: object) -> Any:
        arguments = [operation, self._namespace, self._partitions, msgspec.json.encode(argument)]
        try:
            return msgspec.json.decode(await self._script(args=arguments))  # type: ignore[arg-type]
        except (RedisError, OSError) as error:
            raise StoreError(f"{type(error).__name__}: {error}") from error


class MemoryStore:
    """The same rules as tokens.lua, for a single worker. One test suite holds both to them."""

    def __init__(self, partitions: int, clock: Clock = SYSTEM_CLOCK) -> None:
        self._partitions, self._clock = partitions, clock
        self._buckets: dict[str, tuple[float, float]] = {}  # When it was empty, and will be full.
        self._tidy_at = 1024
        self._counts: dict[str, dict[int, int]] = {}
        self._seeded: set[int] = set()

    async def take(self, requests: list[TokenRequest]) -> list[Grant]:
        now = self._clock.monotonic()
        if len(self._buckets) > self._tidy_at:
            self._buckets = {key: held for key, held in self._buckets.items() if held[1] > now}
            self._tidy_at = 2 * len(self._buckets) + 1024
        return [self._take(request, now) for request in requests]

    async def seed(self, counts: dict[int, dict[str, int]] | None, owned: list[int]) -> bool:
        for partition, own in (counts or {}).items():
            self._seeded.add(partition)
            for key, count in own.items():
                self._counts.setdefault(key, {})[partition] = count
        return self._seeded.issuperset(owned)

    async def close(self) -> None:
        self._buckets.clear()

    def _take(self, request: TokenRequest, now: float) -> Grant:
        levels = [self._level(bucket, now) for bucket in request.buckets]
        available = max(0, math.floor(min(levels, default=request.count)))
        count, limited_by, wait = min(request.count, available), None, 0.0
        for index, (bucket, level) in enumerate(zip(request.buckets, levels, strict=True)):
            if level < request.count:
                usable = bucket.capacity - bucket.reserve
                worth_waking = max(1, min(request.count - count, usable // 2))
                until = (worth_waking - (level - count)) / bucket.per_second
                if limited_by is None or until > wait:
                    limited_by, wait = index, max(until, 0)
        if cap := request.cap:
            shares = self._counts.setdefault(cap.key, {})
            shares[cap.partition] = max(shares.get(cap.partition, 0) - cap.unused, cap.counted)
            left = max(0, cap.limit - sum(shares.values()))
            if len(self._seeded) < self._partitions:
                count, limited_by = 0, BY_UNSEEDED_CAPS
            elif left < request.count and left <= count:
                count, limited_by = left, BY_CAP
            shares[cap.partition] += count
        elif limited_by is None:
            count += min(request.spare, (available - count) // 2)
        for bucket, level in zip(request.buckets, levels, strict=True):
            empty_at = now - (level + bucket.reserve - count) / bucket.per_second
            self._buckets[bucket.key] = (empty_at, empty_at + bucket.capacity / bucket.per_second)
        return Grant(count, limited_by, wait)

    def _level(self, bucket: TokenBucket, now: float) -> float:
        empty_at, _ = self._buckets.get(bucket.key, (-math.inf, 0))
        return min(bucket.capacity, (now - empty_at) * bucket.per_second + 1e-6) - bucket.reserve


def build_token_store(config: Config, deployment_id: str) -> TokenStore:
    """The configured one. Raises `StoreError` for a URL that is not Redis's."""
    if config.ratelimit_store == "memory":
        return MemoryStore(config.kafka.partitions)
    namespace = f"notify:{deployment_id[:8]}:"
    return RedisStore(config.redis.url.get_secret_value(), namespace, config.kafka.partitions)
