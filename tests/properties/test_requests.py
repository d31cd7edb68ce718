"""Whatever is on a request topic becomes a command that can be stored."""

import json
from dataclasses import replace

from hypothesis import example, given, settings

from delivery.admission import admit
from delivery.templates import Templates
from schemas.avro_reading import WriterSchema
from schemas.commands import Reject
from schemas.config import RequestTopic
from schemas.errors import BadInput
from schemas.vocabulary import Channel, Origin
from tests.avro.writing import CURRENT, body_of
from tests.delivery.story import NOON, RECEIPTS, policy_with
from tests.harness import request
from tests.properties.damage import (
    as_json,
    assert_discreet,
    assert_storable,
    cases,
    damage,
    damage_bytes,
    damage_text,
)

TEMPLATES = {
    "t/email.html": "<p>{{ name }} {{ prices[name] }}</p>",
    "t/sms.txt": "{{ name }} {{ prices[name] + 1 }}",
    "t/webhook.json": '{"name": "{{ name }}", "price": {{ prices[name] }}}',
}
TENANT = {"categories": {"news": {"optional": True, "ttl": "1d"}}}
TENANT["routes"] = {channel: ["main"] for channel in Channel}
POLICY = policy_with({"main": RECEIPTS}, TENANT, domain="https://notify.test")
POLICY = replace(POLICY, templates={"acme": Templates(TEMPLATES)})
EMAIL, PHONE, URL = "Quince <quince@bücher.example>", "+14155550123", "https://quince.test/a?b"
TEMPLATED = {"body": None, "template": "t", "data": {"name": "quince", "prices": {"quince": 1}}}
FILE = {"filename": "quince.png", "content": "AAAA", "content_id": "a"}
STEP = {"channel": "sms", "to": PHONE, "after": "10m", "body": "quince"}
DIGEST = {"key": "k", "window": "5m", "max": 9, "template": "t"}
SAMPLES = [
    request("k", EMAIL, body=None, html='<a href="https://q.test">quince &amp;</a>'),
    request("k", EMAIL, reply_to=EMAIL, attachments=[FILE], category="news", **{"from": EMAIL}),
    request("k", PHONE, body="quince", fallback=[STEP], priority="bulk", **{"from": "Quince"}),
    request("k", PHONE, channel="whatsapp", locale="fr-CI", timezone="Europe/Paris"),
    request("k", "quince", channel="push", subject="quince", metadata={"a": "quince"}),
    request("k", URL, data={"a": [1.5, {"b": "quince"}]}, digest={"key": "quince"}),
    request("k", PHONE, digest=DIGEST, **TEMPLATED),
    *(request("k", to, **TEMPLATED) for to in (EMAIL, URL)),
]
TIMES = {"send_at": NOON, "expires_at": NOON}


def as_avro(fields):
    data = {"data": json.dumps(fields["data"])} if "data" in fields else {}
    files = {"attachments": [FILE | {"content": b"\0"}]} if "attachments" in fields else {}
    return b"\0\0\0\0\1" + body_of(CURRENT, fields | data | files | TIMES)


RECORDS = [as_avro(sample) for sample in SAMPLES]
WRITER = WriterSchema(json.dumps(CURRENT))


def json_record(random):
    times = {name: at.isoformat() for name, at in TIMES.items() if random.random() < 0.3}
    fields = random.choice(SAMPLES) | times
    if random.random() < 0.1:
        return damage_bytes(random, as_json(fields))
    fields = damage(random, fields)
    return as_json(damage(random, fields) if random.random() < 0.3 else fields)


def avro_record(random):
    """With the writer's schema, which is sometimes what is damaged."""
    raw = random.choice(RECORDS)
    if random.random() < 0.8:
        return damage_bytes(random, raw), None
    schema = json.dumps(damage(random, CURRENT))
    return raw, damage_text(random, schema) if random.random() < 0.1 else schema


def check(raw, schema=None):
    try:
        writer = WriterSchema(schema) if schema else WRITER
    except BadInput as bad:
        writer = bad
    command = admit(raw, Origin("requests", 0, 0), NOON, RequestTopic(), POLICY, NOON, None, writer)
    assert_storable(command)
    if isinstance(command, Reject):
        assert_discreet(command.message)
    return command


def test_the_samples_are_sound():
    for raw in [*map(as_json, SAMPLES), *RECORDS]:
        assert not isinstance(check(raw), Reject)


@settings(max_examples=1000)
@given(cases(json_record))
@example(as_json(request("k", body=None, html="&#" + "9" * 5000)))
@example(as_json(request("k", EMAIL, **TEMPLATED) | {"data": {"name": "quince", "prices": {}}}))
def test_damaged_json_is_accepted_or_rejected_with_a_cause(raw):
    check(raw)


@settings(max_examples=500)
@given(cases(avro_record))
def test_damaged_avro_is_accepted_or_rejected_with_a_cause(case):
    check(*case)
