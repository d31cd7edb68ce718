import json
import re
from datetime import UTC, datetime
from pathlib import Path

import jsonschema
import msgspec
import pytest
from avro.compatibility import ReaderWriterCompatibilityChecker, SchemaCompatibilityType
from click.testing import CliRunner

from notify.cli import cli
from schemas.answers import Answer, Correction, Rejection
from schemas.avro_versions import released
from schemas.catalogue import AVRO_NAMES
from schemas.outcomes import Callback
from schemas.public_events import as_json, avro_encoder, current_schemas, encode_json
from schemas.request import Digest, Fallback, File, Request
from schemas.vocabulary import Error
from tests.avro.writing import apache, read_by_apache
from tests.harness import request

FIELDS = {
    **{
        model.__name__: {field.alias or name for name, field in model.model_fields.items()}
        for model in (Request, File, Fallback, Digest)
    },
    **{model.__name__: set(model.__struct_fields__) for model in (Answer, Correction, Rejection)},
    "Problem": set(Error.__struct_fields__),
}
AT = datetime(2027, 1, 2, 9, 0, 0, 120_001, UTC)
BARE = dict.fromkeys(Answer.__struct_fields__) | {
    **dict.fromkeys(("event_id", "notification_id", "tenant", "idempotency_key"), "é"),
    "run": 0,
    "attempts": 0,
    "status": "rejected",
    "occurred_at": AT,
    "metadata": {},
}
FULL = {name: "é" if value is None else value for name, value in BARE.items()} | {
    "status": "dead",
    "evidence": "poll",
    "metadata": {"order": [1, {"a": None}]},
    "error": Error("no", "No."),
}
PLACE = {"topic": "t", "partition": 1, "offset": 2**40, "occurred_at": AT}
REJECTION = Rejection(code="c", message="m", field=None, tenant="t", idempotency_key=None, **PLACE)


def validate(name, value):
    jsonschema.validate(value, json.loads(Path(f"schemas/{name}.schema.json").read_text()))


def records_in(schema):
    if isinstance(schema, dict) and schema.get("type") == "record":
        yield schema
    if isinstance(schema, dict | list):
        for part in schema.values() if isinstance(schema, dict) else schema:
            yield from records_in(part)


def test_the_files_are_what_the_models_give(tmp_path):
    assert CliRunner().invoke(cli, ["schemas", "--out", str(tmp_path)]).exit_code == 0

    names = CliRunner().invoke(cli, ["schemas"]).output.split()
    stale = [n for n in names if (tmp_path / n).read_text() != Path("schemas", n).read_text()]
    assert len(names) == 10
    assert not stale, "run `notify schemas --out schemas`"
    printed = CliRunner().invoke(cli, ["schemas", "request.avsc"]).output
    assert printed == Path("schemas/request.avsc").read_text()


@pytest.mark.parametrize("name", AVRO_NAMES)
def test_an_avro_schema_has_its_models_fields_and_is_the_last_release(name):
    schema = json.loads(Path(f"schemas/{name}.avsc").read_text())

    assert schema == released(name)[-1]
    for record in records_in(schema):
        assert {field["name"] for field in record["fields"]} == FIELDS[record["name"]]


@pytest.mark.parametrize("name", AVRO_NAMES)
def test_every_release_reads_every_other_and_only_adds_fields_at_the_end(name):
    versions = released(name)

    for reader in versions:
        for writer in versions:
            checker = ReaderWriterCompatibilityChecker()
            result = checker.get_compatibility(apache(reader), apache(writer))
            assert result.compatibility is SchemaCompatibilityType.compatible, result.messages
        assert reader["fields"] == versions[-1]["fields"][: len(reader["fields"])]


@pytest.mark.parametrize("ids", [None, dict.fromkeys(current_schemas("x."), 7)])
@pytest.mark.parametrize(
    ("topic", "name", "event"),
    [
        ("x.notification.failed", "answer", Answer(**BARE)),
        ("x.notification.delivered", "answer", Answer(**FULL)),
        ("x.notification.corrected", "correction", Correction(**FULL, previous_status="sent")),
        ("x.notify.rejected", "rejection", REJECTION),
    ],
)
def test_an_event_says_the_same_in_avro_as_in_json(topic, name, event, ids):
    raw, text = avro_encoder("x.", ids)(topic, event), encode_json(topic, event)

    record = read_by_apache(name, raw[5 if ids else 10 :])
    if "metadata" in record:
        record["metadata"] = json.loads(record["metadata"])
    assert raw.startswith(b"\0\0\0\0\7" if ids else b"\xc3\x01")
    assert msgspec.convert(record, type(event)) == event
    assert as_json(topic, raw) == as_json(topic, text) == text
    validate(name, json.loads(text))
    with pytest.raises(ValueError, match="no released schema"):
        as_json(topic, raw[:-1])


def test_json_schema_takes_our_spellings_and_no_unknown_field():
    callback = Callback("acme", "main", "https://example.com", {}, "", AT)

    validate("callback", json.loads(msgspec.json.encode(callback)))
    validate("request", request(1, sendat=AT.isoformat(), digest="news"))
    with pytest.raises(jsonschema.ValidationError):
        validate("request", request(1, subjet="Hi"))


def test_the_manual_names_every_field_and_rejection_code():
    manual = Path("docs/integrating.md").read_text()
    sources = [*Path("delivery").glob("*.py"), *Path("schemas").glob("*.py")]
    raised = {c for p in sources for c in re.findall(r'BadInput\(\s*"(\w+)"', p.read_text())}
    of_configuration_and_lists = {"bad_route", "bad_template", "invalid_member"}
    fields = set().union(*FIELDS.values())

    words = (raised - of_configuration_and_lists) | fields | set(Callback.__struct_fields__)
    assert {word for word in words if f"`{word}`" not in manual} == set()
