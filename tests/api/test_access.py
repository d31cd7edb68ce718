"""Most of these walk every declared route, so a new route is tested by being declared."""

import re
import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ed25519

from notify.auth.access import API_KEY_RIGHTS, ROLE_RIGHTS, Right
from notify.http.routes import API_ROUTES
from tests.api.site import LATER, key_of, message
from tests.harness import eventually

pytestmark = pytest.mark.asyncio(loop_scope="session")
GUARDED = [route for route in API_ROUTES if route.right is not Right.PUBLIC]
SECRET = "private.person@example.com"


def path_of(route, notification_id="0" * 32):
    return re.sub(r"{\w+}", notification_id, route.path)


async def test_no_guarded_route_answers_without_a_credential(site):
    for route in GUARDED:
        for credential in (None, "not-a-key", key_of("acme") + "x"):
            reply = await site.using(credential).call(route.method, path_of(route))

            assert reply.problem == (401, "unauthorized"), route.path
            assert reply.headers["WWW-Authenticate"] == "Bearer"


async def test_each_role_is_refused_every_route_beyond_its_rights(site):
    clients = [(site.role(role, "acme"), rights) for role, rights in ROLE_RIGHTS.items()]
    clients += [(site.key("acme"), API_KEY_RIGHTS), (site.role("janitor", "acme"), set())]

    for client, rights in clients:
        for route in GUARDED:
            # The unknown parameter stops an allowed call before it does anything.
            reply = await client.call(route.method, path_of(route), unknown="1")

            assert reply.status in ((404, 422) if route.right in rights else (403,)), route.path


async def test_an_api_key_neither_pauses_nor_administers(site):
    for path in ("/v2/pause", "/v2/admin/pause", "/v2/admin/data/plans"):
        assert (await site.key("acme").post(path, {})).problem == (403, "forbidden")


async def test_no_route_shows_or_changes_another_tenants_data(site):
    acme, rival = site.key("acme"), site.role("operator", "rival")
    sent = await acme.send(to=SECRET, send_at=LATER)
    target, key = sent["notification_id"], sent["idempotency_key"]
    await acme.post("/v2/suppressions", {"to": SECRET})
    await acme.found(1, idempotency_key=key)
    await acme.found(1, "/v2/suppressions", to=SECRET)
    bodies = {"/v2/notify/cancel": {"all": True}, "/v2/suppressions": {"to": SECRET}}

    for route in GUARDED:
        path = path_of(route, target)
        body = bodies.get(route.path, {}) if route.reads else None
        claiming = await rival.call(route.method, path, body, tenant="acme")
        plain = await rival.call(route.method, path, body)

        assert claiming.status == 403, route.path
        assert plain.status < 500, route.path
        assert "acme" not in plain.text and key not in plain.text, route.path
        if route.body_model and "tenant" in route.body_model.model_fields:
            in_body = await rival.call(route.method, path, body | {"tenant": "acme"})
            assert in_body.status == 403 or in_body.status == plain.status == 422, route.path

    await site.deployment.catch_up()
    assert [e["type"] for e in site.deployment.history(key)] == ["accepted", "deferred"]
    assert (await acme.post("/v2/suppressions", {"to": SECRET})).json["changed"] is False
    assert (await rival.get(f"/v2/deliveries/{target}")).problem == (404, "not_found")
    await rival.found(0, "/v2/pauses")


async def test_a_send_that_names_another_tenant_is_refused(site):
    rival, claiming = site.key("rival"), message(tenant="acme")

    single = await rival.post("/v2/notify/send", claiming)
    batch = await rival.post("/v2/notify/batch", {"requests": [message(), claiming]})

    assert single.problem == batch.problem == (403, "wrong_tenant")


async def test_a_superadmin_must_name_a_tenant_that_exists(site):
    root = site.role("superadmin")

    assert (await root.get("/v2/deliveries")).problem == (422, "missing_field")
    assert (await root.get("/v2/deliveries", tenant="nobody")).problem == (422, "unknown_tenant")
    assert (await root.send(tenant="acme"))["outcome"] == "delivered"


async def test_only_a_current_token_from_our_key_and_algorithm_is_taken(site, keys):
    claims = {"roles": ["viewer"], "tenant": "acme", "exp": time.time() + 60}
    refused = [
        keys.token("viewer", "acme", exp=None),
        keys.token("viewer", "acme", exp=time.time() - 1),
        keys.token("viewer", "acme", aud="another service"),
        keys.token("viewer", "acme", sub="a\0b"),
        keys.token("viewer"),
        jwt.encode(claims, None, "none"),
        jwt.encode(claims, keys.key.public_key().public_bytes_raw().hex(), "HS256"),
        jwt.encode(claims, ed25519.Ed25519PrivateKey.generate(), "EdDSA"),
    ]

    for token in refused:
        assert (await site.using(token).get("/v2/pauses")).problem == (401, "unauthorized")
    assert (await site.role("viewer", "gone").get("/v2/pauses")).problem == (403, "unknown_tenant")


async def test_a_token_that_is_remembered_still_expires(site, keys):
    client = site.using(keys.token("viewer", "acme", exp=int(time.time()) + 3))

    async def refused():
        return (await client.get("/v2/pauses")).status == 401

    assert (await client.get("/v2/pauses")).status == 200
    await eventually(refused, every=0.2)


async def test_a_minted_token_has_its_role_and_no_more(site, keys):
    options = ("--role", "viewer", "--tenant", "acme", "--private-key", keys.private)
    viewer = site.using((await site.deployment.cli("token", *options)).strip())

    assert (await viewer.get("/v2/deliveries")).status == 200
    assert (await viewer.post("/v2/notify/send", message())).status == 403
