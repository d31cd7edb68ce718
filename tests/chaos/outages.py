"""Servers that go away. None may cause doubt, or need an operator."""

import asyncio
import re
import time

from aiokafka.client import CoordinationType
from redis.asyncio import Redis

from streams.admin import admin_client, topic_settings
from streams.client.transactions import TRANSACTION_TIMEOUT
from streams.topics import Topics
from tests.chaos.scene import PARTITIONS
from tests.harness import eventually


async def kill_the_only_broker(scene):
    """For longer than a transaction may last. One worker is told to stop meanwhile."""
    broker, leaving = scene.stack.servers["kafka-1"], scene.any_owner()
    await scene.traffic.calls_in_flight()  # Or a worker may have nothing to commit.
    await asyncio.to_thread(broker.kill)
    killed_at = time.monotonic()
    await eventually(lambda: time.monotonic() > killed_at + TRANSACTION_TIMEOUT)
    [staying] = set(scene.workers) - {leaving}
    assert (await staying.health())["status"] == "unavailable"

    def loads():
        return len(re.findall(r"Loaded \d+ logs", broker.log.read_text()))

    # A stopping worker waits 30 s for Kafka, and on a busy machine a broker takes longer to start.
    # So it is told to stop once the broker has loaded its logs, which is before it serves.
    before, starting = loads(), asyncio.create_task(asyncio.to_thread(broker.start))
    await eventually(lambda: loads() > before, every=0.1)
    await asyncio.gather(scene.retire(leaving), starting)

    # Some Kafka releases drop markers for a partition that has no leader (KAFKA-20734).
    assert "hence can be skipped" not in broker.log.read_text(), "this Kafka tears transactions"
    await eventually(lambda: staying.lines("worker.rejoining"))


async def stop_postgres(scene):
    postgres, edge = scene.stack.servers["postgres"], scene.deployment.services[0]
    await asyncio.to_thread(scene.random.choice([postgres.stop, postgres.kill]))
    await edge.until("degraded")
    await scene.flowing()  # Sending never waits for Postgres.
    await asyncio.to_thread(postgres.start)
    await edge.until("ok")


async def stop_redis(scene):
    redis = scene.stack.servers["redis"]
    await asyncio.to_thread(scene.random.choice([redis.stop, redis.kill]))
    await eventually(lambda: any(w.lines("limiter.store_failed") for w in scene.workers))
    await asyncio.to_thread(redis.start)
    await scene.traffic.sending_again(time.time(), range(PARTITIONS))


async def flush_redis(scene):
    async with Redis.from_url(scene.stack.endpoints.redis) as redis:
        async with redis.pipeline() as at_once:
            before, _, after = await at_once.dbsize().flushall().dbsize().execute()
        assert after == 0 < before
        await eventually(redis.dbsize)


async def kill_a_leader(scene):
    topic, number = scene.deployment.topic("notify.log"), scene.random.randrange(PARTITIONS)

    async def leader(admin):
        [described] = await admin.describe_topics([topic])
        return next(p["leader"] for p in described["partitions"] if p["partition"] == number)

    await _depose(scene, leader)


async def kill_a_transaction_coordinator(scene):
    name = scene.deployment.topic(f"notify-{scene.random.randrange(PARTITIONS)}")

    async def coordinator(admin):
        return await admin._client.coordinator_lookup(CoordinationType.TRANSACTION, name)

    await _depose(scene, coordinator)


async def check_replication(scene):
    topics = list(Topics(scene.config).settings())
    async with admin_client(scene.config) as admin:
        described = await admin.describe_topics(topics)
        settings = await topic_settings(admin, topics)
    assert {len(p["replicas"]) for topic in described for p in topic["partitions"]} == {3}
    for topic in topics:
        assert settings[topic]["min.insync.replicas"] == "2"
        assert settings[topic]["unclean.leader.election.enable"] == "false"


async def _depose(scene, holder):
    await eventually(lambda: _fully_replicated(scene), every=0.5)
    async with admin_client(scene.config) as admin:
        node = await holder(admin)
    broker = scene.stack.servers[f"kafka-{node}"]
    await asyncio.to_thread(broker.kill)

    await scene.flowing()  # On two brokers.

    async with admin_client(scene.config) as admin:
        assert await holder(admin) != node
    await asyncio.to_thread(broker.start)


async def _fully_replicated(scene):
    async with admin_client(scene.config) as admin:
        described = await admin.describe_topics()
    return all(len(p["isr"]) == 3 for topic in described for p in topic["partitions"])
