"""Bringing the topics and every database up to date."""

from hashlib import sha256

import msgspec

from configuration.removals import check_removals
from configuration.setup import Setup
from notify.client.client import Client
from projections.database import Databases
from projections.schema import Migration, migrate_database
from schemas.config import Config
from schemas.log import PlanApplied
from schemas.vocabulary import Record
from streams.admin import TopicChange, migrate_topics
from streams.topics import TableName

_APPLY_LOCK = 0x6E6F746966A0


class StalePlan(Exception):
    pass


class DatabasePlan(Record):
    dbpool: str
    migrations: list[Migration]


class MigrationPlan(Record):
    """The pending changes to topics and databases."""

    topics: list[TopicChange]
    databases: list[DatabasePlan]

    @property
    def empty(self) -> bool:
        return not self.steps

    @property
    def id(self) -> str:
        """A hash of what is pending, so no plan is stored and any server can apply one."""
        return sha256(msgspec.json.encode(self, order="sorted")).hexdigest()[:32]

    @property
    def steps(self) -> list[str]:
        migrations = [f"{d.dbpool}: {step.name}" for d in self.databases for step in d.migrations]
        return [f"topic {change.topic}" for change in self.topics] + migrations


async def migrate_all(config: Config, *, apply: bool) -> MigrationPlan:
    """What was pending."""
    databases = Databases(config)
    topics = await migrate_topics(config, apply=apply)
    plans = [DatabasePlan(d.name, await migrate_database(d, apply=apply)) for d in databases]
    return MigrationPlan(topics, plans)


async def migrate_checked(setup: Setup, *, apply: bool) -> MigrationPlan:
    """What was pending. A configuration that would orphan consent changes nothing."""
    topics = setup.topics
    needed = (topics.deployment, topics.log, topics.changelog(TableName.CONSENT))
    pending = await migrate_topics(setup.config, apply=False)
    is_new = any(change.create and change.topic in needed for change in pending)
    if not is_new:
        await check_removals(setup, record=False)
    plan = await migrate_all(setup.config, apply=apply)
    if apply:
        await check_removals(setup, record=True)
    return plan


async def apply_plan(client: Client, plan_id: str, actor: str) -> MigrationPlan:
    """Of two calls at once, on any servers, one applies it and the other finds it stale."""
    config = client.setup.config
    async with Databases(config).of(None).connect() as connection, connection.transaction():
        await connection.execute("SELECT pg_advisory_xact_lock(%s)", [_APPLY_LOCK])
        if (await migrate_all(config, apply=False)).id != plan_id:
            raise StalePlan
        plan = await migrate_all(config, apply=True)
    await audit_migration(client, plan, actor)
    return plan


async def audit_migration(client: Client, applied: MigrationPlan, actor: str) -> None:
    if not applied.empty:
        await client.audit(PlanApplied, actor, plan=applied.id, steps=applied.steps)
