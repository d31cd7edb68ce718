"""A deployment as format 1 left it: no receipts topic, and positions with no topic ids."""

import msgspec
from aiokafka import AIOKafkaConsumer

from configuration.file import load_config
from streams.admin import admin_client, check_topics
from streams.table import POSITIONS_KEY
from tests.harness import request


async def test_format_1_is_migrated_once_its_workers_have_stopped_and_keeps_its_place(deployment):
    await deployment.create()
    config, group = load_config(deployment.path), deployment.topic("notify")
    record = await check_topics(config)
    old = msgspec.json.encode(msgspec.structs.replace(record, format=1))
    await deployment.produce(old, topic="notify.deployment", key=record.id.encode())
    async with admin_client(config) as admin:
        await admin.delete_topics([deployment.topic("notify.commands.receipts")])
    await deployment.produce(request("read"), request("unread"), partition=0)
    positions = {deployment.topic("notify.requests"): 1}
    table = {"topic": "notify.tables.notifications", "partition": 0, "key": POSITIONS_KEY}
    await deployment.produce(positions, **table)

    assert "earlier Notify" in await deployment.cli("run", succeeds=False)
    async with AIOKafkaConsumer(
        deployment.topic("notify.requests"),
        bootstrap_servers=config.kafka.bootstrap,
        group_id=group,
    ):
        assert "still running" in await deployment.cli("migrate", succeeds=False)
    await deployment.cli("migrate")
    await deployment.start("--roles", "worker")

    assert list(await deployment.answers(1)) == ["unread"]
    assert (await check_topics(config)) == record
