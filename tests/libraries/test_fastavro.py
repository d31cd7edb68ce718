"""fastavro's table of logical readers, a private argument, and how it reads a stream."""

import io
import json

import fastavro
import pytest

from schemas.avro_reading import IGNORE, MAX_VALUES, WriterSchema
from schemas.errors import BadInput


def record(kind, **options):
    return {"type": "record", "name": "R", "fields": [{"name": "a", "type": kind, **options}]}


def read(schema, value):
    body = io.BytesIO()
    fastavro.schemaless_writer(body, schema, {"a": value})
    return WriterSchema(json.dumps(schema)).read(body.getvalue())


@pytest.mark.parametrize("kind", [{"type": "bytes"}, {"type": "fixed", "name": "F", "size": 2}])
def test_our_decimal_reader_is_called(kind):
    decimal = {**kind, "logicalType": "decimal", "precision": 4, "scale": 2}

    assert read(record(decimal), (1234).to_bytes(2)) == {"a": "12.34"}


def test_our_reader_for_a_null_is_called_and_its_error_passes_through():
    with pytest.raises(BadInput) as raised:
        read(record(["null", "R"]), {"a": None})

    assert raised.value.code == "unsupported_schema"


def test_a_default_of_the_wrong_type_can_be_ignored():
    schema = record("int", default="text")

    with pytest.raises(fastavro.schema.SchemaParseException):
        fastavro.parse_schema(schema)
    assert WriterSchema(json.dumps(schema)).read(b"\x02") == {"a": 1}


def test_parsing_collects_named_types_and_keeps_unknown_field_attributes():
    reference = {"type": "enum", "name": "E", "namespace": "shop", "symbols": ["X"]}
    schema = record("shop.E")
    schema["fields"].append({"name": "b", "type": "int", IGNORE: True})

    assert WriterSchema(json.dumps(schema), [json.dumps(reference)]).read(b"\0\2") == {"a": "X"}


def test_each_value_costs_a_call_of_the_streams_read():
    with pytest.raises(BadInput) as raised:
        read(record({"type": "array", "items": "boolean"}), [True] * (MAX_VALUES + 1))

    assert raised.value.code == "too_large"
