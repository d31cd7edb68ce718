"""A projector for each database, so that one being down delays no other."""

import asyncio
from collections.abc import Callable

from prometheus_client import Gauge

from configuration.setup import Setup
from notify.monitoring.status import Check
from notify.runtime.reloader import Reloader
from projections.database import Databases
from projections.projector import Projector
from schemas.config import Config
from schemas.errors import NotifyError

_LAG = Gauge(
    "notify_projection_lag_seconds", "The age of the newest record just written.", ["dbpool"]
)
_UP = Gauge("notify_projection_up", "Whether the database is being written to.", ["dbpool"])


class Projectors:
    def __init__(self, reloader: Reloader, deployment_id: str) -> None:
        self._reloader, self._deployment = reloader, deployment_id
        self._config = reloader.setup.config
        # A tenant that leaves the configuration keeps its database, as its messages are held.
        self._homes = _homes(self._config)
        self._running: dict[str, tuple[Projector, asyncio.Task[None]]] = {}
        self._group = asyncio.TaskGroup()

    async def run(self) -> None:
        async with self._group:
            self._start_missing()
            await self._reloader.run()

    async def reload(self, setup: Setup) -> None:
        before, self._config = self._config, setup.config
        self._homes |= _homes(setup.config)
        for name, (_, task) in list(self._running.items()):
            moved = setup.config.dbpools.get(name) != before.dbpools[name]
            if moved or setup.config.retention != before.retention:
                task.cancel()
                del self._running[name]
        self._start_missing()

    def checks(self) -> dict[str, Check]:
        """The cause can name a server and its user, and anyone may ask for our health."""
        return {
            f"projector:{name}": Check(projector.trouble and "waiting; see the log")
            for name, (projector, _) in self._running.items()
        }

    def observe(self) -> None:
        _LAG.clear()
        _UP.clear()
        for name, (projector, _) in self._running.items():
            _LAG.labels(name).set(projector.lag)
            _UP.labels(name).set(projector.trouble is None)

    def _start_missing(self) -> None:
        for database in Databases(self._config):
            if (name := database.name) not in self._running:
                projector = Projector(self._config, self._deployment, database, self._serves(name))
                self._running[name] = projector, self._group.create_task(projector.run())

    def _serves(self, pool: str) -> Callable[[str | None], bool]:
        return lambda tenant: (self._homes.get(tenant or "") or self._home_of(tenant)) == pool

    def _home_of(self, stranger: str | None) -> str:
        # A worker can know a new tenant before we do, and its rows must not go to the wrong place.
        if stranger and not self._reloader.trouble and self._reloader.source.files_changed():
            raise NotifyError("The configuration has changed, and is about to be read.", "")
        return self._config.dbpool_of(None)


def _homes(config: Config) -> dict[str, str]:
    return {tenant: config.dbpool_of(tenant) for tenant in config.tenants}
