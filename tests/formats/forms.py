"""Each form that we store. `python -m tests.formats.forms` adds samples of what is new in them."""

import itertools
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec
from msgspec import inspect

from configuration.tenant_history import TenantHistory
from delivery.state import Notification
from schemas.auxiliary import AuxiliaryRow
from schemas.commands import Command
from schemas.consent import ConsentRow
from schemas.content import Content
from schemas.log import LogEvent
from schemas.outcomes import Callback

SAMPLES = Path(__file__).with_name("v1")
FORMS = {
    "log": LogEvent,
    "commands": Command,
    "webhooks": Callback,
    "notifications": Notification,
    "outbox": Content,
    "consent": ConsentRow,
    "notes": AuxiliaryRow,
    "tenants": TenantHistory,
}
_PLAIN = {
    inspect.NoneType: None,
    inspect.StrType: "x",
    inspect.AnyType: "x",
    inspect.BytesType: b"x",
    inspect.IntType: 7,
    inspect.FloatType: 1.5,
    inspect.DateTimeType: datetime(2027, 1, 2, 3, 4, 5, 6000, UTC),
    inspect.TimeDeltaType: timedelta(seconds=90),
}


def stored(form):
    path = SAMPLES / f"{form}.jsonl"
    return path.read_bytes().splitlines() if path.exists() else []


def unsampled(form):
    """Today's values that use a field, variant or name which no stored sample has."""
    known = {mark for line in stored(form) for mark in _marks(msgspec.json.decode(line))}
    for value in _values(inspect.type_info(FORMS[form]), ()):
        line = msgspec.json.encode(value)
        if new := set(_marks(msgspec.json.decode(line))) - known:
            known |= new
            yield line


def _marks(value, path=""):
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _marks(item, f"{path}.{value.get('type', '')}:{name}")
    elif isinstance(value, list):
        for item in value:
            yield from _marks(item, path)
    else:
        yield path, value


def _values(kind, within):
    """Enough values of a type to use each of its parts."""
    match kind:
        case inspect.StructType() if within.count(kind.cls) > 1:
            return []
        case inspect.StructType():
            options = {f.name: _values(f.type, (*within, kind.cls)) for f in kind.fields}
            return [kind.cls(**dict(zip(options, row, strict=True))) for row in _rows(options)]
        case inspect.UnionType():
            parts = (part for part in kind.types if not isinstance(part, inspect.NoneType))
            return [value for part in parts for value in _values(part, within)]
        case inspect.VarTupleType() | inspect.ListType() | inspect.FrozenSetType():
            return [(value,) for value in _values(kind.item_type, within)] or [()]
        case inspect.TupleType():
            return _rows(dict(enumerate(_values(part, within) for part in kind.item_types)))
        case inspect.DictType():
            key = _values(kind.key_type, within)[0]
            return [{key: value} for value in _values(kind.value_type, within)]
        case inspect.EnumType():
            return list(kind.cls)
        case inspect.LiteralType():
            return list(kind.values)
        case inspect.BoolType():
            return [True, False]
    return [_PLAIN[type(kind)]]


def _rows(options):
    longest = max(map(len, options.values()), default=1)
    cycles = map(itertools.cycle, options.values())
    return list(itertools.islice(zip(*cycles, strict=False), longest)) or [()]


if __name__ == "__main__":
    for name in FORMS:
        lines = [*stored(name), *unsampled(name)]
        (SAMPLES / f"{name}.jsonl").write_bytes(b"\n".join(lines) + b"\n")
