import asyncio
import json
import sys
import uuid
from contextlib import AsyncExitStack

import aiohttp
import psycopg
import yaml
from psycopg.rows import dict_row

from configuration.file import load_config
from notify.client.migration import migrate_all
from tests.harness.kafka import Watcher, produce
from tests.harness.ports import reserve_port
from tests.harness.process import TIMEOUT, Process, eventually, run_to_end

NOTIFY = [sys.executable, "-m", "notify"]
SANDBOX = {"providers": {"main": {"type": "sandbox"}}}
OUTPUTS = {
    "delivered": "notification.delivered",
    "failed": "notification.failed",
    "corrected": "notification.corrected",
    "rejected": "notify.rejected",
    "log": "notify.log",
}


def request(key, to="ada@example.com", **fields):
    channel = "webhook" if "://" in to else "email" if "@" in to else "sms"
    basics = {"tenant": "acme", "idempotency_key": str(key), "channel": channel, "to": to}
    return {**basics, "body": f"Message {key}", **fields}


class Service(Process):
    def __init__(self, deployment, number, port, arguments, env):
        self.url = f"http://127.0.0.1:{port}"
        self._http = deployment.http
        command = [*deployment.program, "run", "-f", deployment.path, "-p", port, *arguments]
        output = deployment.directory / f"service-{number}.log"
        super().__init__(command, output, env, deployment.forks)

    async def health(self):
        assert self.running, self.text[-3000:]
        try:
            async with self._http.get(f"{self.url}/health/ready") as response:
                return await response.json()
        except aiohttp.ClientError:
            return {"status": "down", "checks": {}}

    async def until(self, *statuses):
        async def reached():
            return (await self.health())["status"] in statuses

        await eventually(reached)
        return self

    @property
    def partitions(self):
        """What each of its workers last took on."""
        return [line["partitions"] for line in self.lines("worker.ready")]


class Deployment:
    def __init__(self, endpoints, directory, partitions=4, forks=None):
        self.endpoints, self.directory, self.partitions = endpoints, directory, partitions
        self.name = f"t{uuid.uuid4().hex[:10]}"
        self.path = directory / "notify.yaml"
        self.port = reserve_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.program, self.forks = NOTIFY, forks
        self.services = []
        self._stack = AsyncExitStack()
        self._watcher = None

    async def __aenter__(self):
        self.postgres = await self.new_database(self.name)
        self.http = await self._stack.enter_async_context(aiohttp.ClientSession())
        return self

    async def __aexit__(self, *_):
        for service in self.services:
            service.kill()
            noise = ('"notify.send"',)
            lines = [
                line for line in service.text.splitlines() if not any(n in line for n in noise)
            ]
            print(f"--- {service.output.name}", *lines[-40:], sep="\n")
        await self._stack.aclose()

    async def new_database(self, name):
        await self.sql(f"CREATE DATABASE {name}", url=self.endpoints.postgres)
        return f"{self.endpoints.postgres.rpartition('/')[0]}/{name}"

    def topic(self, name):
        return f"{self.name}.{name}"

    def configure(self, acme=SANDBOX, *, kafka=None, tenants=None, **settings):
        document = {
            "domain": self.url,
            "hash_key": "a key for the tests alone",
            "kafka": {
                "bootstrap": self.endpoints.kafka,
                "partitions": self.partitions,
                "prefix": f"{self.name}.",
                **(kafka or {}),
            },
            "redis": {"url": self.endpoints.redis},
            "dbpools": {"main": self.postgres},
            "tenants": {"acme": acme, **(tenants or {})},
            **settings,
        }
        draft = self.path.with_suffix(".new")
        draft.write_text(yaml.safe_dump(document, sort_keys=False))
        draft.replace(self.path)

    async def create(self, *args, watch=True, **settings):
        self.configure(*args, **settings)
        await migrate_all(load_config(self.path), apply=True)
        if watch:
            await self.watch()

    async def watch(self):
        topics = [self.topic(name) for name in OUTPUTS.values()]
        watcher = Watcher(self.endpoints.kafka, topics, self.partitions)
        self._watcher = await self._stack.enter_async_context(watcher)

    def launch(self, *arguments, env=None):
        """The first that is running has the port that callbacks come to."""
        taken = any(s.running and s.url == self.url for s in self.services)
        port = reserve_port() if taken else self.port
        self.services.append(Service(self, len(self.services), port, arguments, env))
        return self.services[-1]

    async def start(self, *arguments, env=None):
        return await self.launch(*arguments, env=env).until("ok")

    async def up(self, *args, workers=1, **settings):
        await self.create(*args, **settings)
        service = await self.start("--workers", workers)
        share = -(-self.partitions // workers)

        def balanced():
            latest = service.partitions[-workers:]
            return all(len(p) <= share for p in latest) and sum(map(len, latest)) == self.partitions

        await eventually(balanced)
        return await service.until("ok")

    async def produce(self, *values, topic="notify.requests", **record):
        return await produce(self.endpoints.kafka, self.topic(topic), values, **record)

    def __getattr__(self, name):
        """`delivered`, `failed`, `corrected`, `rejected` and `log`: the values read so far."""
        if name not in OUTPUTS:
            raise AttributeError(name)
        return self._watcher.values[self.topic(OUTPUTS[name])]

    async def catch_up(self):
        await self._watcher.catch_up()

    async def let_consent_spread(self):
        """Let the promised two seconds pass, after which a change of consent binds every worker."""
        await asyncio.sleep(2)

    async def answers(self, count, timeout=TIMEOUT):
        """By idempotency key, once there are this many. No run may have two."""
        await eventually(lambda: len(self.delivered) + len(self.failed) >= count, timeout)
        await self.catch_up()
        answers = self.delivered + self.failed
        assert len(answers) == count
        runs = {(a["notification_id"], a["generation"], a["run"]) for a in answers if a["run"]}
        assert len(runs) == sum(bool(answer["run"]) for answer in answers)
        return {answer["idempotency_key"]: answer for answer in answers}

    def events(self, kind):
        return [event for event in self.log if event["type"] == kind]

    def history(self, key):
        ids = {
            e["notification_id"]
            for e in self.events("accepted")
            if e["request"]["idempotency_key"] == key
        }
        return [event for event in self.log if event["notification_id"] in ids]

    def _connect(self, url):
        return psycopg.AsyncConnection.connect(
            url or self.postgres, autocommit=True, row_factory=dict_row
        )

    async def sql(self, query, *parameters, url=None):
        async with await self._connect(url) as connection:
            cursor = await connection.execute(query, parameters or None)
            return await cursor.fetchall() if cursor.description is not None else None

    async def rows(self, count, query, *parameters, url=None):
        """The query's rows, once there are exactly this many."""
        async with await self._connect(url) as connection:

            async def enough():
                cursor = await connection.execute(query, parameters or None, prepare=False)
                return cursor.rowcount == count and [await cursor.fetchall()]

            return (await eventually(enough, every=0.1))[0]

    async def cli(self, *arguments, succeeds=True, stdin=b""):
        """Its standard output or, if it is to fail, its error."""
        command = [*NOTIFY, "-f", self.path, *arguments]
        status, output, error = await run_to_end(command, stdin, self.forks)
        assert (status == 0) is succeeds, output + error
        assert "Traceback" not in error, error
        return output if succeeds else output + error

    async def cli_json(self, *arguments):
        return json.loads(await self.cli(*arguments, "--json"))
