"""Kafka over TLS with a SCRAM login, on a real broker."""

import pytest
import trustme

from notify.stack.kafka_security import KafkaSecurity
from tests.harness import Deployment, new_stack, request

PASSWORD = "correct horse, battery=staple"


@pytest.fixture(scope="module")
def secured(servers, tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("secured"), trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(folder / "ca.pem")
    certificate.cert_chain_pems[0].write_to_path(folder / "broker.pem")
    certificate.private_key_pem.write_to_path(folder / "broker.key")
    security = KafkaSecurity(folder / "broker.pem", folder / "broker.key", "notify", PASSWORD)
    stack = new_stack(folder / "stack", secure=security)
    endpoints = stack.up()
    settings = {
        "bootstrap": endpoints.kafka_secure,
        "tls": {"ca_file": str(folder / "ca.pem")},
        "sasl": {"username": "notify", "password": PASSWORD},
    }
    yield endpoints, settings
    stack.down()


@pytest.fixture
def kafka(secured):
    return secured[1]


@pytest.fixture
async def deployment(secured, tmp_path, forks):
    async with Deployment(secured[0], tmp_path, forks=forks) as deployment:
        yield deployment


async def test_every_role_works_over_tls_with_scram(deployment, kafka):
    service = await deployment.up(kafka=kafka)

    await deployment.produce(*map(request, range(20)))

    answers = await deployment.answers(20)
    assert {answer["status"] for answer in answers.values()} == {"delivered"}
    await deployment.rows(20, "SELECT FROM delivery WHERE status = 'delivered'")
    assert PASSWORD not in service.text


@pytest.mark.parametrize("command", ["migrate", "run"])
async def test_a_wrong_password_is_named_as_the_cause(deployment, kafka, command):
    deployment.configure(kafka=kafka | {"sasl": {"username": "notify", "password": "hunter2"}})

    error = await deployment.cli(command, succeeds=False)

    assert "refused our login" in error
    assert "kafka.sasl" in error
    assert "hunter2" not in error


async def test_a_broker_that_another_authority_signed_is_refused(deployment, kafka, tmp_path):
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    deployment.configure(kafka=kafka | {"tls": {"ca_file": str(tmp_path / "other.pem")}})

    error = await deployment.cli("migrate", succeeds=False)

    assert "CERTIFICATE_VERIFY_FAILED" in error
    assert "kafka.tls.ca_file" in error
