import asyncio

import pytest

from notify.testing.rig import message
from providers.adapters.smtp import pool
from schemas.outcomes import Failed, Fault, Sent, Unknown
from schemas.vocabulary import Channel
from tests.fakes import FakeSmtp, Refuse, Reset, Stall

LOGIN = ("acme", "pässword")
pytestmark = pytest.mark.filterwarnings("ignore:Session.login_data:DeprecationWarning")


def email(to="noor@example.com", **changes):
    return message(Channel.EMAIL, to, **changes)


@pytest.mark.parametrize("implicit", [False, True], ids=["starttls", "implicit"])
async def test_tls_is_verified_before_logging_in(build, authority, implicit):
    async with FakeSmtp(authority.server("127.0.0.1"), implicit, LOGIN) as server:
        untrusted = await build(server.settings()).send(email())
        wrong = await build(server.settings(ca_file=authority.file, password="no")).send(email())
        right = await build(server.settings(ca_file=authority.file)).send(email())

    assert (untrusted.fault, untrusted.code) == (Fault.PROVIDER, "tls_failed")
    assert (wrong.fault, wrong.code) == (Fault.PROVIDER, "login_refused")
    assert isinstance(right, Sent)
    assert len(server.accepted) == 1


async def test_a_certificate_for_another_host_is_refused(build, authority):
    async with FakeSmtp(authority.server("other.test")) as server:
        outcome = await build(server.settings(ca_file=authority.file)).send(email())

    assert outcome.code == "tls_failed"


async def test_by_default_nothing_is_sent_without_starttls(build, smtp):
    settings = smtp.settings()
    del settings["tls"]

    outcome = await build(settings).send(email())

    assert (outcome.fault, outcome.code) == (Fault.PROVIDER, "not_supported")
    assert not smtp.calls


async def test_every_attempt_has_the_same_message_id(build, smtp):
    provider = build(smtp.settings())

    sent = [await provider.send(email(attempt=attempt)) for attempt in (1, 2)]

    ids = {each.provider_message_id for each in sent} | {each.id for each in smtp.accepted}
    assert ids == {"<run-1@acme.example>"}


async def test_dots_and_long_lines_survive(build, smtp):
    text = f".\n..\n.\r\nMAIL FROM:<eve@example.net>\n{'.' * 5000}\n"

    await build(smtp.settings()).send(email(body=text))

    assert [each.text for each in smtp.accepted] == [text.replace("\r", "")]


@pytest.mark.parametrize(
    "fields",
    [
        {"to": "a@example.com,b@example.com"},
        {"to": "a@example.com>\r\nRCPT TO:<b@example.com"},
        {"sender": "a@example.com> SIZE=1"},
        {"reply_to": "nobody"},
    ],
)
async def test_an_address_is_exactly_one_address(build, smtp, fields):
    outcome = await build(smtp.settings()).send(email(**fields))

    assert (outcome.fault, outcome.code) == (Fault.MESSAGE, "invalid_address")
    assert smtp.connections == 0


async def test_only_a_local_part_needs_smtputf8(build, smtp):
    async with FakeSmtp(smtputf8=False) as old:
        await build(old.settings()).send(email("noor@straße.example"))
        refused = await build(old.settings()).send(email("zoë@example.com"))
    await build(smtp.settings()).send(email("zoë@example.com"))

    assert [each.to for each in old.accepted] == ["noor@xn--strae-oqa.example"]
    assert refused.fault is Fault.REFUSED
    assert [each.to for each in smtp.accepted] == ["zoë@example.com"]


@pytest.mark.parametrize(
    ("at", "status", "text", "fault"),
    [
        ("MAIL", 550, "5.1.1 Who?", Fault.PROVIDER),
        ("MAIL", 451, "Later", Fault.PROVIDER),
        ("RCPT", 550, "No such user", Fault.MESSAGE),
        ("RCPT", 550, "5.1.1 No such user", Fault.RECIPIENT),
        ("RCPT", 550, "5.1.1 Sender address rejected", Fault.MESSAGE),
        ("RCPT", 550, "5.1.8 Bad domain", Fault.REFUSED),
        ("RCPT", 550, "5.2.1 Receiving mail at too high a rate", Fault.MESSAGE),
        ("RCPT", 554, "5.7.1 Relay denied", Fault.REFUSED),
        ("RCPT", 552, "5.2.2 Mailbox full", Fault.TEMPORARY),
        ("RCPT", 552, "Too many recipients", Fault.TEMPORARY),
        ("RCPT", 450, "4.1.1 Greylisted", Fault.TEMPORARY),
        ("RCPT", 421, "Closing", Fault.PROVIDER),
        ("RCPT", 530, "5.7.0 Log in first", Fault.PROVIDER),
        ("DATA", 451, "4.3.0 Disk error", Fault.PROVIDER),
        (".", 552, "5.3.4 Too large", Fault.MESSAGE),
        (".", 451, "Later", Fault.TEMPORARY),
    ],
)
async def test_refusals_are_sorted_by_whose_fault_they_are(build, smtp, at, status, text, fault):
    provider = build(smtp.settings())
    smtp.script(Refuse(status, text=text, at=at))

    outcome = await provider.send(email())

    assert (outcome.fault, outcome.response) == (fault, f"{status} {text}")
    assert isinstance(await provider.send(email()), Sent)


async def test_one_messages_refused_sender_is_no_outage(build, smtp):
    smtp.script(Refuse(553, at="MAIL"))

    outcome = await build(smtp.settings()).send(email(sender="x@globex.example"))

    assert outcome.fault is Fault.REFUSED


@pytest.mark.parametrize(
    ("step", "expected"),
    [(Stall(accept=False), Failed), (Reset(accept=False), Failed), (Refuse(354, at="."), Unknown)],
)
async def test_doubt_begins_at_the_final_dot(build, smtp, step, expected):
    smtp.script(step)

    outcome = await build(smtp.settings(timeout="300ms")).send(email())

    assert isinstance(outcome, expected)


async def test_connections_are_reused(build, smtp):
    provider = build(smtp.settings(concurrency="4"))

    for _ in range(3):
        await asyncio.gather(*(provider.send(email()) for _ in range(4)))

    assert (len(smtp.accepted), smtp.connections) == (12, 4)


@pytest.mark.parametrize(
    "wear_out",
    [
        FakeSmtp.drop_connections,
        lambda smtp: smtp.script(Reset(accept=False)),
        lambda smtp: smtp.script(Refuse(421, text="Too many messages", at="MAIL")),
    ],
    ids=["closed while idle", "closed at DATA", "message limit"],
)
async def test_a_worn_out_connection_is_not_a_failure(build, smtp, wear_out):
    provider = build(smtp.settings())
    await provider.send(email())
    wear_out(smtp)

    assert isinstance(await provider.send(email()), Sent)
    assert (len(smtp.accepted), smtp.connections) == (2, 2)


async def test_an_idle_connection_is_retired(build, smtp, monkeypatch):
    monkeypatch.setattr(pool, "IDLE_SECONDS", 0.02)
    await build(smtp.settings()).send(email())

    await smtp.wait_until(lambda: not smtp.sessions, timeout=3)

    assert (smtp.connections, smtp.sessions) == (1, set())
