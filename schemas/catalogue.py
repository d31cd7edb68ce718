"""The schema files that we publish: Avro as released, and JSON Schema made from the models."""

import json
from importlib.resources import files
from typing import Any

import msgspec

from schemas.answers import Answer, Correction, Rejection
from schemas.log import LogEvent
from schemas.outcomes import Callback
from schemas.request import Digest, Request

AVRO_NAMES = ("request", "answer", "correction", "rejection")
_DIALECT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
# Users generate types from these files, so a definition keeps the name that it was released with.
_RELEASED_NAMES = {"RequestSummary": "Summary", "FallbackChainEnded": "CascadeEnded"}


def schema_files() -> dict[str, str]:
    """Each file's text, by its name."""
    json_schemas = {
        "request": _request_schema(),
        "answer": msgspec.json.schema(Answer),
        "correction": msgspec.json.schema(Correction),
        "rejection": msgspec.json.schema(Rejection),
        "callback": msgspec.json.schema(Callback),
        "log": _log_schema(),
    }
    texts = {f"{name}.avsc": (files("schemas") / f"{name}.avsc").read_text() for name in AVRO_NAMES}
    for name, schema in json_schemas.items():
        texts[f"{name}.schema.json"] = json.dumps(_DIALECT | schema, indent=2) + "\n"
    return dict(sorted(texts.items()))


def _log_schema() -> Any:
    text = json.dumps(msgspec.json.schema(LogEvent))
    for name, released in _RELEASED_NAMES.items():
        text = text.replace(f'{name}"', f'{released}"')
    return json.loads(text)


def _request_schema() -> dict[str, Any]:
    """With the spellings that pydantic accepts and does not describe."""
    schema = Request.model_json_schema()
    fields, digest = schema["properties"], schema["$defs"]["Digest"]["properties"]
    fields["sendat"] = fields["send_at"]
    fields["digest"]["anyOf"].insert(0, digest["key"])
    digest["window"]["default"] = f"{Digest.model_fields['window'].default.total_seconds():.0f}s"
    return schema
