"""Plain Kafka clients, which share no code with the service."""

import asyncio
import json
from collections import defaultdict
from contextlib import suppress

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaError

from tests.harness.process import eventually


async def produce(bootstrap, topic, values, *, options=None, **record):
    """Dictionaries go as JSON. There is no Kafka key unless one is given."""
    producer = AIOKafkaProducer(
        bootstrap_servers=bootstrap, enable_idempotence=True, linger_ms=2, **(options or {})
    )
    async with producer:
        sent = []
        for value in values:
            value = json.dumps(value).encode() if isinstance(value, dict) else value
            # aiokafka takes a null value only with a key.
            extra = {"key": b"null"} if value is None else {}
            sent.append(await producer.send(topic, value, **extra, **record))
        return await asyncio.gather(*sent)


async def delete_topics(bootstrap, prefix):
    admin = AIOKafkaAdminClient(bootstrap_servers=bootstrap)
    try:
        await admin.start()
        if topics := [topic for topic in await admin.list_topics() if topic.startswith(prefix)]:
            await admin.delete_topics(topics)
    finally:
        await admin.close()


class Watcher:
    """Collects every committed record of some topics, as JSON."""

    def __init__(self, bootstrap, topics, partitions, isolation="read_committed", **options):
        self.values = defaultdict(list)
        self._places = [TopicPartition(t, p) for t in topics for p in range(partitions)]
        self._consumer = AIOKafkaConsumer(
            bootstrap_servers=bootstrap,
            isolation_level=isolation,
            auto_offset_reset="earliest",
            fetch_max_wait_ms=50,
            **options,
        )

    async def __aenter__(self):
        await self._consumer.start()
        self._consumer.assign(self._places)
        self._task = asyncio.create_task(self._collect())
        return self

    async def __aexit__(self, *_):
        self._task.cancel()
        with suppress(asyncio.CancelledError):
            await self._task
        await self._consumer.stop()

    async def catch_up(self):
        """Wait until it holds all that is committed now."""
        for place, end in (await self._consumer.end_offsets(self._places)).items():

            async def reached(place=place, end=end):
                return await self._consumer.position(place) >= end

            await eventually(reached)

    async def _collect(self):
        while True:
            with suppress(KafkaError):
                for place, records in (await self._consumer.getmany(timeout_ms=200)).items():
                    self.values[place.topic] += [json.loads(record.value) for record in records]
