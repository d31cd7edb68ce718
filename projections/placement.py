"""Which database has each tenant's rows, including tenants that have left the configuration."""

from typing import Self

from configuration.history_topic import read_history
from configuration.tenant_history import Tenants, present
from projections.database import QUERIES, Connection
from schemas.config import Config


class Placement:
    """Places a tenant by this process's configuration, or else by the deployment's history."""

    def __init__(self, config: Config, histories: Tenants) -> None:
        self.config, self._histories = config, histories
        self._ids = (
            {name: name for name in config.retired_tenants}  # Some left before any was recorded.
            | {name: tenant for tenant, history in histories.items() for name in history.names}
            | {tenant: tenant for tenant in (*config.tenants, *histories)}
            | config.tenant_ids
        )
        self.tenants = set(self._ids.values())

    @classmethod
    async def read(cls, config: Config) -> Self:
        return cls(config, (await read_history(config)).tenants)

    def tenant_id(self, name: str) -> str:
        return self._ids.get(name, name)

    def dbpool(self, tenant: str | None) -> str | None:
        """None if it is not known. A pool that is not configured may be any of these, renamed."""
        if tenant is None or tenant in self.config.tenants:
            return self.config.dbpool_of(tenant)
        last = self._histories[tenant].dbpool if tenant in self._histories else None
        return last if last in self.config.dbpools else None

    def region(self, tenant: str) -> str | None:
        """The last that was recorded."""
        return self._histories[tenant].region if tenant in self._histories else None

    def dbpools(self, tenant: str) -> set[str]:
        """Every one that it is known to have had."""
        held = present(self._histories[tenant].dbpools) if tenant in self._histories else {}
        return {*held, *filter(None, [self.dbpool(tenant)])}


class DatabaseTenants:
    """What one database takes of each tenant's records."""

    def __init__(self, placement: Placement, dbpool: str, with_rows: set[str]) -> None:
        self.placement = placement
        placed = {name: placement.dbpool(name) for name in (None, *placement.tenants, *with_rows)}
        # Only these have their addresses and content here.
        self.own = {tenant for tenant, pool in placed.items() if pool == dbpool}
        self.elsewhere = {t for t, pool in placed.items() if t and pool not in (None, dbpool)}
        # Their rows here are carried on to their end, and no new ones are added.
        self.moved_away = self.elsewhere & with_rows
        # A tenant with no known database keeps its history where that already is.
        self.with_history = self.own | (with_rows - self.elsewhere)

    @classmethod
    async def read(cls, config: Config, dbpool: str, connection: Connection) -> Self:
        placement = await Placement.read(config)
        rows = await (await connection.execute(QUERIES["tenants_with_rows"])).fetchall()
        return cls(placement, dbpool, {row["name"] for row in rows})

    def takes_rejections_of(self, tenant: str | None) -> bool:
        """The default database also takes those that name a tenant which never existed."""
        never_existed = tenant not in self.placement.tenants
        return tenant in self.with_history or (never_existed and None in self.own)

    async def settle(self, connection: Connection) -> None:
        """Note the tenants that are elsewhere, and delete the addresses of any that was here."""
        async with connection.transaction():
            await connection.execute("LOCK projector_offset IN EXCLUSIVE MODE")
            cursor = await connection.execute(QUERIES["note_absent"], [list(self.elsewhere)])
            if left := [row["tenant"] for row in await cursor.fetchall()]:
                await connection.execute(QUERIES["delete_suppressions_of"], [left])
            if moved := list(self.moved_away.intersection(left)):
                await connection.execute(QUERIES["delete_content_of"], [moved])

    async def has_arrivals(self, connection: Connection) -> bool:
        """Whether a tenant has moved here whose earlier records were passed over."""
        rows = await (await connection.execute(QUERIES["absent_tenants"])).fetchall()
        return any(row["tenant"] in self.own for row in rows)
