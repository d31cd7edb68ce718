"""One deployment under load: its workers, and a record of what was done to them."""

import asyncio
import sys
import time
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from random import Random

import psutil

from configuration.file import load_config
from tests.chaos.interference import Interference
from tests.chaos.traffic import Traffic
from tests.harness import Deployment, eventually

SABOTEUR = [sys.executable, "-P", Path(__file__).with_name("saboteur.py")]
PARTITIONS = 3


@dataclass
class Loss:
    """A worker stopped dead, by a kill or a freeze."""

    at: float
    partitions: list[int]
    takeover: float


class Scene:
    def __init__(self, stack, deployment, traffic, random):
        self.stack, self.deployment, self.traffic, self.random = stack, deployment, traffic, random
        self.workers, self.losses, self.fired = [], [], []
        self.began = time.monotonic()

    @property
    def config(self):
        return load_config(self.deployment.path)

    def launch(self):
        env = {"SABOTAGE_DIR": str(self.deployment.directory)}
        self.workers.append(self.deployment.launch("--roles", "worker", env=env))
        return self.workers[-1]

    async def retire(self, worker):
        self.workers.remove(worker)
        await worker.stop()

    def any_owner(self):
        return self.random.choice([worker for worker in self.workers if worker.partitions[-1]])

    async def sabotage(self, worker, fault):
        """What the worker announced when the fault fired."""
        before = len(worker.lines(fault))
        draft = self.deployment.directory / "fault"
        draft.write_text(fault)
        draft.replace(draft.with_name(f"fault-{worker.popen.pid}"))
        return (await eventually(lambda: worker.lines(fault)[before:]))[0]

    async def balanced(self):
        async def shared_out():
            if not all([(await w.health())["status"] == "ok" for w in self.workers]):
                return False
            shares = [w.partitions[-1] if w.partitions else [] for w in self.workers]
            owned = sorted(number for share in shares for number in share)
            return all(shares) and owned == list(range(PARTITIONS))

        await eventually(shared_out, every=0.2)

    async def flowing(self):
        """Wait until every worker has a share, and every partition answers new requests."""
        await self.balanced()
        since, traffic, delivered = time.time(), self.traffic, self.deployment.delivered
        seen = len(delivered)

        def answering():
            keys = (answer["idempotency_key"] for answer in delivered[seen:])
            homes = {traffic.homes[key] for key in keys if traffic.requested_at[key] > since}
            return len(homes) == PARTITIONS

        await eventually(answering, every=0.1)

    async def suffer(self, *faults):
        """Each fault asserts that it fired. The service must get over it by itself."""
        for fault in faults:
            await asyncio.sleep(self.random.uniform(0, 0.5))  # The seed picks the moment.
            await fault(self)
            await self.flowing()
            self.fired.append(f"{fault.__name__} ({time.monotonic() - self.began:.0f} s)")

    def shuffled(self, *faults):
        return self.random.sample(faults, len(faults))


def state_folder(worker):
    paths = (Path(file.path) for file in psutil.Process(worker.popen.pid).open_files())
    return next(path.parent for path in paths if path.name == "lock")


@asynccontextmanager
async def staged(stack, directory, seed, workers, **settings):
    directory.mkdir()
    async with (
        Deployment(stack.endpoints, directory, PARTITIONS) as deployment,
        Traffic(deployment, Random(f"{seed} traffic")) as traffic,
    ):
        scene = Scene(stack, deployment, traffic, Random(f"{seed} {directory.name}"))
        tenants = traffic.tenants()
        await deployment.create(tenants.pop("acme"), tenants=tenants, **settings)
        edge = deployment.launch("--roles", "api,projector")
        deployment.program = SABOTEUR
        for _ in range(workers):
            scene.launch()
        await edge.until("ok")
        await scene.balanced()
        await traffic.start()
        scene.interference = Interference(deployment, traffic, Random(f"{seed} no"), settings)
        scene.interference.start()
        await scene.flowing()
        try:
            yield scene
        finally:
            print(f"{directory.name} got over:", ", ".join(scene.fired))
