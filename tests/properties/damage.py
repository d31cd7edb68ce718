"""Damaging sound input at random, and what must hold of whatever is made of it."""

import json
import re
from datetime import datetime

import msgspec
from hypothesis import strategies as st

from schemas.commands import decode_command, encode_command
from schemas.decoding import is_storable

# Samples have it in every address, body and secret, and never in a name.
CANARY = "quince"
MARKS = [
    *"\0\t\n\r \"'\\,;:.|@<>{}[]()&*!#%+-=?_09eZ\x1f\x7f\x85\xa0ßİ²٣\u2028\u202e\ufeff\ud800😀",
    *("\r\n", "://", "&#", "&#0;", "&#xd800;", "%00", "%ff", "xn--", "\\u0000", "<a href=", '""'),
]
ODDITIES = [
    *(None, True, False, 0, -1, 1, 0.5, 2**31, 2**63, -(2**63) - 1, 10**400, 1e308, 1e-320),
    *(float("nan"), float("inf"), [], {}, [[]], [None], [{}], {"": None}, ["x", 1]),
    *("", " ", "0", "-1", "none", "nan", "inf", "1e999", "9" * 30, "0s", "0.0000001ms", "36500d"),
    *("0/s", "1/0s", "1/0.0000001ms", "2027-01-02", "2027-01-02T09:00:00", "24:00", "1" * 5000),
    *("0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "2999-12-31T23:59:60Z"),
    *("America", "http://[", "http://localhost:99999", "data:,", "~nobody-at-all", "[" * 400),
]


def cases(make):
    """`make` draws one case from a `random.Random`, which reaches deeper than a strategy does."""
    return st.randoms(use_true_random=True).map(make)


def damage_text(random, text, marks=MARKS):
    for _ in range(random.choice([1, 1, 2, 4])):
        at = random.choice([0, len(text), *(random.randint(0, len(text)) for _ in range(4))])
        times = random.choices([0, 1, 2, 70, 5000], [20, 70, 6, 3, 1])[0]
        text = text[:at] + random.choice(marks) * times + text[at + random.choice([0, 0, 1, 5]) :]
    return text


def damage_bytes(random, raw):
    at = random.randint(0, len(raw))
    inserted = random.choice([random.randbytes(random.randint(0, 3)), b"\xff" * 9 + b"\1", b"\0"])
    return raw[:at] + inserted + raw[at + random.choice([0, 1, 1, len(inserted), len(raw)]) :]


def damage(random, value):
    """A copy of a JSON value with one part of it changed, replaced or removed."""
    if isinstance(value, dict | list) and value and random.random() < 0.95:
        copy = value.copy()
        place = random.choice(list(value) if isinstance(value, dict) else range(len(value)))
        if random.random() < 0.07:
            del copy[place]
        elif isinstance(value, dict) and random.random() < 0.04:
            copy[damage_text(random, place)] = copy.pop(place)
        else:
            copy[place] = damage(random, value[place])
        return copy
    if isinstance(value, str) and random.random() < 0.6:
        return damage_text(random, value)
    return random.choice([*ODDITIES, *[[value]] * 3, *[{"x": value}] * 3])


def as_json(value):
    return json.dumps(value).encode()


def assert_discreet(cause):
    """It says something, which can be stored, and quotes nothing private."""
    assert re.search("[a-z]{2}", cause) and is_storable(cause)
    assert CANARY not in cause.lower()


def assert_storable(command):
    """Kafka gives it back the same, and Postgres would take all its text and times."""
    encoded = encode_command(command)
    assert encode_command(decode_command(encoded)) == encoded
    parts = [msgspec.to_builtins(command, builtin_types=[datetime])]
    for part in parts:
        if isinstance(part, dict | list | tuple):
            parts += [*part, *part.values()] if isinstance(part, dict) else part
        assert not isinstance(part, str) or is_storable(part)
        assert not isinstance(part, datetime) or (part.tzinfo and 1970 <= part.year <= 3200)
