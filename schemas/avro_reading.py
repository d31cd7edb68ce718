"""Reading Avro in bounded time and memory, whatever the schema and the bytes.

Five bytes can ask fastavro for millions of empty records, and a recursive type lets a record
choose its own depth. So it is given a copy of the writer's schema in which every repetition takes
a byte and nothing recurs, and a stream that allows only so many reads.
"""

import io
import json
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NamedTuple, NoReturn

import fastavro
from fastavro.read import LOGICAL_READERS

from schemas.errors import BadInput
from schemas.request import MAX_DEPTH

MAX_TYPES = 2000
MAX_VALUES = 200_000
IGNORE = "notify_ignore"
_LONGEST_DECIMAL = 64
_TIMES = ("date", "time-", "timestamp-", "local-timestamp-")
_CORRUPT = (ValueError, EOFError, LookupError, ArithmeticError, TypeError)


def _refuse(*_: object) -> NoReturn:
    cause = "the record uses a recursive or too deep type, or an array of items that take no bytes"
    raise BadInput("unsupported_schema", cause)


def _read_decimal(data: bytes, schema: dict[str, Any], _: object) -> str:
    if len(data) > _LONGEST_DECIMAL:  # Converting one takes quadratic time.
        raise ValueError
    return str(Decimal(f"{int.from_bytes(data, signed=True)}E{-schema['scale']}"))


_readers: dict[str, Any] = LOGICAL_READERS
_readers["null-notify-refused"] = _refuse
_readers["bytes-notify-decimal"] = _readers["fixed-notify-decimal"] = _read_decimal


class _Copy(NamedTuple):
    schema: Any
    takes_bytes: bool = True
    free_values: int = 0  # How many values it makes without reading anything.


# It fails only a record that reaches it: a null or an empty array in its place is fine.
_REFUSED = _Copy({"type": "null", "logicalType": "notify-refused"})


class _Copier:
    """Rewrites a writer's schema into one that is safe to read, and works out its cost per read."""

    def __init__(self, named: dict[str, Any]) -> None:
        self._named = named
        self._types = 0
        self.values_per_read = 1

    def copy(self, schema: Any, path: tuple[str, ...] = ()) -> _Copy:
        self._types += 1
        if self._types > MAX_TYPES:
            raise ValueError
        if isinstance(schema, str):
            schema = self._named.get(schema) or {"type": schema}
        if len(path) > MAX_DEPTH:
            return _REFUSED
        if isinstance(schema, list):
            branches = [self.copy(branch, (*path, "")) for branch in schema]
            # Reading the branch index is a metered read, which covers one value.
            free = max([0, *(branch.free_values - 1 for branch in branches)])
            return _Copy([branch.schema for branch in branches], free_values=free)
        if schema["type"] in ("record", "error"):
            return _REFUSED if schema["name"] in path else self._record(schema, path)
        if schema["type"] in ("array", "map"):
            return self._collection(schema, path)
        return self._scalar(schema)

    def _record(self, schema: dict[str, Any], path: tuple[str, ...]) -> _Copy:
        name, path = f"T{self._types}", (*path, schema["name"])
        parts = {field["name"]: self.copy(field["type"], path) for field in schema["fields"]}
        if len(parts) != len(schema["fields"]):
            raise ValueError
        fields = [{"name": field, "type": part.schema} for field, part in parts.items()]
        return _Copy(
            {"type": "record", "name": name, "fields": fields},
            any(part.takes_bytes for part in parts.values()),
            1 + sum(part.free_values for part in parts.values()),
        )

    def _collection(self, schema: dict[str, Any], path: tuple[str, ...]) -> _Copy:
        key = "items" if schema["type"] == "array" else "values"
        item = self.copy(schema[key], (*path, ""))
        if key == "items" and not item.takes_bytes:
            item = _REFUSED
        self.values_per_read = max(self.values_per_read, 1 + item.free_values)
        return _Copy({"type": schema["type"], key: item.schema})

    def _scalar(self, schema: dict[str, Any]) -> _Copy:
        kind, logical = schema["type"], str(schema.get("logicalType"))
        plain = {"type": kind}
        if kind in ("enum", "fixed"):
            detail = "symbols" if kind == "enum" else "size"
            plain |= {"name": f"T{self._types}", detail: schema[detail]}
        if logical == "decimal" and kind in ("bytes", "fixed"):
            plain |= {"logicalType": "notify-decimal", "scale": schema.get("scale", 0)}
        elif logical.startswith(_TIMES):
            plain["logicalType"] = logical
        empty = kind == "null" or (kind == "fixed" and int(schema["size"]) < 1)
        return _Copy(plain if len(plain) > 1 else kind, not empty, empty)


class _Metered(io.BytesIO):
    """A byte stream that allows only a fixed number of reads."""

    reads_left: int

    def read(self, size: int | None = -1, /) -> bytes:
        self.reads_left -= 1
        if self.reads_left < 0:
            raise BadInput("too_large", "the record holds too many values")
        return super().read(size)


class WriterSchema:
    """Reads records written under one Avro schema.

    Raises `BadInput` if the schema cannot be used. `references` define the types that it names.
    """

    def __init__(self, text: str, references: Sequence[str] = ()) -> None:
        named: dict[str, Any] = {}
        try:
            for source in (*references, text):
                if source.count("{") + source.count("[") > MAX_TYPES:
                    raise ValueError
                parsed: Any = fastavro.parse_schema(
                    json.loads(source), named, _ignore_default_error=True
                )
            copier = _Copier(named)
            self._schema = fastavro.parse_schema(copier.copy(parsed).schema)
        except Exception:  # fastavro raises whatever a malformed schema happens to cause.
            cause = f"the writer's schema is not valid Avro, or has over {MAX_TYPES} types"
            raise BadInput("unsupported_schema", cause) from None
        self._reads = MAX_VALUES // copier.values_per_read
        fields = parsed.get("fields", ()) if isinstance(parsed, dict) else ()
        self._ignored = [field["name"] for field in fields if field.get(IGNORE) is True]

    def read(self, body: bytes) -> dict[str, Any]:
        if len(body) <= self._reads:
            stream = io.BytesIO(body)
        else:
            stream = metered = _Metered(body)
            metered.reads_left = self._reads
        try:
            record = fastavro.schemaless_reader(stream, self._schema)
        except BadInput:
            raise
        except _CORRUPT:
            record = None
        if not isinstance(record, dict) or stream.tell() != len(body):
            raise BadInput("invalid_avro", "the record does not follow its schema")
        for name in self._ignored:
            del record[name]
        return record
