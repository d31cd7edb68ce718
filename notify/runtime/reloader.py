"""Reloading a changed configuration, or keeping the old one and reporting why."""

import asyncio
import math
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

import structlog

from configuration.removals import UndeclaredRemoval, check_removals
from configuration.setup import Setup
from configuration.source import ConfigSource
from notify.monitoring.status import Check
from projections.database import Databases
from schemas.config import Config
from schemas.errors import NotifyError, describe_bug

log = structlog.get_logger()
FIXED_KEYS = (
    "kafka",
    "hash_key",
    "state_dir",
    "redis",
    "ratelimit_store",
    "schema_registry",
    "event_format",
)
_POLL_EVERY = 1.0
# A refused configuration is retried, since its fix may be in a file that we do not watch yet.
_RETRY_EVERY = 3.0


class Reloader:
    """Watches the configuration, and passes each valid change to its listeners."""

    def __init__(self, source: ConfigSource, setup: Setup) -> None:
        self.source, self.setup = source, setup
        # Each is given the new setup, in order. Only the first may refuse it, by raising.
        self.listeners: list[Callable[[Setup], Awaitable[None]]] = []
        self.on_refusal: Callable[[str], None] = lambda cause: None
        self.error: str | None = None
        self._requested = asyncio.Event()
        self._retry_at = 0.0
        self._reloading = False

    def request_reload(self) -> None:
        self._requested.set()

    def behind(self) -> bool:
        """Whether there is a newer configuration than the one in force."""
        return self._reloading or self.error is not None or self.source.files_changed()

    def checks(self) -> dict[str, Check]:
        return {"config": Check(self.error and f"keeping the old one: {self.error}")}

    async def run(self) -> None:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._requested.wait(), _POLL_EVERY)
            due = self._requested.is_set() or (self.error and time.monotonic() > self._retry_at)
            self._requested.clear()
            try:
                if due or await self.source.changed():
                    self._reloading = True
                    await self._reload()
            except UndeclaredRemoval as error:
                self._refuse(error.cause)
                self._retry_at = math.inf  # Finding it can mean reading all consent.
            except NotifyError as error:
                self._refuse(error.cause)
            except Exception as error:
                self._refuse(f"a fault in Notify ({describe_bug(error)})")
            self._reloading = False

    async def _reload(self) -> None:
        await self.source.settle()
        setup = await self.source.load()
        _check_change(self.setup.config, setup.config)
        await check_and_record(setup, replacing=self.setup)
        for listener in self.listeners:
            await listener(setup)
        self.setup, self.error = setup, None
        log.info("config.reloaded", config=setup.policy.version, pid=os.getpid())

    def _refuse(self, cause: str) -> None:
        if cause != self.error:
            log.error("config.reload_refused", cause=cause, config=self.setup.policy.version)
            self.on_refusal(cause)
        self.error, self._retry_at = cause, time.monotonic() + _RETRY_EVERY


async def check_and_record(setup: Setup, replacing: Setup | None = None) -> None:
    """Every process does this before it uses a configuration. It raises if that is refused."""
    # This may be the very file that 0.1.0 ran with, and it must start. `migrate` refuses orphans.
    for warning in await check_removals(
        setup, record=True, replacing=replacing, allow_orphans=True
    ):
        log.warning("config.orphaned_consent", cause=warning)


async def update_pools(databases: Databases, config: Config) -> None:
    """Make a process's pools match a configuration. Unchanged ones stay open."""
    before, old = databases.config.dbpools, databases.by_name
    kept = {name: old[name] for name, url in config.dbpools.items() if before.get(name) == url}
    databases.config, databases.by_name = config, Databases(config, pooled=True).by_name | kept
    for name in old.keys() - kept:
        await old[name].close()


def _check_change(old: Config, new: Config) -> None:
    fixed = [key for key in FIXED_KEYS if getattr(old, key) != getattr(new, key)]
    fixed += [
        f"tenants.{name}.dbpool"
        for name in old.tenants
        if name in new.tenants and old.dbpool_of(name) != new.dbpool_of(name)
    ]
    if fixed:
        cause = f"{', '.join(fixed)}: cannot change while the service runs; restart it."
        raise NotifyError(cause, "")
    Databases(new)  # It refuses a URL that is not Postgres's.
