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
    """Runs one projector for each database, and follows changes to the configuration."""

    def __init__(self, reloader: Reloader, deployment_id: str) -> None:
        self._reloader, self._deployment = reloader, deployment_id
        self._config = reloader.setup.config
        # A tenant that leaves the configuration keeps its database, as its messages are held.
        self._tenant_pools = _tenant_pools(self._config)
        self._running: dict[str, tuple[Projector, asyncio.Task[None]]] = {}
        self._group = asyncio.TaskGroup()

    async def run(self) -> None:
        async with self._group:
            self._start_missing()
            await self._reloader.run()

    async def reload(self, setup: Setup) -> None:
        before, self._config = self._config, setup.config
        self._tenant_pools |= _tenant_pools(setup.config)
        for name, (_, task) in list(self._running.items()):
            moved = setup.config.dbpools.get(name) != before.dbpools[name]
            if moved or setup.config.retention != before.retention:
                task.cancel()
                del self._running[name]
        self._start_missing()

    def checks(self) -> dict[str, Check]:
        """The cause is left out: it can name a server and its user, and health is public."""
        return {
            f"projector:{name}": Check(projector.error and "waiting; see the log")
            for name, (projector, _) in self._running.items()
        }

    def observe(self) -> None:
        _LAG.clear()
        _UP.clear()
        for name, (projector, _) in self._running.items():
            _LAG.labels(name).set(projector.lag)
            _UP.labels(name).set(projector.error is None)

    def _start_missing(self) -> None:
        for database in Databases(self._config):
            if (name := database.name) not in self._running:
                projector = Projector(self._config, self._deployment, database, self._serves(name))
                self._running[name] = projector, self._group.create_task(projector.run())

    def _serves(self, pool: str) -> Callable[[str | None], bool]:
        return lambda tenant: (
            (self._tenant_pools.get(tenant or "") or self._pool_of_unknown(tenant)) == pool
        )

    def _pool_of_unknown(self, tenant: str | None) -> str:
        # A worker can know a new tenant before we do, and its rows must not go to the wrong place.
        if tenant and not self._reloader.error and self._reloader.source.files_changed():
            raise NotifyError("The configuration has changed, and is about to be read.", "")
        return self._config.dbpool_of(None)


def _tenant_pools(config: Config) -> dict[str, str]:
    return {tenant: config.dbpool_of(tenant) for tenant in config.tenants}
