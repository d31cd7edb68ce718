"""A large history in Postgres: real notifications of every kind, and then copies made in SQL."""

import asyncio
from datetime import UTC, datetime, timedelta

from bench import workload

ORIGINALS = 2000
_SPAN = timedelta(days=30)


def _id_of(key):
    """The service's own rule, so that a copy's key leads to its id."""
    name = f"convert_to(d.tenant, 'UTF8') || '\\x00'::bytea || convert_to({key}, 'UTF8')"
    return f"left(encode(sha256({name}), 'hex'), 32)"


_KEY = "d.idempotency_key || '-' || copy"
_ID = _id_of(_KEY)
_OUTBOX_ID = f"d.generation || '-' || {_ID}"
_PROVIDER_ID = "md5(d.provider_message_id || copy)"
# For each table: the join to the original's delivery `d`, and the columns in which a copy differs.
_COPIES = {
    "delivery": (
        "(t.id, t.generation) = (d.id, d.generation)",
        {
            "id": _ID,
            "idempotency_key": _KEY,
            "outbox_id": _OUTBOX_ID,
            "provider_message_id": _PROVIDER_ID,
            "recipient_hash": "md5(d.recipient_hash || copy / 5)",  # Five messages a person.
            **{
                column: f"d.{column} - copy * {{step}}"
                for column in ("requested_at", "accepted_at", "updated_at", "finished_at")
            },
        },
    ),
    "delivery_attempt": (
        "t.delivery_id = d.id",
        {"delivery_id": _ID, "provider_message_id": _PROVIDER_ID},
    ),
    "outbox": ("t.id = d.outbox_id", {"id": _OUTBOX_ID}),
}


async def send_originals(service):
    """Needs tenants with `sendgrid` and `twilio`. Gives the keys that reach the provider."""
    delivered, sent = workload.keys(1600), workload.keys(100, "text")
    tomorrow = (datetime.now(UTC) + timedelta(days=1)).isoformat()
    await service.suppress(100)
    await service.let_consent_spread()
    await service.submit(
        workload.emails(delivered)
        + workload.texts(sent)
        + workload.emails(workload.keys(100, "bad"))
        + workload.emails(workload.keys(100, "gone"), tenants=1)
        + workload.emails(workload.keys(100, "later"), send_at=tomorrow)
    )
    settled = "finished_at IS NOT NULL OR status = 'sent' OR waiting_for = 'send_at'"
    await service.reach(ORIGINALS, settled)
    return delivered + sent


async def multiply(service, times):
    """The copies are spread over the past month, and are written oldest first, as real rows are."""
    await service.database.execute("CREATE SCHEMA originals")
    for table in _COPIES:
        await service.database.execute(f"CREATE TABLE originals.{table} AS TABLE {table}")
        await service.database.execute(f"ANALYZE originals.{table}")
    await asyncio.gather(*(_copy(service, table, times) for table in _COPIES))
    await service.database.execute("DROP SCHEMA originals CASCADE")
    await service.database.execute("CHECKPOINT")


async def _copy(service, table, times):
    join, changes = _COPIES[table]
    described = await service.database.execute(f"SELECT * FROM {table} LIMIT 0")
    values = [changes.get(column.name, f't."{column.name}"') for column in described.description]
    # OFFSET 0 keeps the series as the outer loop, which gives the order without a sort.
    insert = f"""
        INSERT INTO {table} SELECT made.* FROM generate_series({times - 1}, 1, -1) AS copy,
        LATERAL (
            SELECT {", ".join(values)}
            FROM originals.{table} AS t JOIN originals.delivery AS d ON {join} OFFSET 0
        ) AS made
    """
    await service.sql(insert.format(step=f"interval '{(_SPAN / times).total_seconds()} s'"))
    await service.sql(f"VACUUM ANALYZE {table}")  # As autovacuum would have, along the way.
