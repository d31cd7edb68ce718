import json
import time
import tracemalloc
from base64 import b64encode
from decimal import Decimal

import pytest
from fastavro.schema import fingerprint, to_parsing_canonical_form
from hypothesis import given
from hypothesis import strategies as st

from delivery.admission import admit
from schemas.avro_reading import WriterSchema
from schemas.avro_versions import released
from schemas.commands import AcceptRequest, decode_command, encode_command
from schemas.config import RequestTopic
from schemas.errors import BadInput
from schemas.vocabulary import Origin
from tests.avro.writing import CURRENT, apache, body_of, long, with_fields
from tests.delivery.story import NOON, PLAIN, admitted, policy_with
from tests.harness import request

POLICY = policy_with({"main": PLAIN})
GOOD = request("key")
TRACE = f"00-{'a' * 32}-{'b' * 16}-01"


def record(name, **types):
    fields = [{"name": field, "type": kind} for field, kind in types.items()]
    return {"type": "record", "name": name, "fields": fields}


def array(items):
    return {"type": "array", "items": items}


TREE = record("Tree", next=["null", "Tree"])
MONEY = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}


def from_registry(schema, body):
    raw, writer = b"\0\0\0\0\1" + body, WriterSchema(json.dumps(schema))
    return admit(raw, Origin("requests", 0, 0), NOON, RequestTopic(), POLICY, NOON, None, writer)


def written(fields, *changes):
    schema = with_fields(*changes)
    return from_registry(schema, body_of(schema, GOOD | fields))


@pytest.mark.parametrize("schema", released("request"))
def test_every_released_schema_is_read_under_both_fingerprints(schema):
    standard = bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO"))

    for mark in (standard, apache(schema).fingerprint("CRC-64-AVRO")):
        raw = b"\xc3\x01" + mark + body_of(schema, GOOD)
        assert admitted(raw, POLICY) == admitted(GOOD, POLICY)


@pytest.mark.parametrize(
    "fields",
    [
        {"attachments": [{"filename": "a.bin", "content": b"\0\xff"}], "traceparent": TRACE},
        {"fallback": [{"channel": "sms", "to": "+14155550123", "body": "Short"}]},
        {"digest": {"key": "news"}},
        {"digest": {"key": "news", "window": "1m", "max": 3}},
    ],
)
def test_nested_records_mean_what_they_do_in_json(fields):
    text = json.dumps(GOOD | fields, default=lambda content: b64encode(content).decode())

    assert isinstance(written(fields), AcceptRequest)
    assert written(fields) == admitted(text.encode(), POLICY)


def test_a_writer_may_choose_its_own_types():
    command = written(
        {"body": b"Message key", "send_at": NOON, "data": {"total": Decimal("12.50"), "at": NOON}},
        {"name": "body", "type": "bytes"},
        {"name": "channel", "type": {"type": "enum", "name": "C", "symbols": ["sms", "email"]}},
        {"name": "send_at", "type": (time := {"type": "long", "logicalType": "timestamp-micros"})},
        {"name": "data", "type": record("Order", total=MONEY, at=time, note=["null", "string"])},
    )

    noon = NOON.isoformat().replace("+00:00", "Z")
    data = {"total": "12.50", "at": noon, "note": None}
    assert command == admitted(GOOD | {"send_at": noon, "data": data}, POLICY)


def test_an_unknown_field_is_dropped_only_if_null_or_marked():
    bcc = {"name": "bcc", "type": ["null", "string"]}
    refused = written({"bcc": "eve@example.com"}, bcc)

    assert (refused.code, refused.field, refused.idempotency_key) == ("unknown_field", "bcc", "key")
    assert written({}, bcc) == admitted(GOOD, POLICY)
    assert written({}, {"name": "tree", "type": ["null", TREE]}) == admitted(GOOD, POLICY)
    assert written({"bcc": "x"}, bcc | {"notify_ignore": True}) == admitted(GOOD, POLICY)


WIDE = record("Wide", flag="boolean", **{f"f{n}": "null" for n in range(900)})
MANY = long(2**60)


@pytest.mark.parametrize(
    ("kind", "body", "code"),
    [
        ("string", MANY + b"abc", "invalid_avro"),
        ("bytes", long(-5) + b"abc", "invalid_avro"),
        ("long", b"\xff" * 4_000_000, "too_large"),
        ("int", b"\0trailing", "invalid_avro"),
        (["null", "int"], long(9), "invalid_avro"),
        (array("null"), MANY, "invalid_avro"),  # fastavro's own limit is ten million.
        (array("null"), long(9_000_000) + b"\0", "unsupported_schema"),
        (array(record("Empty")), long(9_000_000) + b"\0", "unsupported_schema"),
        (array(["null", "int"]), MANY + bytes(4_000_000), "too_large"),
        (array(WIDE), MANY + bytes(100_000), "too_large"),
        (array(["null", WIDE]), MANY + b"\2\0" * 50_000, "too_large"),
        ({"type": "map", "values": "null"}, MANY + bytes(4_000_000), "too_large"),
        (TREE, b"\2" * 1_000_000, "unsupported_schema"),
        (MONEY, long(400_000) + b"\7" * 400_000, "invalid_avro"),
        ({"type": "long", "logicalType": "timestamp-millis"}, MANY, "invalid_avro"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_hostile_record_is_refused_quickly_in_bounded_memory(kind, body, code):
    schema, began = record("Request", data=kind), time.process_time()
    assert from_registry(schema, body).code == code
    assert time.process_time() - began < 1

    tracemalloc.start()
    try:
        from_registry(schema, body)
        assert tracemalloc.get_traced_memory()[1] < 40_000_000
    finally:
        tracemalloc.stop()


def doubling(times):
    schema = record("R0")
    for number in range(1, times):
        schema = record(f"R{number}", a=schema, b=f"R{number - 1}")
    return json.dumps(schema)


@pytest.mark.parametrize("text", ["{oops", '"Nowhere"', "[" * 100_000, doubling(30)], ids=len)
def test_a_schema_that_is_broken_or_explodes_is_refused(text):
    with pytest.raises(BadInput, match="not valid Avro"):
        WriterSchema(text)


@pytest.mark.parametrize(
    ("raw", "code"), [(b"\0\0\0\0\1abc", "unknown_schema"), (b"\0\xff\0\0\1", "invalid_avro")]
)
def test_a_schema_id_needs_a_registry_and_must_be_possible(raw, code):
    assert admitted(raw, POLICY).code == code


SOUND = body_of(CURRENT, GOOD | {"send_at": NOON, "digest": {"key": "k"}, "metadata": {"a": "b"}})


@given(st.integers(0, len(SOUND)), st.binary(max_size=12), st.integers(0, 3))
def test_any_damage_gives_a_command_that_can_be_forwarded(at, inserted, removed):
    command = from_registry(CURRENT, SOUND[:at] + inserted + SOUND[at + removed :])

    assert decode_command(encode_command(command)) == command
