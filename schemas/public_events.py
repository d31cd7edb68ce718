"""Answers, corrections and rejections as bytes: JSON, or Avro under either framing."""

import io
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import fastavro
import msgspec
from msgspec.structs import asdict

from schemas import avro_versions
from schemas.avro_reading import WriterSchema
from schemas.avro_versions import released, single_object_headers
from schemas.errors import BadInput
from schemas.vocabulary import Record

# By topic, without the configured prefix.
SCHEMA_NAMES = {
    "notification.delivered": "answer",
    "notification.failed": "answer",
    "notification.corrected": "correction",
    "notify.rejected": "rejection",
}
Encode = Callable[[str, Record], bytes]  # Takes the topic and the event.
_to_json = msgspec.json.Encoder().encode


def encode_json(topic: str, event: Record) -> bytes:
    return _to_json(event)


def current_schemas(prefix: str) -> dict[str, dict[str, Any]]:
    """By topic."""
    return {prefix + topic: released(name)[-1] for topic, name in SCHEMA_NAMES.items()}


def avro_encoder(prefix: str, ids: Mapping[str, int] | None = None) -> Encode:
    """Single-object encoding or, with each topic's schema id, the Confluent wire format."""
    writers = {
        topic: (
            avro_versions.confluent_header(ids[topic]) if ids else single_object_headers(schema)[0],
            fastavro.parse_schema(schema),
        )
        for topic, schema in current_schemas(prefix).items()
    }

    def encode(topic: str, event: Record) -> bytes:
        header, schema = writers[topic]
        record = asdict(event)
        if "metadata" in record:
            record["metadata"] = _to_json(record["metadata"]).decode()
            record["error"] = record["error"] and asdict(record["error"])
        body = io.BytesIO()
        fastavro.schemaless_writer(body, schema, record)
        return header + body.getvalue()

    return encode


def as_json(topic: str, raw: bytes) -> bytes:
    """A record of ours as JSON, however it was written. Raises `ValueError` for corrupt Avro.

    No registry is asked. Versions only append fields, so only one reads a record to its last byte.
    """
    if raw.startswith(avro_versions.SINGLE_OBJECT_MARKER):
        body = raw[avro_versions.SINGLE_OBJECT_HEADER_BYTES :]
    elif raw.startswith(avro_versions.CONFLUENT_MARKER):
        body = raw[avro_versions.CONFLUENT_HEADER_BYTES :]
    else:
        return raw
    for version in _versions(topic):
        with suppress(BadInput):
            return _record_as_json(version.read(body))
    raise ValueError("the record follows no released schema of its topic")


@cache
def _versions(topic: str) -> list[WriterSchema]:
    names = [name for suffix, name in SCHEMA_NAMES.items() if topic.endswith(suffix)]
    return [WriterSchema(json.dumps(schema)) for name in names for schema in released(name)[::-1]]


def _record_as_json(record: dict[str, Any]) -> bytes:
    if "metadata" in record:
        record["metadata"] = msgspec.Raw(record["metadata"])
        for name in ("traceparent", "digest_id"):  # JSON answers leave these out when null.
            if record[name] is None:
                del record[name]
    return msgspec.json.encode(record)
