import asyncio
import json
import shutil
import time

import pytest
from aiokafka import AIOKafkaConsumer, TopicPartition
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

from tests.avro.test_schema_files import validate
from tests.avro.writing import CURRENT, FIRST, body_of, read_by_apache, serialized, with_fields
from tests.fakes import FakeSendGrid
from tests.harness import eventually, request

NEWER = with_fields({"name": "bcc", "type": ["null", "string"], "default": None})


async def test_older_and_newer_writers_are_read_and_a_missing_id_is_rejected(deployment, registry):
    await deployment.up(schema_registry={"url": registry.url})
    values = [
        *await serialized(registry, FIRST, *(request(f"old-{n}") for n in range(100))),
        *await serialized(registry, NEWER, request("new"), request("bcc", bcc="eve@example.com")),
    ]
    early = b"\0\0\0\0\3" + body_of(CURRENT, request("early"))

    await deployment.produce(*values, early)

    answers = await deployment.answers(102)
    assert answers.pop("bcc")["error"]["code"] == "unknown_field"
    assert {answer["status"] for answer in answers.values()} == {"delivered"}
    await eventually(lambda: len(deployment.rejected) == 2)
    assert {r["code"] for r in deployment.rejected} == {"unknown_field", "unknown_schema"}
    assert (registry.fetches[1], registry.fetches[2]) == (1, 1)
    assert await serialized(registry, CURRENT, request("early")) == [early]
    await deployment.produce(early)
    assert (await deployment.answers(103))["early"]["status"] == "delivered"
    for event in deployment.history("new"):
        validate("log", event)


async def test_an_outage_delays_only_its_requests_and_keeps_their_order_and_age(
    deployment, registry
):
    window = 600
    settings = {"schema_registry": {"url": registry.url}, "retention": {"idempotency": "10m"}}
    service = await deployment.up(**settings)
    keys = range(600)
    firsts = await serialized(registry, FIRST, *map(request, keys))
    seconds = await serialized(registry, CURRENT, *(request(key, body="Other") for key in keys))
    [aging] = await serialized(registry, CURRENT, request("aging"))
    registry.fault = 503
    await deployment.produce(*firsts, *seconds, request("json"), partition=0)
    assert list(await deployment.answers(1)) == ["json"]
    too_old_at = time.time() + 10
    stamp = int((too_old_at - window) * 1000)
    [place] = await deployment.produce(aging, partition=0, timestamp_ms=stamp)
    await deployment.produce(request("after"), partition=0)
    await deployment.answers(2)

    await service.stop()
    report = await deployment.cli_json("verify")
    assert report["waiting"]["inputs_forwarded"] == 1201
    shutil.rmtree(deployment.directory / "state")
    await deployment.start()
    await eventually(lambda: time.time() > too_old_at)
    assert deployment.rejected == []
    registry.fault = None
    await eventually(lambda: registry.fetches[2])
    await deployment.produce(*reversed(seconds), partition=0)

    answers = await deployment.answers(603)
    assert {answer["status"] for answer in answers.values()} == {"delivered"}
    await eventually(lambda: len(deployment.rejected) == 1200)
    assert {r["code"] for r in deployment.rejected} == {"idempotency_conflict"}
    assert min(r["offset"] for r in deployment.rejected) == len(firsts)
    accepted = deployment.history("aging")[0]["request"]
    assert accepted["origin"] == {"topic": place.topic, "partition": 0, "offset": place.offset}
    assert time.strftime("%FT%T", time.gmtime(stamp // 1000)) in accepted["requested_at"]
    assert dict(registry.fetches) == {1: 1, 2: 1}


async def first_value(deployment, name):
    consumer = AIOKafkaConsumer(
        bootstrap_servers=deployment.endpoints.kafka,
        isolation_level="read_committed",
        auto_offset_reset="earliest",
        fetch_max_wait_ms=50,
    )
    async with consumer:
        topic = deployment.topic(name)
        consumer.assign([TopicPartition(topic, n) for n in range(deployment.partitions)])
        return (await consumer.getone()).value


@pytest.mark.parametrize("event_format", ["avro", "confluent"])
async def test_events_go_out_as_avro_and_our_own_tools_read_them_back(
    deployment, registry, event_format
):
    deployment.partitions, registry.fault = 1, 503
    settings = {"event_format": event_format, "schema_registry": {"url": registry.url}}
    async with FakeSendGrid() as sendgrid:
        tenant = {"providers": {"main": sendgrid.settings()}}
        await deployment.create(tenant, watch=False, **settings)
        service = deployment.launch()
        if event_format == "confluent":
            await eventually(lambda: registry.asked)
            registry.fault = None
        await service.until("ok")
        good = request("good", subject="Hi", metadata={"order": 7})
        await deployment.produce(good, request("bad", channel="fax"))
        [mail] = await sendgrid.wait_for(1)
        inbox = f"{deployment.url}/v2/webhooks/acme/main"
        await sendgrid.callback(inbox, sendgrid.event(mail, "delivered")).post(deployment.http)
        await deployment.rows(1, "SELECT FROM delivery WHERE status = 'delivered'")
        await sendgrid.callback(inbox, sendgrid.event(mail, "bounce")).post(deployment.http)

        for topic, name, expected in [
            ("notification.delivered", "answer", {"metadata": '{"order":7}', "run": 1}),
            ("notification.failed", "answer", {"status": "rejected", "idempotency_key": "bad"}),
            ("notification.corrected", "correction", {"previous_status": "delivered"}),
            ("notify.rejected", "rejection", {"code": "unknown_channel"}),
        ]:
            raw = await first_value(deployment, topic)
            record = read_by_apache(name, raw[10 if event_format == "avro" else 5 :])
            assert record.items() >= expected.items()
            if event_format == "confluent":
                context = SerializationContext(deployment.topic(topic), MessageField.VALUE)
                assert registry.subjects[f"{context.topic}-value"] == [raw[4]]
                with SchemaRegistryClient({"url": registry.url}) as client:
                    deserialize = AvroDeserializer(client)
                    assert await asyncio.to_thread(deserialize, raw, context) == record

    await deployment.rows(1, "SELECT FROM rejection WHERE code = 'unknown_channel'")
    tail = ["tail", "--answers", "--from-beginning", "--max-messages", 3, "--json"]
    lines, report = await asyncio.gather(deployment.cli(*tail), deployment.cli_json("verify"))
    statuses = {json.loads(line)["status"] for line in lines.splitlines()}
    assert statuses == {"delivered", "rejected", "undelivered"}
    assert report["checked"]["answers"] == 3
