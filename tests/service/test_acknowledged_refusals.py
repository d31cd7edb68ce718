"""Whatever Kafka has taken binds later sends, though no worker has applied it yet."""

from datetime import UTC, datetime, timedelta

import msgspec

from delivery.identity import notification_id
from delivery.partitioning import home_of
from notify.client.client import operator_fields
from schemas.commands import Cancel, SetSwitch, encode_command
from schemas.consent import Switch
from tests.harness import eventually, request
from tests.harness.kafka import Watcher

CONTROL = "notify.commands.control"
NUMBERS = [f"+1415555{n:04}" for n in range(40)]


def texting(twilio, name="main", **changes):
    return {"providers": {name: twilio.settings(receipts=False, **changes)}}


async def reply_stop(deployment, twilio, numbers):
    """Half through our edge, and half through one of the company's own."""
    stops = [twilio.inbound(f"{deployment.url}/v2/webhooks/acme/main", n, "STOP") for n in numbers]
    assert {await stop.post(deployment.http) for stop in stops[::2]} == {200}
    records = [msgspec.json.encode(stop.record()) for stop in stops[1::2]]
    await deployment.produce(*records, topic="notify.webhooks")


def statuses(answers):
    return {answer["status"] for answer in answers.values()}


async def test_stops_pauses_and_cancels_made_while_no_worker_ran_bind_the_first_sends(
    deployment, twilio
):
    other = {"other": {"providers": {"main": {"type": "sandbox"}}}}
    await deployment.create(texting(twilio), tenants=other)
    service = await deployment.start()
    soon = (datetime.now(UTC) + timedelta(seconds=3)).isoformat()
    await deployment.produce(*(request(f"due-{n}", NUMBERS[30], send_at=soon) for n in range(20)))
    await eventually(lambda: len(deployment.events("deferred")) == 20)
    await service.stop()
    await deployment.start("--roles", "api")

    await reply_stop(deployment, twilio, NUMBERS[:20])
    pause = SetSwitch(**operator_fields("test"), switch=Switch("other"), paused=True)
    ids = [notification_id("acme", f"due-{n}") for n in range(20)]
    cancels = [Cancel(**operator_fields("test"), notification_id=each) for each in ids]
    for command in (pause, *cancels):
        home = home_of(command, deployment.partitions)
        await deployment.produce(encode_command(command), topic=CONTROL, partition=home)
    await deployment.produce(*(request(n, n) for n in NUMBERS[:20]))
    await deployment.produce(*(request(f"held-{n}", tenant="other") for n in range(300)))
    await deployment.start("--roles", "worker")

    assert statuses(await deployment.answers(40)) == {"suppressed", "cancelled"}
    await eventually(lambda: len(deployment.events("accepted")) == 340)
    assert (twilio.accepted, deployment.events("attempt_started")) == ([], [])


async def test_a_dead_workers_unapplied_stops_hold_only_their_own_numbers(deployment, twilio):
    await deployment.create(texting(twilio), kafka={"session_timeout": "6s"})
    await deployment.start("--roles", "api")
    workers = [deployment.launch("--roles", "worker") for _ in range(2)]
    await eventually(lambda: all(w.partitions and len(w.partitions[-1]) == 2 for w in workers))
    await workers[0].until("ok")
    joins = len(workers[0].partitions)
    workers[1].kill()

    await reply_stop(deployment, twilio, NUMBERS[:20])
    await deployment.let_consent_spread()
    await deployment.produce(*(request(n, n) for n in NUMBERS))

    await twilio.wait_for(1)
    assert len(workers[0].partitions) == joins, "the others should not wait for the takeover"
    await deployment.answers(40)
    assert sorted(message.to for message in twilio.accepted) == NUMBERS[20:]


async def test_a_stop_outlives_a_rotation_and_a_rename_and_old_secrets_can_overlap(
    deployment, twilio
):
    await deployment.create(texting(twilio))
    edge = await deployment.start("--roles", "api")
    inbox = f"{deployment.url}/v2/webhooks/acme/main"
    assert await twilio.inbound(inbox, NUMBERS[0], "STOP").post(deployment.http) == 200
    chat = twilio.inbound(inbox, NUMBERS[3], "My password is hunter2")
    assert await chat.post(deployment.http) == 200
    await edge.stop()
    signed_long_ago = twilio.inbound(inbox, NUMBERS[1], "STOP")
    previous = twilio.auth_token = "1" * 32
    signed_lately = twilio.inbound(inbox, NUMBERS[2], "STOP")
    twilio.auth_token = "2" * 32
    history = {"formerly": "main", "previous_secrets": {"auth_token": previous}}
    deployment.configure(texting(twilio, "text", **history))
    await deployment.start()

    posted = [await stop.post(deployment.http) for stop in (signed_long_ago, signed_lately)]
    await deployment.let_consent_spread()
    await deployment.produce(*(request(n, n) for n in NUMBERS[:3]))

    await deployment.answers(3)
    assert (posted, [message.to for message in twilio.accepted]) == ([403, 200], [NUMBERS[1]])
    topics = [deployment.topic(f"notify.{name}") for name in ("webhooks", "commands.control")]
    async with Watcher(deployment.endpoints.kafka, topics, deployment.partitions) as stored:
        await stored.catch_up()
    assert "hunter2" not in str(stored.values)
