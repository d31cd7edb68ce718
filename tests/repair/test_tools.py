"""Explain, redrive, erase and rehearse, against one running service each."""

import asyncio
import json
from datetime import UTC, datetime, timedelta

from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from configuration.file import load_config
from configuration.setup import build_setup
from delivery.identity import notification_id
from notify.auth.tokens import mint
from notify.client.operations import SuppressionRequest
from notify.repair import reports
from notify.repair.erase import erase_notifications, erase_recipient
from notify.repair.rehearse import rehearse
from schemas.consent import Switch
from schemas.vocabulary import Channel, SuppressionReason
from tests.harness import eventually, request

ADA, PHONE, FAILS = "ada@example.com", "+14155550123", "fail@example.com"
SANDBOX = {"providers": {"main": {"type": "sandbox"}}}


def id_of(key):
    return notification_id("acme", key)


def later(**delay):
    return (datetime.now(UTC) + timedelta(**delay)).isoformat()


async def test_erasing_an_item_spares_the_rest_and_erasing_a_digest_does_not(deployment, operator):
    await deployment.create()
    await deployment.start()
    tools = await operator()
    await tools.operations.pause(Switch("acme"), "for the test")
    await deployment.let_consent_spread()
    keys = ["one-0", "one-1", "all-0", "all-1"]
    await deployment.produce(
        *(request(key, digest={"key": key[:3], "max": 2, "window": "1h"}) for key in keys)
    )
    await eventually(lambda: sum("items" in e for e in deployment.events("accepted")) == 2)
    [whole] = [e["digest_id"] for e in deployment.history("all-0") if e["type"] == "digest_joined"]

    erasure = await erase_notifications(tools.client, tools.databases, [id_of("one-0"), whole], "t")

    await deployment.cli("resume", "--tenant", "acme")
    answers = await deployment.answers(7)
    assert [answers[key]["status"] for key in keys] == [
        "cancelled",
        "delivered",
        *["cancelled"] * 2,
    ]
    assert erasure.erased == 5
    kept = await deployment.rows(2, "SELECT * FROM outbox")
    assert json.dumps(kept).count("Message one-1") == json.dumps(kept).count("Message") == 2
    await deployment.cli("verify")


async def test_explain_finds_and_tells_every_kind_of_story(deployment, operator):
    await deployment.create(tenants={"other": SANDBOX})
    await deployment.start()
    tools = await operator()
    await tools.operations.pause(Switch("acme", Channel.WEBHOOK), "their outage")
    await deployment.let_consent_spread()
    odd = "it's \x1b[31m100%"
    await deployment.produce(
        request(odd),
        request(odd),
        request(odd, body="Something else"),
        request("bad", to="nobody@"),
        request("later", "bob@example.com", send_at=later(hours=1)),
        request("held", "https://example.com/hook"),
        request("chain", FAILS, fallback=[{"channel": "sms", "to": PHONE}]),
        request("item", "eve@example.com", digest={"key": "news", "max": 1}),
        partition=0,
    )
    await eventually(lambda: len(deployment.delivered) == 4 and len(deployment.rejected) == 2)

    found = await tools.explain(odd)
    [story], [conflict] = found.stories, found.rejections
    assert (story.duplicates, conflict.code) == (1, "idempotency_conflict")
    assert story.summary.startswith("Delivered through main")
    assert {step.config for step in story.steps} == {found.config}
    [answer] = [a for a in deployment.delivered if a["idempotency_key"] == odd]
    for name in (story.notification_id.upper(), "Ada@Example.com", answer["provider_message_id"]):
        assert (await tools.explain(name)).stories == [story]
    assert not (await tools.explain(ADA, tenant="other")).stories
    assert not (await tools.explain(ADA, by="key")).stories
    for name in ("bad", id_of("bad")):
        assert [r.code for r in (await tools.explain(name)).rejections] == ["invalid_address"]

    async def told(text):
        return "\n".join(reports.explanation(await tools.explain(text)))

    assert "Attempt 1 is due at" in await told("later")
    assert "(their outage). `notify resume --tenant acme --channel webhook`" in await told("held")
    assert "Fell back to step 2" in await told(PHONE)
    assert "Joined digest" in await told("item")
    assert f"It is the digest of {id_of('item')}" in await told("eve@example.com")
    assert (await tools.explain("eve@example.com", limit=1)).more

    members = deployment.directory / "members.csv"
    members.write_text("to\nkim@example.com\n")
    shown, missing, _ = await asyncio.gather(
        deployment.cli("explain", "--key", odd),
        deployment.cli("explain", "never-sent", succeeds=False),
        deployment.cli(
            *("list", members, "--tenant=acme", "--channel=email", "--key=launch", "--body=Hi")
        ),
    )
    assert "came once more" in shown
    assert "\x1b" not in shown
    assert "No notification or rejected request matches" in missing
    await eventually(lambda: len(deployment.delivered) == 5)
    assert " of list launch " in await told("kim@example.com")


async def test_redrive_and_erase_keep_to_their_rights_and_refusals(deployment, operator):
    key, folder = Ed25519PrivateKey.generate(), deployment.directory
    private = key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
    public = key.public_key().public_bytes(pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo)
    (folder / "jwt.key").write_bytes(private)
    (folder / "jwt.pub").write_bytes(public)
    acme = {"providers": {"main": {"type": "sandbox", "timeout": "200ms"}}}
    await deployment.create(
        acme, tenants={"other": SANDBOX}, reconcile={"give_up": "200ms", "every": "100ms"}
    )
    await deployment.start("--jwt-public-key", folder / "jwt.pub")
    tools = await operator()

    async def call(path, body=None, tenant="acme", role="operator"):
        token = mint(folder / "jwt.key", {"tenant": tenant, "role": role}, timedelta(minutes=5))
        async with deployment.http.request(
            "GET" if body is None else "POST",
            deployment.url + path,
            json=body,
            headers={"Authorization": f"Bearer {token}"},
        ) as response:
            return await response.json(content_type=None) if response.ok else response.status

    await deployment.produce(
        *(request(name, FAILS) for name in ("dead", "erased")),
        request("doubt", "hang@example.com"),
        request("expired", expires_at=later(seconds=-1)),
        request("fine"),
    )
    await deployment.answers(5)
    for path in ("/v2/redrive", "/v2/erase"):
        assert await call(path, {"ids": [id_of("dead")]}, role="viewer") == 403
    theirs = await call("/v2/erase", {"ids": [id_of("dead")]}, tenant="other")
    assert (theirs["erased"], theirs["not_found"]) == (0, [id_of("dead")])
    theirs = await call("/v2/redrive", {"ids": [id_of("dead")], "confirm": True}, tenant="other")
    assert theirs["refused"] == {"not_found": 1}
    assert (await call("/v2/explain?q=dead", tenant="other"))["stories"] == []
    assert (await call("/v2/explain?q=dead", role="viewer"))["stories"][0]["status"] == "dead"
    assert (await call("/v2/erase", {"ids": [id_of("erased")] * 2}))["erased"] == 1

    counted = await call("/v2/redrive", {})
    assert (counted["eligible"], counted["redriven"]) == (1, 0)
    assert counted["refused"] == {"content_gone": 1, "may_have_arrived": 1}
    assert (await call("/v2/redrive", {"may_have_arrived": True}))["eligible"] == 2
    named = await call("/v2/redrive", {"ids": [id_of("expired"), id_of("fine")], "confirm": True})
    assert named["refused"] == {"expired": 1, "not_failed": 1}
    assert "Aborted" in await deployment.cli("redrive", id_of("dead"), succeeds=False, stdin=b"n\n")
    await deployment.catch_up()
    assert not deployment.events("redriven")

    recipient = tools.operations.recipient("acme", None, FAILS)
    await tools.operations.suppress([SuppressionRequest(recipient, SuppressionReason.MANUAL, None)])
    await deployment.let_consent_spread()
    assert "Redrove 1" in await deployment.cli("redrive", id_of("dead"), stdin=b"y\n")
    again = (await deployment.answers(6))["dead"]
    assert (again["run"], again["status"]) == (2, "suppressed")
    await tools.caught_up()
    assert (await call("/v2/redrive", {"until": counted["until"], "confirm": True}))[
        "eligible"
    ] == 0


async def test_erasure_reaches_every_copy_and_rehearsal_obeys_it(deployment, operator):
    def templates(name, sms, email):
        folder = deployment.directory / name / "hello"
        folder.mkdir(parents=True)
        (folder / "sms.txt").write_text(sms)
        (folder / "email.txt").write_text(email)
        return {**SANDBOX, "templates": str(folder.parent)}

    def hello(key, to, **fields):
        return request(key, to, body=None, template="hello", data={"name": to}, **fields)

    categories = {"code": {"sensitive": True}}
    new = templates("new", "Hi {{ name }} ✓" + "!" * 80, "Hello {{ surname }}")
    deployment.configure({**new, "allowed_countries": ["US"], "categories": categories})
    changed = build_setup(load_config(deployment.path))
    old = templates("old", "Hi {{ name }}", "Hello {{ name }}")
    await deployment.create({**old, "categories": categories})
    await deployment.start()
    tools, started = await operator(), datetime.now(UTC) - timedelta(minutes=1)
    await deployment.produce(
        hello("sent", ADA),
        hello("unsent", ADA, send_at=later(hours=1)),
        request("chain", "bob@example.com", fallback=[{"channel": "email", "to": ADA}]),
        request("item", "eve@example.com", digest={"key": "news", "max": 1}),
        hello("code", "+14155550124", category="code"),
        hello("email", "kim@example.com"),
        *[hello("text", PHONE)] * 2,
        hello("abroad", "+447400123456"),
    )
    await deployment.answers(8)
    ada = tools.operations.recipient("acme", None, ADA)
    await tools.operations.suppress(
        [SuppressionRequest(ada, SuppressionReason.OPT_OUT, Channel.SMS)]
    )

    assert (await erase_recipient(tools.client, tools.databases, ada, "test")).erased == 3
    assert (
        await erase_notifications(tools.client, tools.databases, [id_of("item")], "t")
    ).erased == 2

    kept = json.dumps(await deployment.sql("SELECT * FROM outbox"))
    assert (ADA in kept, "eve@" in kept, "kim@" in kept) == (False, False, True)
    assert await deployment.sql("SELECT address FROM suppression") == [{"address": ADA}]
    # As if it had lain unread in Kafka all the while. One requested afterwards is sent.
    await deployment.produce(hello("unread", ADA), timestamp_ms=int(started.timestamp() * 1000) + 9)
    await deployment.produce(request("afterwards", ADA))
    answers = await deployment.answers(11)
    statuses = [answers[key]["status"] for key in ("unsent", "unread", "afterwards")]
    assert statuses == ["cancelled", "cancelled", "delivered"]
    assert answers["unread"]["error"]["code"] == "erased"

    report = await rehearse(tools.setup, changed, tools.databases, started)

    assert (report.rehearsed, report.differing) == (4, 3)
    assert report == await rehearse(tools.setup, changed, tools.databases, started, tenant="acme")
    others = await rehearse(tools.setup, changed, tools.databases, started, tenant="globex")
    assert (others.rehearsed, others.skipped) == (0, {})
    assert report.skipped == {"content_gone": 6, "repeated_key": 1}
    assert {(group.kind, group.change): group.count for group in report.groups} == {
        ("content", "sms body of template hello"): 2,
        ("segments", "1 (GSM-7) -> 2 (UCS-2)"): 2,
        ("gate", "sms: sent -> suppressed (country_not_allowed)"): 1,
        ("rejection", "accepted -> rejected (missing_variable)"): 1,
    }
    shown = "\n".join(reports.rehearsal(report))
    assert "-Hi [recipient]\n" in shown
    assert "SMS segments: 2 -> 4" in shown
    assert PHONE not in shown
    erased = await deployment.cli_json("erase", "--to", "KIM@example.com", "--yes")
    assert erased["erased"] == 1
