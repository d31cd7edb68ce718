import io
import json
from collections import Counter
from datetime import timedelta
from pathlib import Path

import avro.io
import avro.schema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from delivery.redaction import MARK, MAX_RESPONSE_BYTES, redact
from delivery.routing import route_for
from schemas.commands import AcceptRequest, Reject, decode_command, encode_command
from schemas.config import RequestTopic
from schemas.content import Content
from schemas.vocabulary import Channel
from tests.delivery.story import DAY, NOON, PLAIN, Story, admitted, policy_with
from tests.harness import request

POLICY = policy_with({"main": PLAIN, "backup": PLAIN})
GOOD = request("key")


def as_avro(fields):
    """Written by Apache's library, which shares no code with the one that reads it."""
    schema = avro.schema.parse(Path("schemas/request.avsc").read_text())
    out = io.BytesIO()
    avro.io.DatumWriter(schema).write(fields, avro.io.BinaryEncoder(out))
    return b"\xc3\x01" + schema.fingerprint("CRC-64-AVRO") + out.getvalue()


def nested(depth):
    return json.loads('{"a":' * depth + "1" + "}" * depth)


@pytest.mark.parametrize(
    ("value", "code", "field", "answerable"),
    [
        (None, "empty_record", None, False),
        (b"{oops", "invalid_json", None, False),
        (b"[]", "invalid_json", None, False),
        (b'{"a": "\xff"}', "invalid_encoding", None, False),
        (b"[" * 100_000, "too_deep", None, False),
        (b'{"a": ' + b"9" * 5000 + b"}", "invalid_json", None, False),
        (b"\xc3\x01" + bytes(20), "unknown_schema", None, False),
        (as_avro(GOOD)[:20], "invalid_avro", None, False),
        (GOOD | {"idempotency_key": "a\0b"}, "invalid_text", "idempotency_key", False),
        (GOOD | {"idempotency_key": 7}, "invalid_field", "idempotency_key", False),
        (GOOD | {"body": "\ud800"}, "invalid_text", "body", True),
        (GOOD | {"data": {"a\0": 1}}, "invalid_text", "data", True),
        (GOOD | {"data": {"a": float("nan")}}, "invalid_json", "data", True),
        (GOOD | {"data": nested(32)}, "too_deep", "data", True),
        (GOOD | {"body": "x" * 512 * 1024}, "too_large", None, True),
        (GOOD | {"tenant": "nobody"}, "unknown_tenant", "tenant", True),
        (GOOD | {"subjet": "Hi"}, "unknown_field", "subjet", True),
        (GOOD | {"ada@example.com": "Hi"}, "unknown_field", "?", True),
        (GOOD | {"channel": "fax"}, "unknown_channel", "channel", True),
        (GOOD | {"channel": "chat"}, "no_route", "channel", True),
        (GOOD | {"body": ""}, "missing_content", "body", True),
        (GOOD | {"to": "ada@example.com, eve@example.com"}, "invalid_address", "to", True),
        (GOOD | {"to": "ada@example.com\r\nBcc: eve@example.net"}, "invalid_address", "to", True),
        (GOOD | {"from": "ada"}, "invalid_address", "from", True),
        (GOOD | {"channel": "sms", "to": "2.2507E+12"}, "invalid_address", "to", True),
        (GOOD | {"channel": "webhook", "to": "file:///ada"}, "invalid_address", "to", True),
        (GOOD | {"send_at": "2027-01-02T09:00:00"}, "invalid_field", "send_at", True),
        (GOOD | {"send_at": "9999-12-31T23:59:59-12:00"}, "invalid_field", "send_at", True),
        (GOOD | {"timezone": "../ada"}, "invalid_field", "timezone", True),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_rejected_with_its_field_and_never_its_value(value, code, field, answerable):
    command = admitted(value, POLICY)

    assert (command.code, command.field) == (code, field)
    assert bool(command.tenant and command.idempotency_key) is answerable
    assert "ada" not in command.message


def test_a_record_older_than_the_idempotency_window_is_rejected():
    assert (
        admitted(GOOD, POLICY, requested_at=NOON - 7 * DAY - timedelta(seconds=1)).code == "too_old"
    )


def test_nesting_at_the_limit_a_byte_order_mark_and_sendat_are_accepted():
    fields = GOOD | {"data": nested(31), "sendat": "2027-01-02T15:00:00+01:00"}

    command = admitted(b"\xef\xbb\xbf" + json.dumps(fields).encode() + b"\r\n", POLICY)

    assert command.request.send_at.isoformat() == "2027-01-02T14:00:00+00:00"


def test_avro_and_json_are_the_same_request():
    common = GOOD | {"metadata": {"order": "7"}}
    from_avro = admitted(as_avro(common | {"data": '{"n": 1}', "send_at": NOON}), POLICY)

    assert from_avro == admitted(common | {"data": {"n": 1}, "send_at": NOON.isoformat()}, POLICY)


def test_a_topic_bound_to_a_tenant_refuses_another_and_does_not_answer_it():
    command = admitted(GOOD, POLICY, topic=RequestTopic(tenant="other"))

    assert (command.code, command.tenant) == ("wrong_tenant", None)


@pytest.mark.parametrize(
    ("region", "one", "other", "same"),
    [
        ("CI", "07 00 00 12 34", "+225 0700001234", True),
        ("US", "\u202a+1 (415) 555\u20110123\u202c", "4155550123", True),
        ("US", "noor@example.com", " Noor@Example.COM ", True),
        ("US", "noor@example.com", "Noor <noor@example.com>", True),
        ("US", "noor@bücher.example", "noor@xn--bcher-kva.example", True),
        ("US", "noor@example.com", "noor+bills@example.com", False),
        ("US", "https://example.com/", "HTTPS://Example.com:443", True),
    ],
)
def test_one_person_is_one_suppression_key(region, one, other, same):
    policy = policy_with(tenant={"region": region})
    first, second = (admitted(request("key", to), policy).request.recipient for to in (one, other))

    assert (first == second) is same


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(codec=None)),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3)
    ),
    max_leaves=6,
)
FIELDS = st.sampled_from([*GOOD, "from", "data", "metadata", "send_at", "timezone", "category"])


@given(
    st.binary(max_size=60)
    | st.binary(max_size=60).map(lambda tail: as_avro(GOOD)[:10] + tail)
    | st.dictionaries(FIELDS, JSON, max_size=2).map(lambda changes: GOOD | changes)
)
def test_any_record_becomes_a_command_that_can_be_forwarded(value):
    command = admitted(value, POLICY)

    assert isinstance(command, AcceptRequest | Reject)
    assert decode_command(encode_command(command)) == command


def route_of(policy, key="key", **fields):
    story = Story(policy, idempotency_key=key, **fields)
    return route_for(story.state, story.to, policy)


def test_the_first_rule_that_matches_chooses_the_providers():
    routes = {
        "sms": [{"when": {"country": "CI"}, "use": ["b", "a"]}, {"use": "a"}],
        "email": [
            {"when": {"domain": ["Gmail.com"], "category": "news"}, "use": "b"},
            {"use": ["a"]},
        ],
    }
    policy = policy_with({"a": PLAIN, "b": PLAIN}, {"routes": routes})

    assert route_of(policy, to="+2250700001234") == ("b", "a")
    assert route_of(policy, to="+14155550123") == ("a",)
    assert route_of(policy, to="x@GMAIL.com", category="news") == ("b",)
    assert route_of(policy, to="x@gmail.com") == ("a",)


def test_weights_share_the_traffic_and_the_others_stand_behind():
    policy = policy_with({"a": PLAIN, "b": PLAIN}, {"routes": {"email": {"a": 3, "b": 1}}})

    routes = Counter(route_of(policy, str(key)) for key in range(2000))

    assert routes.keys() == {("a", "b"), ("b", "a")}
    assert routes["a", "b"] == pytest.approx(1500, abs=70)


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("550 5.1.1 <Ada.L@example.com>: no such user", f"550 5.1.1 <{MARK}>: no such user"),
        ("550 user ada.l unknown", f"550 user {MARK} unknown"),
        ("550 user O'Dea@example.com unknown", f"550 user {MARK} unknown"),
        ("The 'To' number +1 (415) 555-0123 is bad", f"The 'To' number {MARK} is bad"),
        ("Bad body: Your code is 481516, do not share…", f"Bad body: {MARK}"),
        ("Bad value 481516", f"Bad value {MARK}"),
        ("HTTP 400 21211\0", "HTTP 400 21211?"),
    ],
)
def test_what_a_provider_echoes_is_redacted(text, kept):
    body = "Your code is 481516, do not share it with anybody"
    content = Content("acme", Channel.EMAIL, "ada.l@example.com", body=body, data={"code": 481516})

    assert redact(text, content) == kept


@pytest.mark.parametrize(
    "body", ["Hi ada@example.com, your password is hunter2", "Chère Ada,\nvotre code: hunter2"]
)
def test_an_echoed_body_is_redacted_whatever_it_starts_with(body):
    content = Content("acme", Channel.EMAIL, "ada@example.com", body=body)

    assert "hunter2" not in redact(f"Refused: {body}", content) + redact(json.dumps(body), content)


def test_a_request_that_would_grow_too_large_to_store_is_rejected():
    steps = [{"channel": "email", "to": "bo@example.com"}] * 4

    assert (
        admitted(request("k", body=None, html="a" * 500_000, fallback=steps), POLICY).code
        == "too_large"
    )


def test_a_digest_item_with_nothing_to_join_is_rejected():
    item = request("k", "token", channel="push", body=None, data={"n": 1}, digest="d")

    assert admitted(item, POLICY).field == "digest"


def test_a_response_is_cut_to_its_limit():
    assert len(redact("é " * 1_000_000, None).encode()) <= MAX_RESPONSE_BYTES
