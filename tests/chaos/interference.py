"""STOPs, pauses and changes of configuration, which go on through every other fault."""

import asyncio
import itertools
import time
from contextlib import suppress

import aiohttp
import msgspec

from delivery.partitioning import home_of
from notify.client.client import operator_fields
from schemas.commands import SetSwitch, encode_command
from schemas.consent import Switch

BINDS_WITHIN = 2.0
PAUSED_TENANT = "paused"


class Interference:
    """It notes what each acknowledgement forbids, for the judge."""

    def __init__(self, deployment, traffic, random, settings):
        self._deployment, self._traffic, self._random = deployment, traffic, random
        self._settings, self._stopping = settings, asyncio.Event()
        self.stopped = set()  # The keys of texts to people who had replied STOP.
        self.held_until = {}  # By key: when its tenant's pause was lifted.
        self.changes = 0

    def start(self):
        jobs = (self._reply_stop, self._pause_and_resume, self._change_the_configuration)
        self._jobs = [self._traffic.spawn(self._repeat(job)) for job in jobs]

    async def stop(self):
        self._stopping.set()
        await asyncio.gather(*self._jobs)

    async def _repeat(self, job):
        for turn in itertools.count():
            await job(turn)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), self._random.uniform(0.1, 1))
                return

    async def _reply_stop(self, turn):
        """A few at once, so that each partition is likely to have one."""
        numbers = [f"+1415{7_000_000 + 4 * turn + n}" for n in range(4)]
        await asyncio.gather(
            *map(self._until_acknowledged, numbers, itertools.cycle([True, False]))
        )
        await asyncio.sleep(BINDS_WITHIN)
        for number in numbers:
            self.stopped.add(key := f"stopped {number}")
            self._traffic.ask(key, "acme", number)

    async def _until_acknowledged(self, number, through_our_edge):
        deployment, traffic = self._deployment, self._traffic
        inbox = f"{deployment.url}/v2/webhooks/acme/main"
        stop = traffic.fakes["acme"].inbound(inbox, number, "STOP")
        if not through_our_edge:
            partition = self._random.randrange(deployment.partitions)
            await traffic.write("notify.webhooks", msgspec.json.encode(stop.record()), partition)
            return
        while True:
            with suppress(aiohttp.ClientError, TimeoutError):
                if await stop.post(deployment.http) == 200:
                    return
            await asyncio.sleep(0.5)

    async def _pause_and_resume(self, turn):
        await self._switch(paused=True)
        await asyncio.sleep(BINDS_WITHIN)
        keys = [f"held {turn}-{n}" for n in range(6)]
        for key in keys:
            self._traffic.ask(key, PAUSED_TENANT)
        await asyncio.sleep(self._random.uniform(1, 3))
        self.held_until |= dict.fromkeys(keys, time.time())
        await self._switch(paused=False)
        await asyncio.sleep(1)

    async def _switch(self, paused):
        command = SetSwitch(**operator_fields("chaos"), switch=Switch(PAUSED_TENANT), paused=paused)
        home = home_of(command, self._deployment.partitions)
        await self._traffic.write("notify.commands.control", encode_command(command), home)

    async def _change_the_configuration(self, turn):
        """A new category, in use before any worker has loaded it, and new conditions for routes."""
        self.changes += 1
        tenants, names = self._traffic.tenants(), [f"category-{n}" for n in range(turn + 1)]
        for name, tenant in tenants.items():
            rules = [{"when": {"category": names[-1]}, "use": "main"}, {"use": "main"}]
            tenant["routes"] = {"webhook" if name == "hooks" else "sms": rules}
            tenant["categories"] = {category: {} for category in names}
        self._deployment.configure(tenants.pop("acme"), tenants=tenants, **self._settings)
        for number in range(4):
            self._traffic.ask(f"{names[-1]} {number}", "acme", category=names[-1])
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stopping.wait(), 6)
