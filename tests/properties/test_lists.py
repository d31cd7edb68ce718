"""Any file of recipients gives members that can be stored, or a cause that quotes none of it."""

from io import BytesIO

from hypothesis import example, given, settings

from delivery.lists import Expansion
from notify.client.lists import member_of_json, member_of_row
from notify.client.spreadsheet import read_rows
from schemas.commands import StoreChunk
from schemas.errors import BadInput
from tests.delivery.story import NOON
from tests.properties.damage import (
    assert_discreet,
    assert_storable,
    cases,
    damage,
    damage_bytes,
    damage_text,
)
from tests.properties.test_requests import POLICY

FILES = [
    'to,name,locale\nquince@example.com,"Quince, ""Q""",fr\nbo@example.com,quince,\n',
    "Title\r\n\r\nName;E-mail;timezone\r\nquince;quince@example.com;Europe/Paris\r\n",
    'phone\tname\r\'+14155550123\tquince\r="4155550124"\tquince\r',
    "quince@example.com\nbo@example.com\n",
    "address,channel,reason,expires_at\nquince@example.com,email,manual,2030-01-01T00:00:00Z\n",
    "quince@example.com,email,quince,quince\n",
]
MEMBER = {"to": "quince@example.com", "data": {"name": "quince"}, "locale": "fr", "timezone": "UTC"}
MESSAGE = {"tenant": "acme", "template": "t", "data": {"prices": {"quince": 1}}}


def file(random):
    raw = damage_text(random, random.choice(FILES)).encode(errors="surrogatepass")
    raw = damage_bytes(random, raw) if random.random() < 0.1 else raw
    return raw, random.choice(["email", "email", "sms", None])


def check_member(member, channel="email"):
    assert_storable(StoreChunk("acme", "key", "list", 0, [member]))
    expansion = Expansion("list", "key", MESSAGE | {"channel": channel}, NOON)
    try:
        assert_storable(expansion.member(member, POLICY))
    except BadInput as bad:
        assert_discreet(bad.message)


def check_file(raw, channel):
    try:
        rows = list(read_rows(BytesIO(raw), channel))
    except BadInput as bad:
        assert_discreet(bad.message)
        return
    lines = [row.line for row in rows]
    assert lines == sorted(set(lines))
    for row in rows:
        check_member(member_of_row(row, templated=True), channel or "email")


@settings(max_examples=500)
@given(cases(file))
@example((b"m,email,quince,quince", "email"))
def test_a_damaged_file_gives_members_or_a_cause(case):
    check_file(*case)


@settings(max_examples=300)
@given(cases(lambda random: damage(random, MEMBER)))
def test_a_damaged_member_is_sent_to_or_refused_alone(value):
    check_member(member_of_json(1, value))
