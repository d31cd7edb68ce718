"""One set of rules, kept by both stores."""

import asyncio
import uuid

import pytest
import redis

from delivery.limits import ProviderLimits, TokenBucket, send_limits
from rate_limits.limiter import STORE, Limiter
from rate_limits.token_store import (
    BY_CAP,
    BY_UNSEEDED_CAPS,
    CapShare,
    MemoryStore,
    RedisStore,
    TokenRequest,
)
from schemas.units import Rate
from tests.delivery.story import policy_with
from tests.harness import eventually

SLOW = 1e-4  # So that nothing refills while a test runs.


@pytest.fixture(params=["memory", "redis"])
async def store(request, stack):
    memory = request.param == "memory"
    store = MemoryStore(2) if memory else RedisStore(stack.endpoints.redis, uuid.uuid4().hex, 2)
    yield store
    await store.close()


async def counts(store, *asks):
    return [grant.count for grant in await store.take(list(asks))]


async def test_a_denial_by_one_bucket_consumes_no_other(store):
    platform, tenant = TokenBucket("platform", SLOW, 10), TokenBucket("tenant", SLOW, 3)

    first, second, third = await store.take(
        [TokenRequest((platform, tenant), 5)] * 2 + [TokenRequest((platform,), 10)]
    )

    assert (first.count, second.count, third.count) == (3, 0, 7)
    assert (second.limited_by, second.wait) == (1, pytest.approx(1 / SLOW, rel=0.01))


async def test_any_number_may_ask_at_once(store):
    ask = TokenRequest((TokenBucket("shared", SLOW, 250),), 1)

    granted = await asyncio.gather(*(counts(store, ask) for _ in range(300)))

    assert sum(count for [count] in granted) == 250


async def test_a_reserve_is_left_for_others_and_refilled_before_bulk_takes_more(store):
    urgent = TokenBucket("shared", SLOW, 5)
    bulk = urgent._replace(reserve=2)

    grants = await store.take(
        [TokenRequest((bulk,), 9), TokenRequest((urgent,), 9), TokenRequest((bulk,), 1)]
    )

    assert [grant.count for grant in grants] == [3, 2, 0]
    assert grants[-1].wait == pytest.approx(3 / SLOW, rel=0.01)


async def test_a_bucket_refills_up_to_its_capacity(store):
    ask = TokenRequest((TokenBucket("fast", 100, 4),), 50)
    assert await counts(store, ask) == [4]

    async def refilled():
        return (await counts(store, ask))[0]

    assert 1 <= await eventually(refilled) <= 4


async def test_a_cap_is_shared_by_partitions_and_refused_until_all_have_reported(store):
    await store.seed({0: {"cap": 4}}, [])
    assert not await store.seed(None, [0, 1])
    [unseeded] = await store.take([TokenRequest((), 5, CapShare("cap", 0, 10, 4, 0))])
    assert (unseeded.count, unseeded.limited_by) == (0, BY_UNSEEDED_CAPS)

    assert await store.seed({1: {}}, [0, 1])
    first, second = await store.take(
        [
            TokenRequest((), 5, CapShare("cap", 0, 10, 4, 0)),
            TokenRequest((), 5, CapShare("cap", 1, 10, 0, 0)),
        ]
    )

    assert (first.count, second.count, second.limited_by) == (5, 1, BY_CAP)
    assert await counts(store, TokenRequest((), 5, CapShare("cap", 0, 10, 7, 2))) == [2]


async def test_a_lease_comes_only_from_plenty(store):
    bucket = (TokenBucket("b", SLOW, 21),)

    assert await counts(
        store, TokenRequest(bucket, 1, spare=50), TokenRequest(bucket, 9, spare=50)
    ) == [11, 9]


@pytest.mark.parametrize("loss", ["flush", "restart"])
async def test_a_redis_that_may_have_lost_counts_must_be_seeded_again(stack, loss):
    store = RedisStore(stack.endpoints.redis, uuid.uuid4().hex, 1)
    assert await store.seed({0: {}}, [0])

    if loss == "flush":
        redis.from_url(stack.endpoints.redis).flushall()
    else:
        stack.servers["redis"].stop()
        stack.servers["redis"].start()

    assert not await store.seed(None, [0])
    await store.close()


async def test_a_store_error_denies_for_thirty_seconds_but_only_what_is_limited(stack):
    limiter = Limiter(RedisStore(stack.endpoints.redis, "x", 1))
    stack.servers["redis"].stop()

    grants = await limiter.take(
        [TokenRequest((TokenBucket("b", 100, 10),), 1), TokenRequest((), 7)]
    )

    assert [grant.count for grant in grants] == [0, 7]
    assert limiter.denied_for(STORE, limiter.denials[STORE] - 30) == pytest.approx(30)
    await limiter.store.close()


async def test_a_tiered_limiter_serves_from_its_lease_without_the_store(stack, monkeypatch):
    monkeypatch.setattr("rate_limits.limiter.LEASE_SECONDS", 1000)
    limiter = Limiter(RedisStore(stack.endpoints.redis, uuid.uuid4().hex, 1), leasing=True)
    ask = TokenRequest((TokenBucket("b", 1, 11),), 1)
    await limiter.take([ask])
    stack.servers["redis"].stop()

    assert [grant.count for grant in await limiter.take([ask] * 6)] == [1] * 5 + [0]
    await limiter.store.close()


@pytest.mark.parametrize(
    ("scope", "shared_with"),
    [
        ("global", {"tenant", "sender"}),
        ("per-tenant", {"sender"}),
        ("per-sender", set()),
        ("per-from-number", {"name"}),
    ],
)
def test_a_providers_scope_says_who_shares_its_bucket(scope, shared_with):
    provider = ProviderLimits("acme", "text", "twilio", "+1", [Rate(limit="1/s", scope=scope)])
    policy = policy_with()

    def keys(**changes):
        return send_limits(policy, provider._replace(**changes))

    assert {
        name for name in ("tenant", "name", "sender") if keys(**{name: "x"}) == keys()
    } == shared_with
