import ssl
import time
from contextlib import closing

import pytest
import trustme

from agents.registry.client import RegistryClient, RegistryUnavailable
from agents.registry.writer_schemas import WriterSchemas
from schemas.config import SchemaRegistry
from schemas.errors import NotifyError
from tests.avro.registry import FakeRegistry
from tests.avro.writing import CURRENT, body_of, with_fields
from tests.harness import eventually, request


def client_of(registry, **settings):
    return closing(RegistryClient(SchemaRegistry(url=registry.url, **settings)))


async def test_it_logs_in_over_tls_and_trusts_only_what_it_is_told_to(tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    good = {"username": "notify", "password": "sesame", "ca_file": tmp_path / "ca.pem"}
    async with FakeRegistry("notify:sesame", context) as registry:
        with client_of(registry, **good) as client:
            writer = await client.fetch(await client.register("requests-value", CURRENT))
            assert writer.read(body_of(CURRENT, request(1)))["tenant"] == "acme"
        for change, cause in (({"password": "no"}, "401"), ({"ca_file": None}, "tls_failed")):
            with (
                client_of(registry, **good | change) as client,
                pytest.raises(RegistryUnavailable, match=cause),
            ):
                await client.fetch(1)


@pytest.mark.parametrize("fault", [200, 403, 404, 429, 500, "hang"])
async def test_only_the_registrys_own_word_says_that_an_id_does_not_exist(registry, fault):
    with client_of(registry) as client:
        assert await client.fetch(1) is None
    registry.fault = fault
    with client_of(registry, timeout="300ms") as client, pytest.raises(RegistryUnavailable):
        await client.fetch(1)


async def test_references_are_followed_and_other_schema_types_refused(registry):
    order = {"type": "record", "name": "shop.Order", "fields": [{"name": "n", "type": "int"}]}
    registry.add("shop/order", order)
    references = [{"name": "shop.Order", "subject": "shop/order", "version": 1}]
    naming = with_fields({"name": "data", "type": "shop.Order"})
    body = body_of(with_fields({"name": "data", "type": order}), request(1, data={"n": 7}))

    with client_of(registry) as client:
        writer = await client.fetch(registry.add("requests", naming, references=references))
        other = await client.fetch(registry.add("other", "string", schemaType="PROTOBUF"))

    assert writer.read(body)["data"] == {"n": 7}
    assert other.code == "unsupported_schema"


async def test_a_registered_schema_needs_no_write_and_an_incompatible_one_is_explained(registry):
    schema_id, registry.incompatible = registry.add("old", CURRENT), True

    with client_of(registry) as client:
        assert await client.register("old", CURRENT) == schema_id
        with pytest.raises(NotifyError, match=r"of new \(HTTP 409"):
            await client.register("new", CURRENT)


async def test_an_outage_is_asked_about_less_and_less_often(registry):
    registry.fault, began = 503, time.monotonic()
    with client_of(registry) as client:
        schemas = WriterSchemas(client)

        async def asked_thrice():
            await schemas.learn({1})
            return registry.asked == 3

        await eventually(asked_thrice, every=0.01)

    assert time.monotonic() - began >= 1.5
    assert (schemas.known, schemas.missing_at(1)) == ({}, 0)


async def test_one_denial_from_a_lagging_registry_rejects_nothing(registry):
    with client_of(registry) as client:
        schemas = WriterSchemas(client)
        await schemas.learn({1})
        assert (registry.fetches[1], schemas.missing_at(1)) == (1, 0)
        registry.add("requests", CURRENT)

        async def known():
            await schemas.learn({1})
            return 1 in schemas.known

        await eventually(known)
