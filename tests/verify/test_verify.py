import asyncio
import itertools
import json
from datetime import UTC, datetime

import pytest
from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.admin import NewTopic, RecordsToDelete
from msgspec.structs import replace

from agents.core.parking import parked_name
from agents.stores import PARKED_RECORDS
from agents.tables import NOTIFICATIONS
from configuration.file import load_config
from delivery.identity import home_partition, notification_id, outbox_id
from notify.verify import audit
from notify.verify.report import EXAMPLES_PER_KIND, Kind, place_of
from notify.verify.run import verify
from schemas.auxiliary import EarlyCancel, StoredList
from schemas.commands import SealList, encode_command
from schemas.consent import PauseRow, Switch
from schemas.parked_record import ParkedRecord
from schemas.vocabulary import Origin
from streams.admin import admin_client
from streams.client.reader import Reader, places
from streams.table import POSITIONS_KEY, encode_row
from tests.delivery.story import HOUR, NOON, admitted, policy_with
from tests.harness import eventually, request
from tests.harness.deployment import SANDBOX

TABLE, LOG = "notify.tables.notifications", "notify.log"
DIGEST = {"key": "news", "window": "1s", "max": 5}


@pytest.fixture
def deployment(deployment):
    deployment.partitions = 2
    return deployment


def id_of(key):
    return notification_id("acme", key)


async def plant(deployment, topic, key, value, kafka_key=None):
    where = {"partition": home_partition(id_of(key), 2), "key": (kafka_key or id_of(key)).encode()}
    return (await deployment.produce(value, topic=topic, **where))[0]


async def latest(config, topic):
    """Each partition's and key's last value."""
    async with Reader(config.kafka, dict.fromkeys(places(config.kafka, [topic]))) as reader:
        batches = [batch async for batch in reader.until(await reader.ends())]
    return {(r.partition, r.key): r.value for batch in batches for r in batch}


async def delete_before(config, topic, partition, offset):
    async with admin_client(config) as admin:
        await admin.delete_records({TopicPartition(topic, partition): RecordsToDelete(offset)})


async def at_rest(config):
    async def nothing_waits():
        report = await verify(config)
        assert report.ok, report.discrepancies
        return not +report.waiting and report

    return await eventually(nothing_waits)


async def test_each_planted_discrepancy_is_named_and_nothing_else(deployment, monkeypatch):
    service = await deployment.up()
    config = load_config(deployment.path)
    people = [request(n, "eve@example.com" if n == 16 else "ada@example.com") for n in range(60)]
    await deployment.produce(*people, b"not json")
    answers = await deployment.answers(60)
    await deployment.cli("suppress", "add", "gone@example.com", "--tenant", "acme")
    await deployment.rows(1, "SELECT 1 FROM suppression")
    assert (await at_rest(config)).checked["inputs"] == 61
    service.kill()
    table = await latest(config, deployment.topic(TABLE))
    rows = {
        key: NOTIFICATIONS.decode(table[home_partition(id_of(key), 2), id_of(key).encode()])
        for key in answers
    }
    expected = set()

    def expect(key, *kinds):
        expected.update((kind, id_of(key)) for kind in kinds)

    await plant(deployment, "notification.delivered", "0", answers["0"])
    expect("0", Kind.ANSWER_REPEATED)
    await plant(deployment, "notification.failed", "1", answers["1"] | {"status": "dead"})
    expect("1", Kind.ANSWER_UNFOUNDED)
    await plant(deployment, TABLE, "2", encode_row(replace(rows["2"], provider="other")))
    await plant(deployment, TABLE, "3", encode_row(replace(rows["3"], seq=rows["3"].seq + 1)))
    await plant(deployment, TABLE, "4", encode_row(replace(rows["4"], seq=1)))
    await plant(deployment, TABLE, "ghost", encode_row(replace(rows["4"], id=id_of("ghost"))))
    for key in ("2", "3", "4", "ghost"):
        expect(key, Kind.TABLE_DIFFERS)
    await plant(deployment, TABLE, "5", b"{")
    expect("5", Kind.UNREADABLE)
    await plant(deployment, "notify.tables.outbox", "6", b"{}", outbox_id(id_of("6"), "0" * 16))
    expect("6", Kind.CONTENT_DIFFERS)
    finished = deployment.history("7")[-1]
    await plant(deployment, LOG, "7", finished | {"seq": finished["seq"] + 1})
    await plant(deployment, LOG, "headless", finished | {"notification_id": id_of("headless")})
    expect("7", Kind.BROKEN_HISTORY)
    expect("headless", Kind.BROKEN_HISTORY)
    for event in deployment.history("8"):
        await plant(deployment, LOG, "8", event | {"generation": "f" * 16})
    expect("8", Kind.ACCEPTED_TWICE, Kind.ANSWER_MISSING, Kind.TABLE_DIFFERS, Kind.CONTENT_DIFFERS)
    # No event leads to such a state, so the rule is what has to be broken.
    steps = audit.next_steps
    monkeypatch.setattr(audit, "next_steps", lambda s: [] if s.id == id_of("9") else steps(s))
    expect("9", Kind.NO_NEXT_STEP)
    digest = {"notification_id": id_of("digest"), "items": [id_of("13")]}
    await plant(deployment, LOG, "digest", deployment.history("13")[0] | digest)
    expect("13", Kind.DIGEST_DIFFERS)
    expect("digest", Kind.TABLE_DIFFERS, Kind.CONTENT_DIFFERS)

    accepted = deployment.history("14")[0]
    origin = accepted["request"]["origin"]
    await deployment.produce(deployment.rejected[0] | origin, topic="notify.rejected")
    expected.add((Kind.TWO_VERDICTS, str(Origin(**origin))))
    finished = deployment.history("15")[-1]
    envelope = {name: finished[name] for name in ("notification_id", "generation", "tenant", "at")}
    await plant(
        deployment, LOG, "15", envelope | {"type": "words_deleted", "seq": finished["seq"] + 1}
    )
    expect("15", Kind.WORDS_KEPT, Kind.TABLE_DIFFERS)
    item = {name: accepted[name] for name in envelope} | {"notification_id": id_of("item")}
    summary = accepted["request"] | {"origin": {"topic": "elsewhere", "partition": 0, "offset": 0}}
    await plant(deployment, LOG, "item", accepted | item | {"request": summary})
    await plant(deployment, LOG, "item", item | {"type": "digest_awaited", "seq": 2})
    expect("item", Kind.DIGEST_STRANDED, Kind.TABLE_DIFFERS, Kind.CONTENT_DIFFERS)
    (stray,) = await deployment.produce(
        encode_row(EarlyCancel(NOON, {})),
        topic="notify.tables.notes",
        partition=1 - home_partition(id_of("early"), 2),
        key=f"cancel/{id_of('early')}".encode(),
    )
    expected.add((Kind.ROW_MISPLACED, place_of(stray)))

    # An opt-out from an hour ago, which the table lacks, and a pause which the log does.
    (added,) = deployment.events("suppression_added")
    recipient = rows["16"].request.recipient
    ignored = {"recipient": recipient, "acknowledged_at": (datetime.now(UTC) - HOUR).isoformat()}
    await deployment.produce(added | ignored, topic=LOG, partition=home_partition(recipient, 2))
    expect("16", Kind.ATTEMPT_FORBIDDEN)
    await deployment.produce(
        encode_row(PauseRow(Switch(), NOON)),
        topic="notify.tables.consent",
        partition=home_partition("~pause///", 2),
        key=b"~pause///",
    )
    await deployment.sql("UPDATE suppression SET address = 'other@example.com'")
    await deployment.sql("INSERT INTO pause (key, paused_at) VALUES ('~pause/acme//', now())")
    expected |= {
        (Kind.CONSENT_DIFFERS, recipient),
        (Kind.CONSENT_DIFFERS, "~pause///"),
        (Kind.POSTGRES_CONSENT_DIFFERS, added["recipient"]),
        (Kind.POSTGRES_CONSENT_DIFFERS, "~pause/acme//"),
    }

    # Each list refuses one member. Only that which is expanded, and has two, is short.
    for name, members, until in (("short", 2, NOON), ("whole", 1, NOON), ("going", 2, None)):
        seal = SealList(name, "ops", NOON, "acme", name, name, 1, members, "hash", {})
        row = encode_row(StoredList(seal, until=until))
        stored = await plant(deployment, "notify.tables.notes", name, row, f"list/{id_of(name)}")
        refusal = {"type": "list_member_refused", "tenant": "acme", "at": finished["at"]}
        refusal |= {"list_id": name, "line": 1, "error": {"code": "invalid_member", "message": ""}}
        await plant(deployment, LOG, name, refusal)
    expected.add((Kind.MEMBER_UNACCOUNTED, "list:short"))
    expected.add((Kind.CHUNK_MISSING, place_of(stored)))

    await deployment.sql("DELETE FROM delivery WHERE id = %s", id_of("10"))
    await deployment.sql(
        "UPDATE delivery_attempt SET status_timeline = '[]' WHERE delivery_id = %s", id_of("11")
    )
    await deployment.sql(
        "INSERT INTO delivery_attempt SELECT delivery_id, generation, 2, tenant, 1, status, NULL,"
        " NULL, updated_at, '[]' FROM delivery_attempt WHERE delivery_id = %s",
        id_of("12"),
    )
    altered = [str(number) for number in range(30, 60)]
    await deployment.sql(
        "UPDATE delivery SET attempts = 9 WHERE idempotency_key = ANY(%s)", altered
    )

    # Four more requests: one is skipped, and the others are parked, forwarded and unread.
    skipped, parked, forwarded, _ = await deployment.produce(*map(request, "apbc"), partition=0)
    topic = skipped.topic
    async with AIOKafkaProducer(bootstrap_servers=config.kafka.bootstrap) as producer:
        for record, kept in ((parked, True), (skipped, True), (skipped, False)):
            copy = ParkedRecord(NOON, topic, 0, record.offset, 0, b"{}")
            key = PARKED_RECORDS.key(parked_name(copy.origin)).encode()
            row = encode_row(copy) if kept else None
            await producer.send_and_wait(deployment.topic("notify.tables.notes"), row, key, 0)
    positions = json.loads(table.get((0, POSITIONS_KEY), "{}")) | {topic: forwarded.offset + 1}
    await deployment.produce(positions, topic=TABLE, partition=0, key=POSITIONS_KEY)
    command = admitted(request("b"), policy_with())
    summary = replace(command.request, origin=Origin(topic, 0, forwarded.offset))
    command = encode_command(replace(command, request=summary))
    await plant(deployment, "notify.commands.normal", "b", command)
    expected.add((Kind.INPUT_UNACCOUNTED, f"{topic}/0/{skipped.offset}"))

    lost = {"type": "input_lost", "tenant": None, "at": finished["at"], "topic": "gone"}
    await deployment.produce(
        lost | {"partition": 1, "first_offset": 3, "last_offset": 4}, topic=LOG
    )
    await deployment.produce(request("d"), topic="notify.requests.critical", partition=1)
    await delete_before(config, f"{topic}.critical", 1, 1)
    (junk,) = await deployment.produce({"type": "junk"}, topic=LOG)
    expected |= {
        (Kind.INPUT_LOST, "gone/1/3"),
        (Kind.INPUT_LOST, f"{topic}.critical/1/0"),
        (Kind.UNREADABLE, f"{junk.topic}/{junk.partition}/{junk.offset}"),
    }

    report, printed = await asyncio.gather(verify(config), deployment.cli("verify", succeeds=False))

    in_postgres = [d for d in report.discrepancies if d.kind is Kind.POSTGRES_DIFFERS]
    assert {(d.kind, d.subject) for d in report.discrepancies if d not in in_postgres} == expected
    assert set(report.counts) == set(Kind)
    assert report.counts[Kind.POSTGRES_DIFFERS] == 33
    assert len(in_postgres) == EXAMPLES_PER_KIND
    assert {d.subject for d in in_postgres} <= set(map(id_of, [*altered, "10", "11", "12"]))
    assert report.waiting["inputs_forwarded"] == 2
    assert report.waiting["inputs_unread"] == 1
    assert f"{id_of('2')}: its row differs from the log in provider" in printed
    assert "delivery differs from the log in attempts" in printed
    assert "and 13 more" in printed
    assert "example.com" not in printed
    assert report.waiting["consent_behind_in_postgres"] == 1


async def test_a_loaded_service_balances_and_retention_raises_no_alarm(deployment):
    pools = {
        "main": deployment.postgres,
        "own": await deployment.new_database(f"{deployment.name}b"),
    }
    await deployment.up(
        workers=2,
        dbpools=pools,
        default={"dbpool": "main"},
        tenants={"globex": SANDBOX | {"dbpool": "own"}},
        retry={"base": "100ms"},
        retention={"content": "1s"},
    )
    config, produced, loading = load_config(deployment.path), 0, True
    people = itertools.cycle(["ada@example.com", "flaky@example.com", "bob@example.com"])

    def keeping_up():
        return len(deployment.delivered) > produced * 20 / 23 - 200

    async def load():
        nonlocal produced
        while loading and produced < 20_000:
            keys = range(produced, produced + 20)
            batch = [request(k, next(people), tenant=("acme", "globex")[k % 2]) for k in keys]
            batch[2:8] = [each | {"digest": DIGEST} for each in batch[2:8]]
            await deployment.produce(*batch, batch[0], batch[1] | {"body": "Other"}, b"not json")
            produced += 23
            await eventually(keeping_up)

    async def change_consent():
        while loading:
            for command in ("add", "remove"):
                await deployment.cli("suppress", command, "eve@example.com", "--tenant", "globex")
            for command in ("pause", "resume"):
                await deployment.cli(command, "--channel", "sms")

    loader = asyncio.gather(load(), change_consent())
    await eventually(lambda: deployment.delivered)
    reports = [await verify(config) for _ in range(3)]
    loading = False
    await loader

    assert [report.discrepancies for report in reports] == [[], [], []]
    assert reports[0].checked["events"] < reports[1].checked["events"]
    assert any(+report.waiting for report in reports)
    whole = await at_rest(config)
    assert whole.checked["inputs"] == produced
    await deployment.catch_up()
    digests = sum("items" in event for event in deployment.events("accepted"))
    assert digests
    assert whole.checked["notifications"] == produced * 20 // 23 + digests
    assert not +whole.uncheckable

    await delete_before(config, deployment.topic(LOG), 0, 100)
    await delete_before(config, deployment.topic("notify.requests"), 1, 5)
    report = await deployment.cli_json("verify")
    assert report["ok"]
    assert report["uncheckable"].keys() >= {"notifications", "inputs_whose_account_is_gone"}
    assert (report["uncheckable"]["log_offsets"], report["uncheckable"]["input_offsets"]) == (
        100,
        5,
    )


async def test_a_request_topic_may_be_replaced_by_one_of_any_width(deployment):
    service = await deployment.up()
    config, topic = load_config(deployment.path), deployment.topic("notify.requests")
    await deployment.produce(*map(request, "abc"), b"not json", partition=0)
    await deployment.answers(3)
    await at_rest(config)
    service.kill()

    async with admin_client(config) as admin:
        await admin.delete_topics([topic])

        async def made_again():
            response = await admin.create_topics([NewTopic(topic, 5, 1)])
            return not response.topic_errors[0][1]

        await eventually(made_again)
    await deployment.produce(*map(request, "cdefg"), partition=0)
    await deployment.produce(*map(request, "hi"), b"not json", partition=4)
    await deployment.produce(*map(request, "xj"), partition=1)
    await delete_before(config, topic, 1, 1)

    unread = await verify(config)
    assert unread.discrepancies == []
    assert (unread.checked["inputs"], unread.waiting["inputs_unread"]) == (0, 9)

    await deployment.start()
    await deployment.answers(10)
    assert (await at_rest(config)).checked["inputs"] == 9
