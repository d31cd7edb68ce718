"""The OpenAPI document, made from the routes' declarations."""

import inspect
import re
from collections.abc import Sequence
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

from pydantic.json_schema import JsonSchemaMode, models_json_schema

from notify.auth.access import API_KEY_RIGHTS, ROLE_RIGHTS, Right
from notify.http.problems import PROBLEM_JSON
from notify.http.route import Content, Model, Route
from schemas.api import ProblemDocument

Schema = dict[str, Any]
_TEXT = {"type": "string"}
_TENANT = "Needed with a credential that has no tenant. With any other, it must be that one."


class _Schemas:
    """The JSON Schemas of every route's models, and references to them."""

    def __init__(self, routes: Sequence[Route]) -> None:
        wanted: list[tuple[Model | None, JsonSchemaMode]] = [(ProblemDocument, "serialization")]
        for route in routes:
            read = (route.path_model, route.query_model, *route.reads.values())
            wanted += [(model, "validation") for model in read]
            for content in route.answers.values():
                wanted += [(model, "serialization") for model in content.values()]
        self._references, whole = models_json_schema(
            [(model, mode) for model, mode in dict.fromkeys(wanted) if model],
            ref_template="#/components/schemas/{model}",
        )
        self.definitions: dict[str, Schema] = whole["$defs"]

    def content(self, content: Content, mode: JsonSchemaMode) -> Schema:
        return {
            media: {"schema": self._references[model, mode]} if model else {}
            for media, model in content.items()
        }

    def parameters(self, model: Model | None, place: str) -> dict[str, Schema]:
        if model is None:
            return {}
        whole = self.definitions[self._references[model, "validation"]["$ref"].rpartition("/")[2]]
        return {
            name: _parameter(name, place, _without_null(schema), name in whole.get("required", ()))
            for name, schema in whole["properties"].items()
        }


def openapi(routes: Sequence[Route]) -> Schema:
    schemas = _Schemas(routes)
    paths: dict[str, Schema] = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schemas)
    bearer = {"type": "http", "scheme": "bearer", "description": "An API key or a JWT."}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Notify", "version": version("notify-stream")},
        "paths": paths,
        "components": {"schemas": schemas.definitions, "securitySchemes": {"bearer": bearer}},
    }


def _operation(route: Route, schemas: _Schemas) -> Schema:
    path = {n: _parameter(n, "path", _TEXT, True) for n in re.findall(r"{(\w+)}", route.path)}
    path |= schemas.parameters(route.path_model, "path")
    query = schemas.parameters(route.query_model, "query")
    if route.right.of_a_tenant:
        query["tenant"] = _parameter("tenant", "query", _TEXT | {"description": _TENANT})
    headers = [
        _parameter(n, "header", _TEXT | {"description": d}) for n, d in route.headers.items()
    ]
    problem = schemas.content({PROBLEM_JSON: ProblemDocument}, "serialization")
    responses = {
        "400": {
            "description": "Unreadable. What is not even valid HTTP is refused in plain text.",
            "content": problem | {"text/plain": {}},
        },
        "4XX": {"description": "The request was refused.", "content": problem},
        "503": {"description": "A server did not answer. Try again.", "content": problem},
    }
    for status, content in route.answers.items():
        responses[str(status)] = {
            "description": HTTPStatus(status).phrase,
            "content": schemas.content(content, "serialization"),
        }
    operation: Schema = {
        "operationId": f"{route.method.lower()}_{route.handler.__name__}",
        "summary": (inspect.getdoc(route.handler) or "").partition("\n")[0],
        "parameters": [*path.values(), *query.values(), *headers],
        "responses": dict(sorted(responses.items())),
    }
    if route.right is not Right.PUBLIC:
        holders = {"an API key": API_KEY_RIGHTS, **ROLE_RIGHTS}
        allowed = (name for name, rights in holders.items() if route.right in rights)
        operation["description"] = f"For {', '.join(allowed)}. Rate class: {route.rate_class}."
        operation["security"] = [{"bearer": []}]
    if route.reads:
        body = schemas.content(route.reads, "validation")
        operation["requestBody"] = {"required": route.body_required, "content": body}
    return operation


def _parameter(name: str, place: str, schema: Schema, required: bool = False) -> Schema:
    described = {"description": schema["description"]} if "description" in schema else {}
    return {"name": name, "in": place, "required": required, "schema": schema, **described}


def _without_null(schema: Schema) -> Schema:
    """A parameter can be left out, but cannot be null."""
    kinds = [kind for kind in schema.get("anyOf", ()) if kind != {"type": "null"}]
    rest = {key: value for key, value in schema.items() if key != "anyOf" and value is not None}
    return rest | (kinds[0] if len(kinds) == 1 else {"anyOf": kinds} if kinds else {})
