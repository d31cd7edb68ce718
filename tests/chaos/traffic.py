"""A steady load, and the providers that receive it. Their ledgers are the judge."""

import asyncio
import json
import time
from contextlib import AsyncExitStack, suppress

import aiohttp
from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError

from delivery.identity import home_partition, notification_id
from tests.chaos.interference import PAUSED_TENANT
from tests.fakes import Accept, FakeEndpoint, FakeTwilio
from tests.harness import eventually, request

BURST, BURST_EVERY = 25, 0.5
ANSWER_DELAY = 0.35  # So that most moments have calls in flight.
LONGEST_RUN = 600
CONCURRENCY = 64
# Each tenant has one provider: Twilio without receipts, Twilio with them, and an endpoint.
LOADED = ("acme", "receipts", "hooks")
TENANTS = (*LOADED, PAUSED_TENANT)


class Traffic:
    def __init__(self, deployment, random):
        self._deployment, self._random = deployment, random
        self.fakes = {name: FakeEndpoint() if name == "hooks" else FakeTwilio() for name in TENANTS}
        self.requests = {}  # By key. Kafka has acknowledged them all once `stop` returns.
        self.requested_at, self.homes = {}, {}
        self.arrivals = []  # The time and key of each message that a provider accepted.
        self._keys = {}  # By recipient.
        self._stack, self._jobs, self._load = AsyncExitStack(), set(), None

    async def __aenter__(self):
        for tenant, fake in self.fakes.items():
            await self._stack.enter_async_context(fake)
            fake.always(Accept(delay=ANSWER_DELAY))
            self.spawn(self._follow(tenant, fake))
        return self

    async def __aexit__(self, *_):
        for job in self._jobs:
            job.cancel()
        await asyncio.gather(*self._jobs, return_exceptions=True)
        await self._stack.aclose()

    def tenants(self):
        calls = {"timeout": "10s", "concurrency": CONCURRENCY}
        extras = {name: {"receipts": False} for name in ("acme", PAUSED_TENANT)}
        return {
            tenant: {
                "providers": {"main": fake.settings(**calls, **extras.get(tenant, {}))},
                # Never reached, but they make every send depend on Redis.
                "rate": "5000/s",
                "daily_cap": 1_000_000,
            }
            for tenant, fake in self.fakes.items()
        }

    async def start(self):
        self._producer = AIOKafkaProducer(
            bootstrap_servers=self._deployment.endpoints.kafka, acks="all", linger_ms=5
        )
        await self._producer.start()
        self._stack.push_async_callback(self._close_producer)
        self._unacknowledged = 0
        self._load = self.spawn(self._keep_requesting())

    async def stop(self):
        assert not self._load.done(), "the load ended before the faults did"
        self._load.cancel()
        await eventually(lambda: not self._unacknowledged)

    def ask(self, key, tenant, to=None, **fields):
        number = len(self.requests)
        hook = f"{self.fakes['hooks'].url}/{number}"
        to = to or (hook if tenant == "hooks" else f"+1415{2_000_000 + number}")
        self.requests[key], self._keys[to] = request(key, to, tenant=tenant, **fields), key
        self.requested_at[key] = time.time()
        self.homes[key] = home_partition(notification_id(tenant, key), self._deployment.partitions)
        self._publish(key)

    def ledger(self, tenant):
        return [(self._keys[message.to], message) for message in self.fakes[tenant].accepted]

    async def sending_again(self, since, partitions):
        """Seconds until each partition has sent something that was requested after `since`."""

        def slowest():
            first = {}
            for at, key in self.arrivals:
                if self.requested_at[key] > since:
                    first.setdefault(self.homes[key], at)
            return first.keys() >= set(partitions) and max(first[p] for p in partitions)

        return await eventually(slowest, every=0.1) - since

    async def calls_in_flight(self):
        """Wait until every partition has a call that the provider has not yet answered."""

        def all_calling():
            since = time.time() - ANSWER_DELAY / 2
            calling = {self.homes[key] for at, key in self.arrivals[-BURST:] if at > since}
            return len(calling) == self._deployment.partitions

        await eventually(all_calling, every=0.01)

    def spawn(self, job):
        task = asyncio.create_task(job)
        self._jobs.add(task)
        task.add_done_callback(self._jobs.discard)
        return task

    async def _keep_requesting(self):
        for _ in range(int(LONGEST_RUN / BURST_EVERY)):
            for _ in range(BURST):
                self.ask(f"k{len(self.requests)}", self._random.choice(LOADED))
            self._publish(self._random.choice(list(self.requests)))  # Producers repeat themselves.
            await asyncio.sleep(BURST_EVERY)

    def _publish(self, key):
        self._unacknowledged += 1
        partition = self._random.randrange(self._deployment.partitions)
        self.spawn(self._until_acknowledged(json.dumps(self.requests[key]).encode(), partition))

    async def _until_acknowledged(self, value, partition):
        await self.write("notify.requests", value, partition)
        self._unacknowledged -= 1

    async def write(self, topic, value, partition):
        """Until Kafka has acknowledged it."""
        topic = self._deployment.topic(topic)
        while True:
            with suppress(KafkaError):
                await self._producer.send_and_wait(topic, value, partition=partition)
                return
            await asyncio.sleep(0.5)

    async def _close_producer(self):
        with suppress(TimeoutError):
            await asyncio.wait_for(self._producer.stop(), 5)

    async def _follow(self, tenant, fake):
        seen = 0
        while True:
            fresh = (await fake.wait_for(seen + 1, timeout=None))[seen:]
            seen += len(fresh)
            for message in fresh:
                self.arrivals.append((time.time(), self._keys[message.to]))
                if tenant == "receipts":
                    self.spawn(self._report_delivery(fake.callback(message)))

    async def _report_delivery(self, callback):
        while True:
            with suppress(aiohttp.ClientError, TimeoutError):
                if await callback.post(self._deployment.http) == 200:
                    return
            await asyncio.sleep(0.5)
