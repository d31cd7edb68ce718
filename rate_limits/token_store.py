"""Where tokens and daily counts are kept: in Redis, or in this process."""

import math
import time
from importlib.resources import files
from typing import Any, NamedTuple, Protocol

import msgspec
from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from delivery.limits import TokenBucket

# What limited a grant, where it was no bucket.
BY_CAP, BY_UNSEEDED_CAPS = -1, -2


class Cap(NamedTuple):
    """One partition's share in a tenant's count for the day."""

    key: str
    partition: int
    limit: int
    counted: int  # What the partition's own table says, which Redis can only exceed.
    unused: int  # Granted earlier and never spent.


class Ask(NamedTuple):
    buckets: tuple[TokenBucket, ...]
    count: int  # type: ignore[assignment]
    cap: Cap | None = None
    spare: int = 0  # Wanted in advance, if the buckets have plenty.


class Grant(NamedTuple):
    count: int  # type: ignore[assignment]
    limited_by: int | None = None  # An index into the ask's buckets, or a code above.
    wait: float = 0


class StoreError(Exception):
    pass


class TokenStore(Protocol):
    async def take(self, asks: list[Ask]) -> list[Grant]:
        """In order. Each takes the same number from all of its buckets, as many as all allow."""

    async def seed(self, counts: dict[int, dict[str, int]] | None, owned: list[int]) -> bool:
        """Enter partitions' daily counts, if given. Whether all of `owned` are now entered."""

    async def close(self) -> None: ...


class RedisStore:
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

    async def take(self, asks: list[Ask]) -> list[Grant]:
        answers = await self._run("take", [[a.buckets, a.count, a.cap or 0, a.spare] for a in asks])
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

    def __init__(self, partitions: int) -> None:
        self._partitions = partitions
        self._buckets: dict[str, tuple[float, float]] = {}  # When it was empty, and will be full.
        self._tidy_at = 1024
        self._counts: dict[str, dict[int, int]] = {}
        self._seeded: set[int] = set()

    async def take(self, asks: list[Ask]) -> list[Grant]:
        now = time.monotonic()
        if len(self._buckets) > self._tidy_at:
            self._buckets = {key: held for key, held in self._buckets.items() if held[1] > now}
            self._tidy_at = 2 * len(self._buckets) + 1024
        return [self._take(ask, now) for ask in asks]

    async def seed(self, counts: dict[int, dict[str, int]] | None, owned: list[int]) -> bool:
        for partition, own in (counts or {}).items():
            self._seeded.add(partition)
            for key, count in own.items():
                self._counts.setdefault(key, {})[partition] = count
        return self._seeded.issuperset(owned)

    async def close(self) -> None:
        self._buckets.clear()

    def _take(self, ask: Ask, now: float) -> Grant:
        levels = [self._level(bucket, now) for bucket in ask.buckets]
        available = max(0, math.floor(min(levels, default=ask.count)))
        count, limited_by, wait = min(ask.count, available), None, 0.0
        for index, (bucket, level) in enumerate(zip(ask.buckets, levels, strict=True)):
            if level < ask.count:
                usable = bucket.capacity - bucket.reserve
                worth_waking = max(1, min(ask.count - count, usable // 2))
                until = (worth_waking - (level - count)) / bucket.per_second
                if limited_by is None or until > wait:
                    limited_by, wait = index, max(until, 0)
        if cap := ask.cap:
            shares = self._counts.setdefault(cap.key, {})
            shares[cap.partition] = max(shares.get(cap.partition, 0) - cap.unused, cap.counted)
            left = max(0, cap.limit - sum(shares.values()))
            if len(self._seeded) < self._partitions:
                count, limited_by = 0, BY_UNSEEDED_CAPS
            elif left < ask.count and left <= count:
                count, limited_by = left, BY_CAP
            shares[cap.partition] += count
        elif limited_by is None:
            count += min(ask.spare, (available - count) // 2)
        for bucket, level in zip(ask.buckets, levels, strict=True):
            empty_at = now - (level + bucket.reserve - count) / bucket.per_second
            self._buckets[bucket.key] = (empty_at, empty_at + bucket.capacity / bucket.per_second)
        return Grant(count, limited_by, wait)

    def _level(self, bucket: TokenBucket, now: float) -> float:
        empty_at, _ = self._buckets.get(bucket.key, (-math.inf, 0))
        return min(bucket.capacity, (now - empty_at) * bucket.per_second + 1e-6) - bucket.reserve
