"""From an Avro request to the fields that the same request would have in JSON.

Fields are matched by name, and not by Avro's schema resolution, which would silently drop those
that we do not know. One that holds a value is left in, for the request's check to refuse.
"""

import json
from typing import Any

import msgspec

from schemas.avro_reading import WriterSchema
from schemas.avro_versions import (
    CONFLUENT_HEADER_BYTES,
    SINGLE_OBJECT_HEADER_BYTES,
    SINGLE_OBJECT_MARKER,
    confluent_id,
    released,
    single_object_headers,
)
from schemas.errors import BadInput

# The result of looking up a schema id: the schema, or why its records are rejected.
Writer = WriterSchema | BadInput
JSON_FIELDS = ("data", "metadata")
_RELEASED = {
    header: WriterSchema(json.dumps(schema))
    for schema in released("request")
    for header in single_object_headers(schema)
}


def read_avro(raw: bytes, writer: Writer | None) -> dict[str, Any]:
    """`writer` is for the Confluent wire format. A field of `JSON_FIELDS` may still be text."""
    if raw.startswith(SINGLE_OBJECT_MARKER):
        start = SINGLE_OBJECT_HEADER_BYTES
        if (writer := _RELEASED.get(raw[:start])) is None:
            raise BadInput("unknown_schema", "the fingerprint is not that of any request.avsc")
    elif confluent_id(raw) is None:
        raise BadInput("invalid_avro", "the record starts with a zero byte, but no schema id")
    elif writer is None:
        raise BadInput("unknown_schema", "the record has a schema id, and no registry is set")
    elif isinstance(writer, BadInput):
        raise BadInput(writer.code, writer.cause)
    else:
        start = CONFLUENT_HEADER_BYTES
    fields: dict[str, Any] = _given(writer.read(raw[start:]))
    for name in JSON_FIELDS:
        if name in fields:
            fields[name] = msgspec.to_builtins(fields[name])
    if "digest" in fields:
        fields["digest"] = _given(fields["digest"])
    for name in ("attachments", "fallback"):
        if isinstance(fields.get(name), list):
            fields[name] = [_given(item) for item in fields[name]]
    return fields


def _given(record: Any) -> Any:
    """Without its nulls. Bytes stand for text, as in Avro, except in an attachment's content."""
    if not isinstance(record, dict):
        return record
    try:
        return {
            name: value.decode() if type(value) is bytes and name != "content" else value
            for name, value in record.items()
            if value is not None
        }
    except UnicodeDecodeError:
        raise BadInput("invalid_encoding", "a field of bytes is not UTF-8") from None
