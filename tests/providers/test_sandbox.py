import asyncio
import json
import stat
from datetime import timedelta

import phonenumbers
import pytest
from msgspec.structs import replace

from notify.testing.rig import BODY, message
from providers.adapters.sandbox.send import MAGIC_NUMBERS
from providers.base import BadCallback, Site
from schemas.outcomes import Capabilities, Fault, ReceiptStatus, Sent, Throttled
from schemas.vocabulary import Channel, SuppressionReason
from tests.providers.edge import edge

PLAIN = {"type": "sandbox"}
POLLED = {"type": "sandbox", "receipts": "true"}
SIGNED = {**POLLED, "secret": "pear"}


def email(word, **changes):
    return message(Channel.EMAIL, f"{word}@example.com", **changes)


@pytest.mark.parametrize(
    ("channel", "to", "fault"),
    [
        (Channel.EMAIL, "Fail@example.com", Fault.MESSAGE),
        (Channel.EMAIL, "failsafe@example.com", None),
        (Channel.WEBHOOK, "https://hooks.test/a/unavailable/?b=c/d", Fault.TEMPORARY),
        (Channel.WEBHOOK, "https://fail", None),
        (Channel.PUSH, "bounce", Fault.RECIPIENT),
        (Channel.CHAT, "lost", None),
        (Channel.SMS, "+12025550187", Fault.OPT_OUT),
        (Channel.WHATSAPP, "+12025550123", None),
    ],
)
async def test_the_recipient_decides_what_happens(build, channel, to, fault):
    outcome = await build(PLAIN).send(message(channel, to, attempt=3, call=3))

    assert getattr(outcome, "fault", None) is fault
    assert isinstance(outcome, Sent) == (fault is None)


def test_magic_numbers_are_valid_numbers():
    assert all(phonenumbers.is_valid_number(phonenumbers.parse(n)) for n in MAGIC_NUMBERS)


async def test_flaky_and_throttled_recipients_recover_on_any_worker(build):
    assert (await build(PLAIN).send(email("flaky"))).fault is Fault.TEMPORARY
    assert isinstance(await build(PLAIN).send(email("flaky", attempt=2, call=2)), Sent)
    assert await build(PLAIN).send(email("throttle")) == Throttled(timedelta(seconds=1), None, True)
    assert isinstance(await build(PLAIN).send(email("throttle", call=2)), Sent)


async def test_acceptance_is_final_by_default(build):
    assert build(PLAIN).capabilities == Capabilities()


async def test_workers_append_to_one_private_file(build, tmp_path):
    path = tmp_path / "new" / "capture.jsonl"

    for name in ("ada", "noor"):
        await build({**PLAIN, "capture": str(path)}).send(email(name))

    lines = [json.loads(line) for line in path.read_text().splitlines()]
    assert [(n["to"], n["body"]) for n in lines] == [
        ("ada@example.com", BODY),
        ("noor@example.com", BODY),
    ]
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


async def test_an_unwritable_capture_file_is_an_outage(build, tmp_path):
    outcome = await build({**PLAIN, "capture": str(tmp_path)}).send(email("ada"))

    assert (outcome.fault, outcome.code) == (Fault.PROVIDER, "capture_failed")


@pytest.mark.parametrize(
    ("word", "status"),
    [("bounce", ReceiptStatus.BOUNCED), ("lost", ReceiptStatus.DELIVERED), ("silent", None)],
)
async def test_any_worker_can_look_a_message_up(build, word, status):
    sent = await build(POLLED).send(email(word))

    receipt = await build(POLLED).look_up(sent.provider_message_id, "0" * 40)

    assert getattr(receipt, "status", None) is status


async def test_a_bounce_is_called_back_and_lost_and_silent_are_not(build):
    async with edge() as (site, arrived):
        sandbox = build(SIGNED, site)
        for word in ("lost", "silent", "bounce"):
            await sandbox.send(email(word))
        await sandbox.close()

    receipt, signal = sandbox.parse(arrived.get_nowait())
    assert arrived.empty()
    assert receipt.status is ReceiptStatus.BOUNCED
    assert (signal.address, signal.reason) == ("bounce@example.com", SuppressionReason.HARD_BOUNCE)


async def test_a_burst_is_reported_whole(build):
    async with edge() as (site, arrived):
        sandbox = build(SIGNED, site)
        sent = [await sandbox.send(email("ada")) for _ in range(450)]
        await sandbox.close()

    receipts = [r for _ in range(arrived.qsize()) for r in sandbox.parse(arrived.get_nowait())]
    assert sorted(r.provider_message_id for r in receipts) == sorted(
        s.provider_message_id for s in sent
    )


async def test_a_stale_callback_or_another_tenants_is_refused(build):
    async with edge() as (site, arrived):
        sandbox = build(SIGNED, site)
        await sandbox.send(email("ada"))
        callback = await asyncio.wait_for(arrived.get(), 5)
        await sandbox.close()

    with pytest.raises(BadCallback, match="timestamp"):
        sandbox.verify(replace(callback, received_at=callback.received_at + timedelta(minutes=6)))
    with pytest.raises(BadCallback, match="signature"):
        build(SIGNED, Site("globex", "main", None)).verify(callback)
