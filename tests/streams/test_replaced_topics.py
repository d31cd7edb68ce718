"""Request topics that are made again, mirrored or given more partitions."""

import json

from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, NewTopic

from delivery.identity import home_partition, notification_id
from tests.harness import eventually, request

REQUESTS = "notify.requests"


async def administer(deployment, action):
    admin = AIOKafkaAdminClient(bootstrap_servers=deployment.endpoints.kafka)
    await admin.start()
    try:
        await action(admin, deployment.topic(REQUESTS))
    finally:
        await admin.close()


def make_again(partitions):
    async def action(admin, topic):
        await admin.delete_topics([topic])

        async def created():
            response = await admin.create_topics([NewTopic(topic, partitions, 1)])
            return not response.topic_errors[0][1]

        await eventually(created)

    return action


async def test_a_mirror_with_other_offsets_skips_nothing_and_repeats_nothing(deployment):
    service = await deployment.up()
    read = [*(request(n) for n in range(20)), request("bad", "nobody"), request(0, body="Other")]
    stamps = {"timestamp_ms": (await deployment.produce(request("first")))[0].timestamp}
    await deployment.produce(*[request("first")] * 10, *read, partition=0, **stamps)
    await deployment.answers(22)
    await service.stop()

    await administer(deployment, make_again(deployment.partitions))
    # At the offsets of records that were accepted, ignored and rejected.
    unread = [*(request(n) for n in range(20, 60)), request("also bad", "nobody")]
    await deployment.produce(*read, *unread, partition=0, **stamps)
    await deployment.start()

    answers = await deployment.answers(63)
    assert answers.keys() == {"first", "bad", "also bad", *map(str, range(60))}
    assert [each["idempotency_key"] for each in deployment.rejected].count("0") == 1
    assert len(deployment.events("attempt_started")) == 61
    assert json.loads(await deployment.cli("verify", "--json"))["counts"] == {}


async def test_a_running_worker_follows_a_topic_that_is_made_again_and_then_grows(deployment):
    service = await deployment.up()
    await deployment.produce(*(request(n) for n in range(10)), partition=0)
    await deployment.answers(10)

    await administer(deployment, make_again(2))
    await deployment.produce(*(request(n) for n in range(10, 29)), partition=0)
    key = next(k for k in "abcdefgh" if home_partition(notification_id("acme", k), 4) >= 2)
    await deployment.cli("send", "--channel=sms", "--to=+14155550123", "--body=Hi", "--key", key)
    await deployment.answers(30)

    await administer(deployment, lambda a, topic: a.create_partitions({topic: NewPartitions(9)}))
    for number in range(9):
        await deployment.produce(request(f"in {number}"), b"junk", partition=number)
    await deployment.answers(39)
    await service.stop()
    await deployment.produce(request("later"), partition=8)
    await deployment.start("--workers", 2)

    await deployment.answers(40)
    assert (len(deployment.rejected), deployment.events("duplicate_ignored")) == (9, [])
    report = json.loads(await deployment.cli("verify", "--json"))
    assert (report["counts"], report["checked"]["inputs"]) == ({}, 39)
