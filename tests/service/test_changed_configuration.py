"""A configuration that changes under waiting work, or reaches the workers at different times."""

import shutil

from tests.harness import eventually, request
from tests.harness.deployment import SANDBOX

FRENCH = "+33612345678"


async def reloaded(deployment, service, *args, **settings):
    before = len(service.lines("config.reloaded"))
    deployment.configure(*args, **settings)
    await eventually(lambda: len(service.lines("config.reloaded")) > before)


async def test_a_message_that_has_lost_its_route_holds_up_no_other(deployment):
    providers = {"providers": {name: {"type": "sandbox"} for name in "ab"}}
    rules = [{"when": {"country": "FR"}, "use": "a"}, {"when": {"country": "US"}, "use": "b"}]
    await deployment.create(providers | {"routes": {"sms": rules}})
    service = await deployment.start("--roles", "worker")
    await deployment.cli("pause")
    await deployment.produce(request("french", FRENCH))
    await eventually(lambda: deployment.events("deferred"))

    await reloaded(deployment, service, {**providers, "routes": {"sms": rules[1:], "email": "a"}})
    await deployment.cli("resume")
    await eventually(lambda: deployment.history("french")[-1].get("reason") == "not_configured")
    await deployment.produce(*(request(n, f"+1415555{n:04}") for n in range(40)))
    assert "french" not in await deployment.answers(40)
    await service.until("degraded")

    await reloaded(deployment, service, providers | {"routes": {"sms": rules}})
    assert (await deployment.answers(41))["french"]["provider"] == "a"


async def test_a_worker_that_is_behind_rejects_only_what_every_worker_would(deployment):
    await deployment.create(SANDBOX | {"categories": {"old": {}}})
    behind = await deployment.start("--roles", "worker")
    deployment.path = deployment.path.with_name("newer.yaml")
    deployment.configure(SANDBOX | {"categories": {"old": {}, "new": {}}})
    ahead = await deployment.start("--roles", "worker")
    await eventually(
        lambda: all(w.partitions and len(w.partitions[-1]) == 2 for w in (behind, ahead))
    )

    for number in range(deployment.partitions):
        good = [request(f"{number}-{n}", category="new") for n in range(10)]
        await deployment.produce(*good, request(f"bad-{number}", category="no"), partition=number)

    await deployment.answers(44)
    assert sorted(each["idempotency_key"] for each in deployment.rejected) == [
        f"bad-{number}" for number in range(4)
    ]
    assert (await deployment.cli_json("verify"))["ok"]


async def test_what_a_newer_client_has_checked_waits_for_the_workers_or_keeps_its_key(deployment):
    await deployment.create(SANDBOX | {"categories": {"old": {}}})
    await deployment.start()
    older, deployment.path = deployment.path, deployment.path.with_name("newer.yaml")
    deployment.configure(SANDBOX | {"categories": {"old": {}, "new": {}}})
    (members := deployment.directory / "people.csv").write_text("to\nbo@example.com\n")
    message = ("--channel", "email", "--body", "Hello", "--category", "new")

    await deployment.cli("send", "--to", "ada@example.com", "--key", "single", *message)
    refusal = await deployment.cli("list", members, "--key", "many", *message, succeeds=False)
    shutil.copy(deployment.path, older)
    await deployment.cli("list", members, "--key", "many", *message)

    assert "configuration" in refusal
    assert [a["status"] for a in (await deployment.answers(2)).values()] == ["delivered"] * 2


async def test_a_digest_waits_for_a_tenant_that_is_away_as_it_closes(deployment):
    await deployment.create(tenants={"shop": SANDBOX})
    service = await deployment.start("--roles", "worker")
    digest = {"key": "comments", "window": "4s"}
    await deployment.produce(*(request(n, tenant="shop", digest=digest) for n in range(3)))
    await eventually(lambda: len(deployment.events("digest_awaited")) == 3)

    await reloaded(deployment, service)
    await service.until("degraded")
    await reloaded(deployment, service, tenants={"shop": SANDBOX})

    assert [a["status"] for a in (await deployment.answers(4)).values()] == ["delivered"] * 4


async def test_renames_keep_keys_opt_outs_pauses_and_receipts(deployment, twilio):
    def shop(kind, name, **history):
        return {
            "categories": {kind: {"optional": True, **history.pop("category", {})}},
            "providers": {name: twilio.settings(**history.pop("provider", {}))},
            **history,
        }

    await deployment.create(tenants={"shop": shop("news", "text")})
    service = await deployment.start("--roles", "api,worker")
    (opt_outs := deployment.directory / "no.csv").write_text(
        "to,reason,category\n+14155550001,preference,news\n+14155550002,manual,\n"
    )
    await deployment.cli("suppress", "import", opt_outs, "--tenant", "shop")
    first = request("first", "+14155550000", tenant="shop")
    await deployment.produce(first)
    [sent] = await twilio.wait_for(1)
    await deployment.cli("pause", "--tenant", "shop", "--provider", "text")

    history = {"category": {"formerly": "news"}, "provider": {"formerly": "text"}}
    renamed = shop("letters", "sms", formerly="shop", **history)
    await reloaded(deployment, service, tenants={"store": renamed})
    await eventually(lambda: deployment.events("config_reloaded"))
    assert await twilio.callback(sent).post(deployment.http) == 200
    later = [request(n, f"+1415555000{n}", tenant="store", category="letters") for n in (1, 2, 3)]
    await deployment.produce(first | {"tenant": "store"}, *later)
    await eventually(lambda: [e for e in deployment.history("3") if e.get("reason") == "paused"])
    await deployment.cli("resume", "--tenant", "store", "--provider", "sms")
    await twilio.wait_for(2)

    answers = await deployment.answers(3)
    assert {key: (a["tenant"], a["status"]) for key, a in answers.items()} == {
        "first": ("store", "delivered"),
        "1": ("store", "suppressed"),
        "2": ("store", "suppressed"),
    }
    assert [message.to for message in twilio.accepted] == ["+14155550000", "+14155550003"]


async def test_a_lists_members_wait_for_a_route_that_only_its_submitter_has_yet(deployment):
    def routed(*countries):
        return SANDBOX | {"routes": {"sms": [{"when": {"country": [*countries]}, "use": "main"}]}}

    await deployment.create(routed("US"))
    worker = await deployment.start("--roles", "worker")
    older, deployment.path = deployment.path, deployment.path.with_name("newer.yaml")
    deployment.configure(routed("US", "FR"))
    (members := deployment.directory / "people.csv").write_text(f"to\n{FRENCH}\n")

    await deployment.cli("list", members, "--key=k", "--channel=sms", "--body=Hi", "--no-wait")
    await worker.until("degraded")
    shutil.copy(deployment.path, older)

    assert [a["status"] for a in (await deployment.answers(1)).values()] == ["delivered"]
