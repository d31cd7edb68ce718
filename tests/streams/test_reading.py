"""Readers and replicas, when the broker goes away or the topic is not the one they knew."""

import asyncio
import time
from contextlib import closing
from types import SimpleNamespace

import pytest

from configuration.file import load_config
from streams.client.reader import Reader
from streams.replica import Replica
from streams.store.local_state import LocalState, Shard
from streams.table import Table
from tests.harness import eventually

NUMBERS = Table("numbers", int)
TOPIC = "notify.tables.consent"


def listener(completed=lambda: None):
    ignored = dict.fromkeys(("rows_changed", "inputs_forgotten"), lambda *arguments: None)
    return SimpleNamespace(completed=completed, **ignored)


@pytest.fixture
async def kafka(deployment):
    await deployment.create(watch=False)
    return load_config(deployment.path).kafka


@pytest.fixture
def state(tmp_path):
    with closing(LocalState(tmp_path / "state")) as state:
        yield state


async def test_a_reader_gives_up_on_an_absent_broker_and_a_replica_outlasts_it(
    kafka, deployment, stack, state
):
    topic, broker = deployment.topic(TOPIC), stack.servers["kafka-1"]
    replica = Replica(kafka, topic, NUMBERS, state)
    following = asyncio.create_task(replica.follow(listener()))
    await deployment.produce(b"1", topic=TOPIC, key=b"before", partition=0)
    await eventually(lambda: replica.get(0, "before"))

    async with Reader(kafka, {(topic, 0): None}) as reader:
        ends = await reader.ends()
        broker.kill()
        with pytest.raises(TimeoutError):
            await anext(reader.until(ends, timeout=6))  # Longer than the replica waits.

    assert time.monotonic() - replica.complete_as_of > 5
    await asyncio.to_thread(broker.start)
    await deployment.produce(b"2", topic=TOPIC, key=b"after", partition=0)
    await eventually(lambda: replica.get(0, "after") or following.done())
    assert following.cancel(), "it should still be following"
    await asyncio.wait([following])


async def test_a_replica_that_is_ahead_of_its_topic_starts_again(kafka, deployment, state):
    foreign = SimpleNamespace(key=b"foreign", value=b"1", offset=99, timestamp=time.time() * 1000)
    Shard(state, NUMBERS, 0, "-replica").replay([foreign])
    await deployment.produce(b"2", topic=TOPIC, key=b"ours", partition=0)
    replica, complete = Replica(kafka, deployment.topic(TOPIC), NUMBERS, state), asyncio.Event()
    assert replica.get(0, "foreign") == 1

    following = asyncio.create_task(replica.follow(listener(complete.set)))
    await eventually(complete.is_set)

    assert (replica.get(0, "foreign"), replica.get(0, "ours")) == (None, 2)
    following.cancel()
    await asyncio.wait([following])
