"""Renaming and removing tenants, categories and providers, under a running service."""

import asyncio

import yaml

from configuration.file import load_config
from configuration.removals import UndeclaredRemoval, check_removals
from configuration.setup import build_setup
from delivery.identity import notification_id
from delivery.links import Subscription
from schemas.consent import Switch
from schemas.vocabulary import Channel
from tests.api.site import ApiClient, Keys, key_of, message, tenant
from tests.harness import eventually, request

ADA = "ada@example.com"
OPTIONAL = {"optional": True}
TEXT = {"type": "sandbox", "receipts": True, "secret": "a secret for the tests"}


async def verdict(deployment, *args, record=False, **settings):
    """Why a process that started with this configuration would be refused."""
    deployment.configure(*args, **settings)
    try:
        await check_removals(build_setup(load_config(deployment.path)), record=record)
    except UndeclaredRemoval as refusal:
        return refusal.cause
    return None


async def test_a_change_that_would_orphan_consent_is_refused(deployment, operator):
    def acme(categories=("news", "tips"), providers=None, **settings):
        return {
            "categories": dict.fromkeys(categories, OPTIONAL) | settings.pop("more", {}),
            "providers": providers or {"text": TEXT},
            **settings,
        }

    others = {"beta": tenant("beta"), "idle": tenant("idle")}
    await deployment.create(acme(), tenants={"draft": tenant("draft")})
    await deployment.cli("migrate")
    deployment.configure(acme(), tenants=others)  # Nothing has been sent, so no link is orphaned.
    service = await deployment.start()
    tools = await operator()
    await deployment.produce(request("sent"))
    await tools.operations.set_preference(
        tools.operations.recipient("acme", None, ADA), "news", None, subscribed=False
    )
    await tools.operations.pause(Switch("beta"), None)
    await deployment.answers(1)

    deployment.configure(acme(["tips"]), tenants=others)
    await eventually(lambda: len(service.lines("config.reload_refused")) == 3)
    cause = service.lines("config.reload_refused")[0]["cause"]
    assert "tenants.acme.categories.news: has gone, but people have opted out" in cause
    assert "`formerly`" in cause and "`tenants.acme.retired_categories`" in cause
    await service.stop()
    commands = (["run", "-p", "0"], ["migrate"], ["migrate", "--plan"], ["doctor"])
    for said in await asyncio.gather(*(deployment.cli(*c, succeeds=False) for c in commands)):
        assert cause in said

    async def refusal(settings=None, tenants=others, **more):
        return await verdict(deployment, settings or acme(), tenants=tenants, **more)

    assert "hints is new beside it" in await refusal(acme(["news", "hints"]))
    assert "providers.text: has gone" in await refusal(acme(providers={"sms": TEXT}))
    assert "tenants.beta: has gone, but it has" in await refusal(tenants={"idle": tenant("idle")})
    renamed = {"beta": tenant("beta"), "busy": tenant("idle")}
    assert "tenants.idle: has gone, but busy is new" in await refusal(tenants=renamed)
    misordered = renamed | {"busy": tenant("idle", formerly=["other", "idle"])}
    assert "put idle first in" in await refusal(tenants=misordered)
    assert not await refusal(acme(["news"]), {"beta": tenant("beta")})
    assert not await refusal(acme(["tips"], retired_categories=["news"]))
    assert not await refusal(acme(providers={"sms": TEXT}, retired_providers=["text"]))
    assert not await refusal(tenants={"new": tenant("new")}, retired_tenants=["beta", "idle"])

    updates = {"updates": OPTIONAL | {"formerly": ["news"]}}
    assert not await refusal(acme(["tips"], more=updates), record=True)
    assert "categories.news: has gone" in await refusal(acme(["tips", "updates"]))
    # A machine with the older file starts, and the newer name stays protected.
    assert not await refusal(record=True)
    assert "categories.updates: has gone" in await refusal(acme(["news", "tips", "latest"]))


async def test_the_first_start_after_an_upgrade_runs_but_migrate_refuses_orphans(
    deployment, operator
):
    await deployment.create(tenants={"gone": tenant("gone")})
    topic = "notify.tables.consent"
    pause = {"type": "pause", "switch": {"tenant": "gone"}, "at": "2026-01-01T00:00:00Z"}
    await deployment.produce(pause, topic=topic, key=b"~pause/gone//")
    deployment.configure()

    setup = (await operator()).setup

    for _ in range(2):
        [warning] = await check_removals(setup, record=True, allow_orphans=True)
        assert warning.startswith("tenants.gone: has gone")
    assert warning in await deployment.cli("migrate", succeeds=False)
    assert not await verdict(deployment, retired_tenants=["gone"], record=True)


async def test_every_edge_takes_any_name_and_consent_survives_a_rename(deployment, operator):
    keys = Keys(deployment.directory)
    await deployment.create(tenant("acme", categories={"news": OPTIONAL}))
    service = await deployment.start("--jwt_public_key", keys.public)
    tools, api = await operator(), ApiClient(deployment, key_of("acme"))
    await api.call("PUT", "/v2/preferences", {"to": ADA, "category": "news", "subscribed": False})
    await deployment.produce(request("failed", "fail@example.com"))
    await deployment.answers(1)
    await tools.operations.pause(Switch("acme", None, "main"), None)
    subscription = Subscription("acme", "news", Channel.EMAIL, "bob@example.com")
    old_link = tools.setup.policy.links.unsubscribe_url("", subscription)

    shop = tenant(
        "acme",
        formerly=["acme"],
        categories={"updates": OPTIONAL | {"formerly": ["news"]}},
        providers={"mail": {"type": "sandbox", "formerly": ["main"]}},
    )
    text = deployment.path.read_text()
    with_new_name = deployment.path.with_suffix(".next")
    document = yaml.safe_load(text) | {"tenants": {"shop": shop}}
    with_new_name.write_text(yaml.safe_dump(document))
    with_new_name.replace(deployment.path)
    await eventually(lambda: len(service.lines("config.reloaded")) == 3)

    async def choices(to):
        reply = await api.get("/v2/preferences", to=to, tenant="shop")
        return [(item["category"], item["subscribed"]) for item in reply.json["items"]]

    async def comes_to(to, subscribed):
        async def reached():
            return await choices(to) == [("updates", subscribed)]

        await eventually(reached)

    await comes_to(ADA, False)
    await api.call("PUT", "/v2/preferences", {"to": ADA, "category": "updates", "subscribed": True})
    await comes_to(ADA, True)
    assert "“updates” messages from shop" in (await api.post(old_link)).text
    await comes_to("bob@example.com", False)
    assert "Resumed" in await deployment.cli("resume", "--tenant=shop", "--provider=mail")
    await deployment.rows(0, "SELECT FROM pause")

    bearer = ApiClient(deployment, keys.token("operator", "shop"))
    sent = await bearer.post("/v2/notify/send", message(idempotency_key="one", tenant="shop"))
    assert sent.json["notification_id"] == notification_id("acme", "one")
    members = {"tenant": "shop", "channel": "email", "body": "Hi", "members": [ADA]}
    await bearer.post("/v2/notify/list", members | {"idempotency_key": "all"})
    assert (await bearer.get("/v2/console/me")).json["tenants"] == ["shop"]
    await deployment.rows(2, "SELECT FROM delivery WHERE tenant = 'acme' AND status = 'delivered'")
    rows = deployment.directory / "rows.csv"
    rows.write_text("to,tenant\na@example.com,acme\nb@example.com,shop\n")
    imported, explained, replayed, counted = await asyncio.gather(
        deployment.cli("suppress", "import", rows, "--tenant=shop"),
        deployment.cli("explain", "one", "--tenant=shop"),
        deployment.cli("replay", "--key=one", "--tenant=shop"),
        deployment.cli("redrive", "--tenant=shop", "--provider=mail", "--dry-run"),
    )
    assert "Suppressed 2" in imported and "Delivered" in explained and "accepted" in replayed
    assert "1 of 1" in counted
    erased = await deployment.cli_json("erase", "--tenant=shop", "--key=one", "--yes")
    assert erased["erased"] == 1
