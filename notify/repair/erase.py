"""Deleting addresses and content on demand. The delivery record and any suppression remain."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from delivery.addresses import likely_channel, normalise
from delivery.identity import ID_LENGTH
from delivery.policy import Policy
from delivery.state import Notification
from notify.client.client import Client, operator_fields
from notify.client.operations import HashedAddress, enforce, hashed_address, require_configured
from notify.repair.projected import projected
from notify.repair.redrive import CHUNK
from projections.database import QUERIES, REPAIR_QUERIES, Database, Databases, DatabaseUnavailable
from projections.fold import decode_snapshot
from projections.placement import Placement
from schemas.commands import Erase
from schemas.config import Config
from schemas.consent import CancelRule
from schemas.content import Content
from schemas.errors import BadInput, NotifyError
from schemas.log import EraseAnswered
from schemas.vocabulary import Channel, Record
from streams.client.connection import explained
from streams.client.reader import Reader, places
from streams.table import is_row
from streams.topics import RAW_RETENTION, TableName, Topics

_decode_content = msgspec.json.Decoder(Content).decode


class ErasureResult(Record):
    command_id: str
    erased: int  # Notifications that still had content.
    not_found: list[str]
    unreached: tuple[str, ...] = ()  # Dbpools that the tenant has had, and that are not configured.


async def erasable_tenant(databases: Databases, name: str) -> str:
    """The id of a tenant that is configured, or once was."""
    config = databases.config
    placement = await Placement.read(config)
    tenant = placement.tenant_id(name)
    known = placement.tenants
    if tenant not in known and not await _searched(databases, placement, tenant, only_if_rows=True):
        require_configured("tenant", tenant, known)
    return tenant


async def erasable_recipient(
    policy: Policy, tenant: str, channel: Channel | None, to: str
) -> HashedAddress:
    """A removed tenant's national numbers are read in the region that it last had."""
    if tenant not in policy.config.tenants and (kind := channel or likely_channel(to)):
        region = (await Placement.read(policy.config)).region(tenant)
        address = normalise(kind, to, region).identity
        return HashedAddress(tenant, address, policy.hasher.of(tenant, address))
    return hashed_address(policy, tenant, channel, to)


async def erase_recipient(
    client: Client, databases: Databases, recipient: HashedAddress, actor: str
) -> ErasureResult:
    """All that was requested for them until now. It returns once Postgres no longer has it."""
    config, envelope, tenant = client.setup.config, operator_fields(actor), recipient.tenant
    # The rule covers what is not a notification yet: unread requests, and members of lists.
    rule = CancelRule(
        id=envelope["command_id"],
        tenant=tenant,
        cutoff=envelope["at"],
        keep_until=envelope["at"] + RAW_RETENTION + config.retention.idempotency,
        recipient=recipient.hash,
        erase=True,
    )
    await enforce(client, envelope, rule)
    placement = await Placement.read(config)
    searched = await _searched(databases, placement, tenant)
    wanted, ids = {"hash": recipient.hash, "cutoff": rule.cutoff}, set()
    complete = False  # Whether its own database has all of its rows.
    for database in searched:
        await projected(config, database)
        # Asked first, since a rebuild may end between the two queries.
        if database.name == placement.dbpool(tenant):
            complete = {"tenant": tenant} not in await database.fetch(QUERIES["absent_tenants"])
        rows = await database.fetch(REPAIR_QUERIES["content_of_recipient"], wanted)
        ids |= {row["id"] for row in rows}
    if not complete:
        ids |= await _content_in_kafka(config, recipient)
    erased = await _erase(client, envelope, sorted(ids), tenant)
    for database in searched:
        await projected(config, database)
    return ErasureResult(rule.id, erased, [], _unreached(placement, {tenant}))


async def erase_notifications(
    client: Client, databases: Databases, ids: Sequence[str], actor: str, tenant: str | None = None
) -> ErasureResult:
    """A digest and its items hold the same content, so each is erased with the other."""
    config, envelope = client.setup.config, operator_fields(actor)
    placement = await Placement.read(config)
    searched = await _searched(databases, placement, tenant) if tenant else list(databases)

    async def look_up(names: Sequence[str]) -> list[Notification]:
        wanted, rows = {"ids": list(names), "tenant": tenant}, []
        for database in searched:
            await projected(config, database)
            rows += await database.fetch(REPAIR_QUERIES["snapshots_by_id"], wanted)
        return [decode_snapshot(row["snapshot"]) for row in rows]

    # Items go before their digest, or they would leave it and be sent in another.
    try:
        items = sorted({item for state in await look_up(ids) for item in state.items})
    except NotifyError:
        await _erase(client, envelope, list(ids), tenant)  # Stop them, though Postgres is down.
        raise
    answers = await _answers(client, envelope, items, tenant)
    answers += await _answers(client, envelope, sorted(set(ids).difference(items)), tenant)
    # Only now, since an erased item can join no digest.
    states = await look_up([*ids, *items])
    if digests := {state.digest_id for state in states if state.digest_id}.difference(ids):
        answers += await _answers(client, envelope, sorted(digests), tenant)
        for database in searched:
            await projected(config, database)
    erased = {answer.target for answer in answers if answer.changed}
    owners = {*(state.tenant for state in states), *(a.tenant for a in answers if a.tenant)}
    not_found = sorted(set(ids) - erased - {state.id for state in states})
    return ErasureResult(
        envelope["command_id"], len(erased), not_found, _unreached(placement, owners)
    )


async def _searched(
    databases: Databases, placement: Placement, tenant: str, *, only_if_rows: bool = False
) -> list[Database]:
    """Those that it is known to have had, and any other that holds its rows from before that."""
    had, searched = placement.dbpools(tenant), []
    for database in databases:
        try:
            query = REPAIR_QUERIES["any_row_of_tenant"]
            if database.name in had or await database.fetch(query, {"tenant": tenant}):
                searched.append(database)
        except DatabaseUnavailable:
            # Another tenant's database being down is no matter, unless it could be this one's.
            if not had and not only_if_rows:
                searched.append(database)
    return searched


def _unreached(placement: Placement, tenants: set[str]) -> tuple[str, ...]:
    had = {dbpool for tenant in tenants for dbpool in placement.dbpools(tenant)}
    return tuple(sorted(had - placement.config.dbpools.keys()))


async def _content_in_kafka(config: Config, recipient: HashedAddress) -> set[str]:
    """For a tenant whose database is unknown or still filling. It reads the whole changelog."""
    starts = dict.fromkeys(places(config.kafka, [Topics(config).changelog(TableName.OUTBOX)]))
    ids = set()
    with explained(config.kafka):
        async with Reader(config.kafka, starts, wait_ms=20) as reader:
            async for records in reader.until(await reader.ends()):
                for record in records:
                    stored = record.value if is_row(record.key) else None
                    if stored and _is_for(_decode_content(stored), recipient):
                        ids.add((record.key or b"")[-ID_LENGTH:].decode())
    return ids


def _is_for(content: Content, recipient: HashedAddress) -> bool:
    for step in (content, *content.fallback) if content.tenant == recipient.tenant else ():
        with suppress(BadInput):
            if normalise(step.channel, step.to, None).identity == recipient.address:
                return True
    return False


async def _erase(
    client: Client, envelope: dict[str, Any], ids: list[str], tenant: str | None
) -> int:
    return sum(answer.changed for answer in await _answers(client, envelope, ids, tenant))


async def _answers(
    client: Client, envelope: dict[str, Any], ids: list[str], tenant: str | None
) -> list[EraseAnswered]:
    answers = []
    for first in range(0, len(ids), CHUNK):
        chunk = ids[first : first + CHUNK]
        commands = [Erase(**envelope, notification_id=name, tenant=tenant) for name in chunk]
        answers += await client.execute_all(envelope["command_id"], commands, EraseAnswered)
    return answers
