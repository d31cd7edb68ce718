"""Running a peer on the lab's Postgres and Redis, with the settings at which it did best."""

import asyncio
import json
import os
import subprocess
import sys
import time
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

import psutil
import psycopg
import redis

from bench import workload
from bench.ledger import IMPORTABLE, LONGEST_WAIT, require
from bench.meters import CpuMeter
from bench.service import Drain
from tests.harness import Process, eventually

HERE = Path(__file__).parent
PYTHON = HERE.parent / ".venv/bin/python"


@dataclass
class Peer:
    """One task queue that we compare with, and the commands that start its workers."""

    name: str
    backlog: int  # About five seconds' work.
    concurrency: dict  # For each of its two processes, by the provider's delay in ms.
    # What Redis held once the backlog was enqueued. Restoring it is quicker than enqueuing again.
    saved_queue: dict = field(default_factory=dict)

    def commands(self, concurrency):
        module = f"bench.peers.{self.name}_app"
        if self.name == "celery":
            return 2 * [
                f"celery -A {module} worker -P gevent -c {concurrency} -l WARNING "
                "--without-gossip --without-mingle --without-heartbeat "
                f"--prefetch-multiplier {16 if concurrency < 32 else 4}"
            ]
        if self.name == "taskiq":
            return [
                f"taskiq worker {module}:broker --workers 2 --max-async-tasks {concurrency} "
                f"--max-prefetch {concurrency} --ack-type when_executed --no-parse "
                "--log-level WARNING"
            ]
        return 2 * [module]


def peers():
    if not PYTHON.exists():
        raise FileNotFoundError("The peers are not installed. `make bench` installs them.")
    return [
        Peer("celery", 5_000, {0: 16, 100: 200}),
        Peer("taskiq", 12_000, {0: 32, 100: 200}),
        Peer("asyncio", 15_000, {0: 100, 100: 200}),
    ]


@asynccontextmanager
async def prepared(lab, peer, delay_ms):
    await lab.ledger.reset(delay_ms)
    with (
        psycopg.connect(lab.endpoints.postgres, autocommit=True) as admin,
        redis.from_url(lab.endpoints.redis) as cache,
    ):
        admin.execute("CREATE DATABASE peer")
        run = PeerRun(lab, peer, peer.concurrency[delay_ms], cache)
        try:
            cache.flushall()
            cache.sadd("suppressed", *workload.suppressed_addresses())
            run.sql((HERE / "schema.sql").read_text())
            yield run
        except Exception:
            print(*(worker.text[-1500:] for worker in run.workers), sep="\n", file=sys.stderr)
            raise
        finally:
            for worker in run.workers:
                worker.kill()
            cache.flushall()
            admin.execute("DROP DATABASE peer WITH (FORCE)")


class PeerRun:
    """One run of a peer: it enqueues, starts the workers, and times and audits them."""

    def __init__(self, lab, peer, concurrency, cache):
        self._lab, self._peer, self._concurrency, self._cache = lab, peer, concurrency, cache
        self._postgres = f"{lab.endpoints.postgres.rpartition('/')[0]}/peer"
        self._env = IMPORTABLE | {
            "PEER_POSTGRES": self._postgres,
            "PEER_REDIS": lab.endpoints.redis,
            "PEER_PROVIDER": f"{lab.ledger.url}/send",
            "PEER_CONCURRENCY": str(concurrency),
            "C_FORCE_ROOT": "1",  # Or Celery objects to running in a container.
        }
        self.workers = []

    def sql(self, query):
        with psycopg.connect(self._postgres, autocommit=True) as connection:
            cursor = connection.execute(query)
            return cursor.fetchone()[0] if cursor.description else None

    def enqueue(self, requests, per_second=0):
        """By key, when each was enqueued."""
        output = subprocess.check_output(
            [PYTHON, "-m", "bench.peers.producer", self._peer.name, str(per_second)],
            input=json.dumps(requests).encode(),
            env=os.environ | self._env,
            timeout=LONGEST_WAIT,
        )
        return json.loads(output)

    def start(self):
        for command in self._peer.commands(self._concurrency):
            log = self._lab.folder() / "worker.log"
            self.workers.append(Process([PYTHON, "-m", *command.split()], log, self._env))

    async def reach(self, events):
        """When it had given at least this many answers, and how many that was."""

        def reached():
            assert all(worker.running for worker in self.workers), "a worker has ended"
            count = self._cache.xlen("events")
            return count >= events and (time.monotonic(), count)

        return await eventually(reached, LONGEST_WAIT, every=0.02)

    async def audit(self, keys, suppressed=0):
        await self.reach(len(keys) + suppressed)
        await asyncio.sleep(0.15)  # A call that should not be made may still be on its way.
        recorded = self.sql(
            "SELECT count(*) FROM notification JOIN attempt USING (tenant, idempotency_key)"
            " WHERE status = 'sent'"
        )
        require("rows recorded as sent", recorded, len(keys))
        require("answers in Redis", self._cache.xlen("events"), len(keys) + suppressed)
        return await self._lab.ledger.audit(keys)

    async def drain(self):
        """Timed from 10% to 90% of its answers, which leaves out its start and its tail."""
        keys = workload.keys(self._lab.scaled(self._peer.backlog, least=1500))
        self._prefill(keys)
        self.start()
        began, before = await self.reach(0.1 * len(keys))
        workers = [psutil.Process(worker.popen.pid) for worker in self.workers]
        meter = CpuMeter({"worker": workers} | self._lab.servers("postgres", "redis"))
        ended, after = await self.reach(0.9 * len(keys))
        cpu = meter.microseconds_each(after - before)
        await self.audit(keys, suppressed=workload.CANARIES)
        return Drain((after - before) / (ended - began), cpu)

    def _prefill(self, keys):
        cache, saved = self._cache, self._peer.saved_queue
        for name, value in saved.items():
            cache.restore(name, 0, value, replace=True)
        if not saved:
            self.enqueue(workload.with_canaries(workload.emails(keys)))
            saved |= {name: cache.dump(name) for name in cache.scan_iter()}
