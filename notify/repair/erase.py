"""Deleting addresses and content on demand. The delivery record and any suppression remain."""

from collections.abc import Sequence
from typing import Any

from delivery.state import Notification
from notify.client.client import Client, operator_fields
from notify.client.operations import HashedAddress, enforce
from notify.repair.projected import projected
from notify.repair.redrive import CHUNK
from projections.database import REPAIR_QUERIES, Databases
from projections.fold import decode_snapshot
from schemas.commands import Erase
from schemas.consent import CancelRule
from schemas.errors import NotifyError
from schemas.log import EraseAnswered
from schemas.vocabulary import Record
from streams.topics import RAW_RETENTION


class ErasureResult(Record):
    command_id: str
    erased: int  # Notifications that still had content.
    not_found: list[str]


async def erase_recipient(
    client: Client, databases: Databases, recipient: HashedAddress, actor: str
) -> ErasureResult:
    """All that was requested for them until now. It returns once Postgres no longer has it."""
    config, envelope = client.setup.config, operator_fields(actor)
    database = databases.of(recipient.tenant)
    # The rule covers what is not a notification yet: unread requests, and members of lists.
    rule = CancelRule(
        id=envelope["command_id"],
        tenant=recipient.tenant,
        cutoff=envelope["at"],
        keep_until=envelope["at"] + RAW_RETENTION + config.retention.idempotency,
        recipient=recipient.hash,
        erase=True,
    )
    await enforce(client, envelope, rule)
    await projected(config, database)
    rows = await database.fetch(
        REPAIR_QUERIES["content_of_recipient"], {"hash": recipient.hash, "cutoff": rule.cutoff}
    )
    erased = await _erase(client, envelope, [row["id"] for row in rows], recipient.tenant)
    await projected(config, database)
    return ErasureResult(rule.id, erased, [])


async def erase_notifications(
    client: Client, databases: Databases, ids: Sequence[str], actor: str, tenant: str | None = None
) -> ErasureResult:
    """A digest and its items hold the same content, so each is erased with the other."""
    config, envelope = client.setup.config, operator_fields(actor)
    searched = [databases.of(tenant)] if tenant else list(databases)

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
    erased = await _erase(client, envelope, items, tenant)
    erased += await _erase(client, envelope, sorted(set(ids).difference(items)), tenant)
    # Only now, since an erased item can join no digest.
    states = await look_up([*ids, *items])
    if digests := {state.digest_id for state in states if state.digest_id}.difference(ids):
        erased += await _erase(client, envelope, sorted(digests), tenant)
        for database in searched:
            await projected(config, database)
    return ErasureResult(
        envelope["command_id"], erased, sorted(set(ids) - {state.id for state in states})
    )


async def _erase(
    client: Client, envelope: dict[str, Any], ids: list[str], tenant: str | None
) -> int:
    erased = 0
    for first in range(0, len(ids), CHUNK):
        chunk = ids[first : first + CHUNK]
        commands = [Erase(**envelope, notification_id=name, tenant=tenant) for name in chunk]
        answers = await client.execute_all(envelope["command_id"], commands, EraseAnswered)
        erased += sum(answer.changed for answer in answers)
    return erased
