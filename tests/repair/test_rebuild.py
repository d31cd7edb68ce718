import asyncio
from datetime import UTC, datetime, timedelta

import pytest
from aiokafka import TopicPartition
from aiokafka.admin import RecordsToDelete

from delivery.identity import notification_id
from notify.client.operations import SuppressionRequest
from notify.repair.erase import erase_notifications
from projections.batch import TARGETS
from projections.pruning import Pruner
from projections.rebuild import Rebuild
from projections.shadow import TableDifference
from schemas.errors import NotifyError
from schemas.vocabulary import SuppressionReason
from streams.admin import admin_client
from streams.client.reader import Reader, places
from tests.harness import eventually, request

SANDBOX = {"providers": {"main": {"type": "sandbox"}}}
TABLES = [target.name for target in TARGETS]


async def contents(deployment, url=None):
    query = "SELECT t::text AS row FROM {} AS t ORDER BY 1"
    return {table: await deployment.sql(query.format(table), url=url) for table in TABLES}


def rebuild(tools, pool="main", progress=lambda *_: None):
    database = tools.databases.by_name[pool]
    return Rebuild(tools.config, tools.deployment_id, database, progress).run()


async def test_a_rebuild_restores_the_original_whatever_was_done_to_it(deployment, operator):
    second = await deployment.new_database(f"{deployment.name}_second")
    await deployment.create(
        tenants={"other": {**SANDBOX, "dbpool": "second"}},
        dbpools={"main": deployment.postgres, "second": second},
        default={"dbpool": "main"},
    )
    service = await deployment.start()
    tools = await operator()
    ada = tools.operations.recipient("acme", None, "no@example.com")
    await tools.operations.suppress([SuppressionRequest(ada, SuppressionReason.MANUAL, None)])
    await deployment.sql("CREATE VIEW mine AS SELECT id, status FROM delivery")
    await deployment.produce(
        *(request(n) for n in range(50)),
        request("dead", "fail@example.com"),
        request("bad", "nobody@"),
        request("theirs", tenant="other"),
    )
    await deployment.answers(53)
    await erase_notifications(tools.client, tools.databases, [notification_id("acme", "0")], "t")

    traffic = asyncio.create_task(deployment.produce(*(request(n) for n in range(50, 1500))))
    both = await asyncio.gather(rebuild(tools), rebuild(tools), return_exceptions=True)
    await traffic
    [refused] = [result for result in both if isinstance(result, Exception)]
    assert isinstance(refused, NotifyError)
    assert "another rebuild is running" in refused.cause
    await deployment.answers(1503)
    await deployment.rows(1499 + 1, "SELECT FROM outbox")
    await tools.caught_up()
    assert (await rebuild(tools)).tables == {}
    original, theirs = await contents(deployment), await contents(deployment, second)
    assert (len(original["delivery"]), len(theirs["delivery"])) == (1501, 1)

    await deployment.sql(
        "DELETE FROM delivery WHERE idempotency_key = '1';"
        "UPDATE delivery SET status = 'dead' WHERE idempotency_key = '2';"
        "DELETE FROM suppression;"
        "INSERT INTO outbox (id, tenant, recipient) SELECT generation || '-' || id, tenant, 'a@b.c'"
        " FROM delivery WHERE idempotency_key = '0'"
    )
    damaged = await contents(deployment)

    def crash(stage, done, total):
        if stage == "Comparing tables" and done == total - 1:
            raise RuntimeError("crashed")

    with pytest.raises(RuntimeError):
        await rebuild(tools, progress=crash)
    assert await contents(deployment) == damaged

    assert (await rebuild(tools)).tables == {
        "delivery": TableDifference(removed=0, corrected=1, added=1),
        "outbox": TableDifference(removed=1, corrected=0, added=0),
        "suppression": TableDifference(removed=0, corrected=0, added=1),
    }
    assert await contents(deployment) == original

    await service.stop()
    stopped, theirs = await contents(deployment), await contents(deployment, second)
    await deployment.sql(f"TRUNCATE {', '.join(TABLES)}; CREATE SCHEMA notify_rebuild")
    await deployment.sql("DELETE FROM delivery", url=second)
    results = await deployment.cli_json("rebuild")
    assert [result["dbpool"] for result in results] == ["main", "second"]
    for url, expected in ((None, stopped), (second, theirs)):
        rebuilt = await contents(deployment, url)
        assert rebuilt | {"projector_offset": None} == expected | {"projector_offset": None}
    assert len(await deployment.sql("SELECT * FROM mine")) == 1501
    assert not await deployment.sql("SELECT FROM pg_namespace WHERE nspname = 'notify_rebuild'")


async def test_rows_older_than_the_log_are_kept_and_carried_on(deployment, operator):
    await deployment.create()
    projector, _ = await asyncio.gather(
        deployment.start("--roles", "projector"), deployment.start("--roles", "worker")
    )
    tools = await operator()
    tomorrow = (datetime.now(UTC) + timedelta(days=1)).isoformat()
    await deployment.produce(request("old"), request("waiting", send_at=tomorrow))
    await deployment.rows(
        2, "SELECT FROM delivery WHERE finished_at IS NOT NULL OR timer_at > now() + '1h'"
    )
    await projector.stop()
    kafka = tools.config.kafka
    async with Reader(kafka, dict.fromkeys(places(kafka, [tools.setup.topics.log]))) as reader:
        ends = await reader.ends()
    async with admin_client(tools.config) as admin:
        await admin.delete_records(
            {TopicPartition(*p): RecordsToDelete(n) for p, n in ends.items()}
        )
    await tools.operations.cancel(notification_id("acme", "waiting"), None)
    await deployment.produce(request("new"))
    await deployment.answers(3)

    result = await rebuild(tools)

    rows = await deployment.sql("SELECT idempotency_key, status FROM delivery")
    statuses = dict(row.values() for row in rows)
    assert statuses == {"old": "delivered", "waiting": "cancelled", "new": "delivered"}
    assert len(await deployment.sql("SELECT FROM delivery_attempt")) == 2
    assert result.was_behind
    assert result.kept_until


async def test_old_history_is_pruned_and_a_rebuild_does_not_bring_it_back(deployment, operator):
    await deployment.create()  # The topic keeps its ten years, so the log outlasts the rows.
    deployment.configure(retention={"history": "1s", "content": "100ms"})
    await deployment.start()
    tools = await operator()
    tomorrow = (datetime.now(UTC) + timedelta(days=1)).isoformat()
    await deployment.produce(
        request("old"),
        request("open", send_at=tomorrow),
        request("redrivable", "fail@example.com"),
        request("bad", "nobody@"),
    )
    await deployment.answers(3)
    await tools.caught_up()

    async def pruned():
        held = await contents(deployment)
        tables = ("delivery", "delivery_attempt", "notification_audit", "rejection")
        return [len(held[table]) for table in tables] == [2, 1, 0, 0]

    await eventually(pruned, every=0.2)
    assert (await rebuild(tools)).tables == {}
    rows = await deployment.sql("SELECT idempotency_key AS key FROM delivery ORDER BY 1")
    assert [row["key"] for row in rows] == ["open", "redrivable"]


async def test_pruning_goes_through_every_tenant_in_batches(deployment, operator):
    await deployment.create(watch=False)
    ages = "FROM generate_series(0, 9) AS n, LATERAL (SELECT now() - n * interval '1d' AS at) AS t"
    for statement in (
        "notification_audit SELECT 0, n, at, nullif(n - n / 3 * 3, 0), 'PAUSE', 'a', NULL, '{}'",
        "provider_receipt SELECT 'acme', 'main', n, 'sent', 'sent', NULL, 'poll', NULL, NULL, at",
        "list SELECT n, 'acme', n, 1, at",
        "list_refusal SELECT n, 1, 'invalid_member', 'x'",
    ):
        await deployment.sql(f"INSERT INTO {statement} {ages}")
    pruner = Pruner(timedelta(hours=36), batch=3)

    async with (await operator()).databases.of(None).connect() as connection:

        async def pruned():
            await pruner.prune_some(connection)
            return len(await deployment.sql("SELECT FROM list")) == 2

        await eventually(pruned)

    held = await contents(deployment)
    assert [len(held[t]) for t in ("notification_audit", "provider_receipt", "list_refusal")] == [
        2
    ] * 3
