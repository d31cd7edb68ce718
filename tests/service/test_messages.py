"""Templates, fallback chains, digests and lists, on the real stack."""

import csv
import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

from tests.fakes import FakeEndpoint, FakeSmtp, FakeTwilio, Refuse
from tests.harness import eventually, request, reserve_port

FAILOVER = {"session_timeout": "2s"}


def templates(deployment, files):
    for name, source in files.items():
        path = deployment.directory / "templates" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source)
    return {"templates": "templates"}


async def test_content_is_fixed_at_acceptance_and_a_missing_variable_is_named(deployment):
    tenant = templates(
        deployment, {"hi/email.subject.txt": "Hi {{ name }}", "hi/email.html": "<p>{{ name }}</p>"}
    )
    async with FakeSmtp() as smtp:
        tenant["providers"] = {"mail": smtp.settings()}
        service = await deployment.up(tenant, retry={"base": "3s"})
        smtp.script(Refuse(451))
        file = {"filename": "a.txt", "content": "aGk="}
        message = {"body": None, "template": "hi", "attachments": [file]}
        await deployment.produce(
            request("k", data={"name": "A & B"}, **message), request("bare", **message)
        )
        await eventually(lambda: deployment.events("retry_scheduled"))
        await service.stop()
        templates(deployment, {"hi/email.html": "Changed"})
        await deployment.start()

        answers = await deployment.answers(2)
    [mail] = smtp.accepted
    parts = {
        part.get_content_type(): part.get_content()
        for part in mail.fields.walk()
        if not part.is_multipart() and not part.get_filename()
    }
    assert {kind: text.strip() for kind, text in parts.items()} == {
        "text/plain": "A & B",
        "text/html": "<p>A &amp; B</p>",
    }
    assert [part.get_filename() for part in mail.fields.iter_attachments()] == ["a.txt"]
    assert answers["bare"]["error"]["message"].endswith("needs the variable name")


async def test_whatsapp_falls_back_to_sms_when_it_is_not_delivered_in_time(deployment):
    async with FakeTwilio() as twilio:
        await deployment.up({"providers": {"main": twilio.settings(rate="none")}}, workers=2)
        ada = "+14155550123"
        fallback = [{"channel": "sms", "to": ada, "after": "1s", "body": "By text"}]
        await deployment.produce(
            request("k", ada, channel="whatsapp", fallback=fallback, metadata={"n": 1})
        )

        first, second = await twilio.wait_for(2)
        await twilio.callback(second).post(deployment.http)
        answer = (await deployment.answers(1))["k"]
        await twilio.callback(first).post(deployment.http)

    await eventually(lambda: len(deployment.events("receipt_recorded")) == 2)
    assert [(m.fields["To"], m.text) for m in twilio.accepted] == [
        (f"whatsapp:{ada}", "Message k"),
        (ada, "By text"),
    ]
    assert (answer["channel"], answer["metadata"], deployment.corrected) == ("sms", {"n": 1}, [])
    await deployment.cli("verify")


async def test_a_digest_is_one_message_and_each_item_has_its_own_answer(deployment):
    lines = "{{ count }}:{% for item in items %} {{ item.data.n }}{% endfor %}"
    tenant = templates(deployment, {"many/email.txt": lines, "many/email.subject.txt": "News"})
    async with FakeSmtp() as smtp:
        await deployment.up(tenant | {"providers": {"mail": smtp.settings()}}, workers=2)
        digest = {"key": "comments", "window": "5s", "template": "many"}
        items = [request(n, data={"n": n}, digest=digest) for n in range(6)]
        full = [
            request(f"bo-{n}", "bo@example.com", digest={"key": "k", "window": "1h", "max": 2})
            for n in range(2)
        ]
        await deployment.cli("cancel", "--key", "5")
        await deployment.produce(*items, *items, *full, partition=0)

        answers = await deployment.answers(10)

    assert {mail.to: mail.text.split() for mail in smtp.accepted} == {
        "ada@example.com": ["5:", "0", "1", "2", "3", "4"],
        "bo@example.com": ["Message", "bo-0", "Message", "bo-1"],
    }
    assert [answers[str(n)]["status"] for n in range(6)] == ["delivered"] * 5 + ["cancelled"]
    assert len({answers[str(n)]["digest_id"] for n in range(5)}) == 1
    await deployment.cli("verify")


async def test_kill_9_during_a_list_and_digests_repeats_nobody_and_skips_nobody(deployment):
    file = deployment.directory / "members.csv"
    async with FakeEndpoint() as endpoint:
        tenant = {"providers": {"hook": endpoint.settings(timeout="1s")}}
        service = await deployment.up(tenant, kafka=FAILOVER, retry={"base": "100ms"})
        file.write_text("to\n" + "".join(f"{endpoint.url}/member?n={n}\n" for n in range(5000)))
        command = ["list", file, "--key", "news", "--channel", "webhook", "--body", "Hello"]
        await deployment.cli(*command, "--no-wait")
        digest = {"key": "d", "window": "300ms", "max": 7}
        await deployment.produce(
            *(
                request(n, f"{endpoint.url}/digest?to={n % 40}", data={"n": n}, digest=digest)
                for n in range(1000)
            )
        )

        for reached in (1, 1700):
            await endpoint.wait_for(reached, timeout=60)
            service.kill()
            service = await deployment.start()

        report = await deployment.cli_json(*command)
        await eventually(
            lambda: sum(a["idempotency_key"].isdigit() for a in deployment.delivered) == 1000
        )
    # The endpoint de-duplicates on `webhook-id`, so a call in doubt is repeated under the same one.
    messages = {call.id: call for call in endpoint.accepted}.values()
    members = Counter(call.to for call in messages if "/member" in call.to)
    items = Counter(
        i["data"]["n"] for call in messages if "/digest" in call.to for i in call.fields["items"]
    )
    assert (report["dispatched"], report["failed"], report["pending"]) == (5000, 0, 0)
    assert (len(members), set(members.values())) == (5000, {1})
    assert items == Counter(range(1000))
    await deployment.answers(1000 + len(messages))
    await deployment.cli("verify")


async def test_a_list_file_is_reported_row_by_row_and_can_be_cancelled(deployment):
    tenant = templates(deployment, {"hi/sms.txt": "Hi {{ first_name }}"})
    tenant |= {"region": "US", "providers": {"main": {"type": "sandbox"}}}
    await deployment.up(tenant, workers=2)
    file, results = deployment.directory / "list.csv", deployment.directory / "results.csv"
    rows = [
        '+14155550123;"Two\nlines"',
        "(415) 555-0123;Again",
        "2.2507E+12;Rounded",
        "+12025550181;Fails",
        "=1+1;Formula",
        "+14155550124;",
    ]
    file.write_text("\ufeffJanuary\r\nTO;First Name\r\n" + "\r\n".join(rows), newline="")
    command = ["list", file, "--channel", "sms", "--template", "hi"]

    dry = await deployment.cli_json(*command, "--key", "a", "--dry-run")
    report = await deployment.cli_json(*command, "--key", "a", "--results", results)

    assert (dry["sendable"], dry["failed"], dry["sms_segments"]) == (2, 4, 2)
    assert (report["dispatched"], report["failed"]) == (1, 5)
    exported = list(csv.DictReader(results.open(encoding="utf-8-sig", newline="")))
    assert [(row["line"], row["error_code"]) for row in exported] == [
        ("3", ""),
        ("5", "duplicate_member"),
        ("6", "invalid_member"),
        ("7", "sandbox_rejected"),
        ("8", "invalid_address"),
        ("9", "missing_variable"),
    ]
    assert (exported[0]["to"], exported[4]["to"]) == ("'+14155550123", "'=1+1")
    assert "other members or content" in await deployment.cli(
        *command, "--key", "a", "--subject", "x", succeeds=False
    )

    await deployment.cli(*command, "--key", "b", "--send-at", "2999-01-01T00:00:00Z", "--no-wait")
    await deployment.cli("list", "--key", "b", "--cancel")
    await eventually(lambda: [a["status"] for a in deployment.failed].count("cancelled") == 2)
    await deployment.cli("verify")


def test_the_example_project_runs(servers, tmp_path):
    shop = shutil.copytree("examples/shop", tmp_path / "shop")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    run = subprocess.run(
        [shop / "run.sh"],
        env=os.environ | {"PATH": path, "PORT": str(reserve_port())},
        capture_output=True,
        text=True,
    )

    assert run.returncode == 0, run.stderr
    assert "dispatched 3, failed 1, pending 0" in run.stdout
    code, receipt, *newsletters = map(
        json.loads, (shop / "captured.jsonl").read_text().splitlines()
    )
    assert (code["channel"], code["body"][:26]) == ("sms", "Votre code Acme est 481516")
    assert "Anvil 49.50" in receipt["body"]
    assert ["/v2/unsubscribe/" in mail["html"] for mail in (receipt, *newsletters)] == [False] + [
        True
    ] * 3
