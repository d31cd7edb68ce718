from datetime import timedelta

import pytest
from click.testing import CliRunner
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from configuration.file import parse_config
from notify.auth.tokens import BadToken, Verifier, mint
from notify.cli import cli
from schemas.errors import NotifyError
from schemas.service_config import Jwt
from tests.api.site import Keys

HOUR = timedelta(hours=1)
CLAIMS = {"sub": "ada", "tenant": "acme", "roles": ["sender"]}


@pytest.mark.parametrize(
    "generate",
    [
        ed25519.Ed25519PrivateKey.generate,
        lambda: ec.generate_private_key(ec.SECP256R1()),
        lambda: rsa.generate_private_key(65537, 2048),
    ],
)
def test_each_kind_of_key_verifies_what_it_signed(tmp_path, generate):
    keys = Keys(tmp_path, generate())

    principal, _ = Verifier(keys.public, Jwt()).verify(mint(keys.private, CLAIMS, HOUR))

    assert principal == ("jwt:ada", "acme", {"send"})


def test_a_weak_key_and_a_private_key_are_refused(tmp_path):
    keys = Keys(tmp_path, rsa.generate_private_key(65537, 1024))

    with pytest.raises(NotifyError, match="2048 bits"):
        Verifier(keys.public, Jwt())
    with pytest.raises(NotifyError, match="not a public key"):
        Verifier(keys.private, Jwt())


@pytest.mark.parametrize("wrong", [{"aud": None}, {"aud": "other"}, {"iss": None}, {"iss": "s"}])
def test_a_configured_audience_and_issuer_are_required(keys, wrong):
    verifier = Verifier(keys.public, Jwt(audience="notify", issuer="sso"))
    claims = CLAIMS | {"aud": "notify", "iss": "sso"}

    assert verifier.verify(mint(keys.private, claims, HOUR))[0].tenant == "acme"
    with pytest.raises(BadToken):
        verifier.verify(mint(keys.private, claims | wrong, HOUR))


def test_each_api_key_is_new():
    first, second = (CliRunner().invoke(cli, ["token"]).stdout.strip() for _ in range(2))

    assert first != second and len(first) > 40


def test_two_tenants_cannot_share_a_key(tmp_path):
    text = b"{hash_key: k, dbpools: {m: x}, tenants: {a: {api_keys: hush}, b: {api_keys: hush}}}"

    with pytest.raises(NotifyError, match=r"tenants\.b\.api_keys: a has the same key") as refusal:
        parse_config(text, "notify.yaml", tmp_path)
    assert "hush" not in str(refusal.value)
