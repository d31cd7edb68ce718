"""Any configuration boots, or is refused with a cause that holds no secret."""

from pathlib import Path
from tempfile import TemporaryDirectory

import yaml
from hypothesis import example, given, settings

from configuration.file import parse_config
from configuration.setup import build_setup
from projections.database import Databases
from schemas.errors import NotifyError
from tests.properties.damage import MARKS, as_json, assert_discreet, cases, damage, damage_text

SECRET, URL = "quince-quince-quince", "http://127.0.0.1:1"
KEY = "whsec_quincequincequincequince"
MAIL = {"from": "Acme <hi@acme.example>", "base_url": URL}
PHONE = {"from": "+15005550006", "base_url": URL}
PROVIDERS = [
    {"type": "sandbox", "secret": SECRET, "receipts": True, "capture": "out", "timeout": "1s"},
    {"type": "smtp", "host": "localhost", "port": 1, "username": "u", "password": SECRET}
    | {"from": MAIL["from"], "rate": ["1/s", {"limit": "5/10m", "burst": 2, "scope": "global"}]},
    {"type": "sendgrid", "api_key": SECRET, "verification_key": None, "ca_file": None, **MAIL},
    {"type": "mailgun", "domain": "a.example", "api_key": SECRET, "signing_key": SECRET, **MAIL},
    {"type": "postmark", "server_token": SECRET, "callback_password": SECRET, **MAIL},
    {"type": "resend", "api_key": SECRET, "signing_secret": KEY, **MAIL},
    {"type": "ses", "region": "us-east-1", "access_key_id": "A", "secret_access_key": SECRET}
    | {"topic_arn": "arn:aws:sns:us-east-1:123456789012:t", "sns_url": URL, **MAIL},
    {"type": "twilio", "account_sid": "AC1", "auth_token": SECRET, **PHONE},
    {"type": "vonage", "api_key": "k", "api_secret": SECRET, "signature_secret": SECRET, **PHONE},
    {"type": "meta", "phone_number_id": "1", "access_token": SECRET, "app_secret": SECRET}
    | {"verify_token": SECRET, "base_url": URL},
    {"type": "slack", "token": SECRET, "base_url": URL, "concurrency": 2},
    {"type": "webhook", "secret": [KEY], "allow_networks": ["127.0.0.0/8"]},
]
TENANT = {
    "api_keys": [SECRET],
    "region": "US",
    "timezone": "Europe/Paris",
    "daily_cap": 5,
    "quiet_hours": {"start": "21:00", "end": "8:00", "channels": ["sms"]},
    "categories": {"code": {"ttl": "10m", "priority": "critical", "quiet_hours": "none"}},
    "routes": {"push": [{"when": {"country": ["FR"], "domain": "a.b"}, "use": {"any": 2}}]},
    "templates": "templates",
}
PLATFORM = {
    "domain": "https://notify.test",
    "state_dir": "state",
    "kafka": {"bootstrap": ["a:1"], "sasl": {"username": "u", "password": SECRET}},
    "schema_registry": {"url": URL, "username": "u", "password": "${file:secret}"},
    "redis": {"url": f"redis://:{SECRET}@localhost"},
    "rate": "5/s",
    "retention": {"history": "9d"},
    "http": {"monitoring_key": SECRET, "rate_limits": {"send": "1/s"}},
}
REQUIRED = {"hash_key": SECRET, "dbpools": {"main": f"postgresql://u:{SECRET}@localhost:1/d"}}
YAML_MARKS = [
    *MARKS,
    *("\n  ", ": ", "- ", " &a ", " *a ", "<<: ", "? ", "---\n", "%YAML 1.1\n", "${file:", "|\n"),
    *(f" !!{tag} " for tag in ("int", "float", "bool", "timestamp", "binary", "set", "pairs")),
    *('"\\ud800"', '"\\0"', '"\\Uffffffff"', "${env:\0}", "${file:~nobody-at-all}"),
]


def some(random, settings):
    return {name: value for name, value in settings.items() if random.random() < 0.3}


def document(provider, tenant=TENANT, platform=PLATFORM):
    providers = {"any": {"type": "sandbox"}, "other": provider}
    return platform | REQUIRED | {"tenants": {"acme": tenant | {"providers": providers}}}


def configuration(random):
    provider, tenant = random.choice(PROVIDERS[1:]), some(random, TENANT)
    platform, part = some(random, PLATFORM), random.randrange(5)
    if part == 0:
        whole = document(damage(random, random.choice(PROVIDERS)), tenant, platform)
    elif part == 1:
        whole = document(provider, tenant, platform)
        whole["tenants"] = {"acme": damage(random, whole["tenants"]["acme"])}
    else:
        whole = document(provider, tenant, platform)
        whole = damage(random, whole) if part == 2 else whole
    if part < 3:
        return as_json(whole)
    text = yaml.safe_dump(whole, default_flow_style=random.choice([None, False]))
    if random.random() < 0.3:  # As when a password starts with a mark, and has no quotes.
        text = text.replace(f" {SECRET}", f" {random.choice(YAML_MARKS)}{SECRET}", 1)
    else:
        text = damage_text(random, text, YAML_MARKS)
    return text.encode(errors="surrogatepass")


def check(text):
    with TemporaryDirectory() as folder:
        Path(folder, "templates").mkdir()
        Path(folder, "secret").write_text(SECRET)
        try:
            setup = build_setup(parse_config(text, "notify.yaml", Path(folder)))
            Databases(setup.config)
        except NotifyError as refusal:
            assert_discreet(refusal.cause)
            return None
    return setup


def test_the_samples_are_sound():
    assert all(check(as_json(document(provider))) for provider in PROVIDERS[1:])


@settings(max_examples=400)
@given(cases(configuration))
@example(b"hash_key: *quince")
@example(b"hash_key: !quince")
@example(b"hash_key: !!int quince")
@example(b"hash_key: !!bool quince")
@example(b"hash_key: !!timestamp quince")
@example(b'hash_key: "\\Uffffffff"')
@example(b'"\\ud800": 1')
@example(b'"\\ud83d\\ude00": 1')
@example(b'hash_key: "${file:\\0}"')
@example(b"hash_key: ${file:~nobody-at-all}")
@example(as_json(REQUIRED | {"state_dir": "~nobody-at-all"}))
@example(as_json(REQUIRED | {"tenants": {"acme": {"templates": "~nobody-at-all"}}}))
def test_a_damaged_configuration_boots_or_is_refused_with_a_cause(text):
    check(text)
