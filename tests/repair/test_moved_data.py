"""Tenants that leave or move, backups that are restored, and topics that are replaced."""

import asyncio
from datetime import UTC, datetime, timedelta

import msgspec
from aiokafka import AIOKafkaProducer
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from configuration.file import load_config
from notify.client.migration import migrate_all
from notify.client.operations import SuppressionRequest
from projections import schema
from projections.database import Database
from projections.rebuild import REBUILD_LOCK
from schemas.consent import RecipientRow, SuppressionEntry, Switch
from schemas.vocabulary import SuppressionReason
from streams.admin import admin_client, check_topics, topic_identities
from streams.client.reader import Reader, places
from tests.harness import eventually, request

SANDBOX = {"providers": {"main": {"type": "sandbox"}}}
ADA, BOB, EVE = (f"{name}@example.com" for name in ("ada", "bob", "eve"))
TOMORROW = (datetime.now(UTC) + timedelta(days=1)).isoformat()
PERSONAL = "SELECT tenant FROM outbox UNION ALL SELECT tenant FROM suppression"


async def two_pools(deployment):
    own = await deployment.new_database(f"{deployment.name}_own")
    return own, {
        "dbpools": {"main": deployment.postgres, "own": own},
        "default": {"dbpool": "main"},
    }


async def suppress(tools, tenant, to):
    recipient = tools.operations.recipient(tenant, None, to)
    await tools.operations.suppress([SuppressionRequest(recipient, SuppressionReason.MANUAL, None)])
    return recipient


async def test_a_removed_tenants_rows_stay_in_its_database_and_can_be_erased(deployment, operator):
    own, pools = await two_pools(deployment)
    await deployment.create(tenants={"bank": SANDBOX | {"dbpool": "own", "region": "GB"}}, **pools)
    service = await deployment.start()
    tools = await operator()
    await suppress(tools, "bank", EVE)
    await deployment.produce(
        request("a", "+442079460123", tenant="bank", channel="sms"),
        request("b", BOB, tenant="bank"),
    )
    await deployment.rows(3, PERSONAL, url=own)
    await deployment.answers(2)
    await service.stop()

    # The shared database reads everything again, and so does a rebuild.
    await deployment.sql("TRUNCATE projector_offset")
    deployment.configure(retired_tenants=["bank"], **pools)
    await deployment.start()
    await (await operator()).caught_up()
    await deployment.cli("rebuild")

    assert await deployment.sql(f"{PERSONAL} UNION ALL SELECT tenant FROM delivery") == []
    assert len(await deployment.sql(PERSONAL, url=own)) == 3
    await deployment.cli("verify")
    erased = await deployment.cli_json("erase", "--tenant=bank", "--to=020 7946 0123", "--yes")
    assert erased["erased"] == 1
    assert await deployment.sql("SELECT recipient FROM outbox", url=own) == [{"recipient": BOB}]

    deployment.configure(retired_tenants=["bank"])
    said = await deployment.cli("erase", "--tenant=bank", "--to", BOB, "--yes", succeeds=False)
    assert "Notifications erased: 1" in said and "Nothing was erased in own" in said


async def test_a_tenant_that_moves_takes_its_rows_and_leaves_no_address(deployment, operator):
    own, pools = await two_pools(deployment)
    await deployment.create(**pools)
    service = await deployment.start()
    tools = await operator()
    await suppress(tools, "acme", EVE)
    await deployment.produce(request("sent", ADA), request("open", BOB, send_at=TOMORROW))
    await deployment.rows(3, PERSONAL)
    await tools.caught_up()
    await service.stop()

    deployment.configure(SANDBOX | {"dbpool": "own"}, **pools)
    await deployment.start()

    await deployment.rows(3, PERSONAL, url=own)
    await deployment.rows(0, PERSONAL)
    await deployment.produce(request("new", ADA))
    await deployment.answers(2)
    assert (await deployment.cli_json("erase", "--to", BOB, "--yes"))["erased"] == 1
    ended = "SELECT idempotency_key FROM delivery WHERE finished_at IS NOT NULL"
    assert [len(await deployment.sql(ended, url=url)) for url in (None, own)] == [2, 3]
    assert len((await (await operator()).explain("open")).stories) == 1
    await deployment.cli("verify")

    deployment.configure(SANDBOX | {"dbpool": "own"}, dbpools={"own": own})
    said = await deployment.cli("erase", "--to", ADA, "--yes", succeeds=False)
    assert "Notifications erased: 2" in said and "Nothing was erased in main" in said
    await deployment.cli("migrate", "--forget-dbpool=main")

    # As while the database is still being filled. The lock keeps the rebuild from ending that.
    await deployment.produce(request("late", ADA))
    await deployment.rows(3, ended + " AND idempotency_key <> 'open'", url=own)
    async with Database("own", own).connect() as connection:
        await connection.execute("SELECT pg_advisory_lock(%s)", [REBUILD_LOCK])
        await connection.execute("INSERT INTO absent_tenant VALUES ('acme'); DELETE FROM delivery")
        assert (await deployment.cli_json("erase", "--to", ADA, "--yes"))["erased"] == 1


async def test_a_backup_older_than_the_tombstones_keeps_nothing_deleted(deployment, operator):
    await deployment.create()
    projector = await deployment.start("--roles", "projector")
    await deployment.start("--roles", "worker")
    tools = await operator()
    await suppress(tools, "acme", EVE)
    for channel in ("sms", "push"):
        await tools.operations.pause(Switch("acme", channel), None)
    await deployment.produce(request("kept"))
    held = f"{PERSONAL} UNION ALL SELECT tenant FROM pause"
    await deployment.rows(4, held)

    async def restore(caught_up_at):
        """Rows that the changelogs no longer mention, as after compaction."""
        await projector.stop()
        await deployment.sql(
            "INSERT INTO pause VALUES ('~pause/acme//', 'acme', NULL, NULL, NULL, now());"
            "INSERT INTO outbox (id, tenant, recipient) VALUES ('old', 'acme', 'a@b.c');"
            "INSERT INTO suppression VALUES"
            " ('old', 'manual', 'all', 'acme', 'a@b.c', 'cli', now(), NULL, '');"
            f"UPDATE projector_topic SET caught_up_at = {caught_up_at}"
        )
        return await deployment.start("--roles", "projector")

    projector = await restore("NULL")  # 0.1.0 noted no time.
    await deployment.rows(4, held)
    async with admin_client(tools.config) as admin:
        settings = {"cleanup.policy": "compact", "delete.retention.ms": "3600000"}
        topics = [tools.setup.topics.changelog(name) for name in ("outbox", "consent")]
        await admin.alter_configs(
            [ConfigResource(ConfigResourceType.TOPIC, topic, settings) for topic in topics]
        )
    projector = await restore("now() - interval '2 hours'")
    await deployment.rows(4, held)
    assert not await deployment.sql("SELECT FROM pause WHERE channel IS NULL")


async def make_again(tools, topic):
    async with admin_client(tools.config) as admin:
        await admin.delete_topics([topic])

        async def gone():
            return topic not in await admin.list_topics()

        await eventually(gone)
    await migrate_all(tools.config, apply=True)


async def mirror(tools, topic):
    """Make the topic again with its committed records, which then have lower offsets."""
    kafka = tools.config.kafka
    async with Reader(kafka, dict.fromkeys(places(kafka, [topic])), wait_ms=20) as reader:
        records = [record async for some in reader.until(await reader.ends()) for record in some]
    await make_again(tools, topic)
    async with AIOKafkaProducer(bootstrap_servers=kafka.bootstrap) as producer:
        for record in records:
            await producer.send(topic, record.value, record.key, record.partition, record.timestamp)


async def test_after_a_mirror_nothing_is_skipped_or_applied_twice(deployment, operator):
    await deployment.create(watch=False)
    service = await deployment.start()
    tools = await operator()
    for number in range(6):  # Each transaction's marker takes an offset, which a mirror drops.
        await suppress(tools, "acme", f"{number}@example.com")
    await deployment.produce(*(request(n, "fail@example.com") for n in range(8)))
    await deployment.rows(8, "SELECT FROM delivery WHERE status = 'dead'")
    await service.stop()
    log = tools.setup.topics.log
    before = await topic_identities(tools.config, [log, "no.such.topic"])

    await mirror(tools, log)
    worker = await deployment.start("--roles", "worker")
    await deployment.produce(*(request(n, "fail@example.com") for n in range(8, 40)))
    await deployment.watch()
    await deployment.answers(40)
    await worker.stop()
    await deployment.start("--roles", "projector")

    await deployment.rows(40, "SELECT FROM delivery WHERE status = 'dead' AND attempts = 1")
    audited = "SELECT count(*) FROM notification_audit GROUP BY event_type ORDER BY event_type"
    assert await deployment.sql(audited) == [{"count": 40}, {"count": 6}]
    after = await topic_identities(tools.config, [log])
    assert list(before) == [log] and before[log].partitions == deployment.partitions
    assert len(after[log].id) == 32 and after[log].id != before[log].id
    assert [result["differed"] for result in await deployment.cli_json("rebuild")] == [0]


async def test_the_last_copy_of_consent_is_not_rebuilt_away(deployment, operator):
    await deployment.create(watch=False)
    projector, worker = await asyncio.gather(
        deployment.start("--roles", "projector"), deployment.start("--roles", "worker")
    )
    tools = await operator()
    eve = await suppress(tools, "acme", EVE)
    await suppress(tools, "acme", BOB)
    await tools.operations.pause(Switch("acme"), None)
    await deployment.rows(3, f"{PERSONAL} UNION ALL SELECT tenant FROM pause")
    await asyncio.gather(worker.stop(), projector.stop())

    await make_again(tools, tools.setup.topics.changelog("consent"))
    entry = SuppressionEntry(SuppressionReason.MANUAL, None, "test", datetime.now(UTC))
    repeated = msgspec.to_builtins(RecipientRow("acme", EVE, (entry,)))
    await deployment.produce(repeated, topic="notify.tables.consent", key=eve.hash.encode())
    projector = deployment.launch("--roles", "projector")

    [failure, *_] = await eventually(lambda: projector.lines("projector.rebuild_failed"))
    assert "opt-outs: 1; pauses: 1" in failure["cause"] and "notify rebuild" in failure["cause"]
    assert len(await deployment.sql(PERSONAL)) == 2


async def test_the_first_releases_rows_are_kept_and_offsets_may_repeat(deployment, monkeypatch):
    first = schema.migrations()[:1]
    with monkeypatch.context() as patch:
        patch.setattr(schema, "migrations", lambda: first)
        await deployment.create(watch=False)
    rejection = {"code": "invalid_json", "message": "Bad", "field": None, "tenant": None}
    rejection |= {"topic": "requests", "partition": 0, "offset": 7, "idempotency_key": None}
    then, now = (datetime.now(UTC) - timedelta(days=days) for days in (1, 0))
    topic = deployment.topic("notify.rejected")
    for at in (then, now):
        await deployment.produce(
            rejection | {"occurred_at": at.isoformat()}, topic="notify.rejected", partition=0
        )
    identity = (await check_topics(load_config(deployment.path))).id
    await deployment.sql("INSERT INTO projector_offset VALUES (%s, %s, 0, 1)", identity, topic)
    await deployment.sql(
        "INSERT INTO rejection VALUES ('requests', 0, 7, NULL, NULL, 'old', NULL, 'Bad', %s)", then
    )

    await deployment.cli("migrate")
    service = await deployment.start("--roles", "projector")

    rows = await deployment.rows(2, "SELECT code FROM rejection ORDER BY rejected_at")
    assert [row["code"] for row in rows] == ["old", "invalid_json"]
    await deployment.rows(4, "SELECT FROM projector_topic WHERE length(topic_id) = 32")
    assert not service.lines("projector.rebuilding")
