"""A client of a Confluent-compatible schema registry."""

import asyncio
import json
from itertools import count
from typing import Any
from urllib.parse import quote

import structlog
from pydantic import ValidationError

from providers.http.client import HttpClient
from providers.http.response import Response
from providers.http.settings import HttpSettings
from providers.http.urls import basic_auth, locate
from schemas.avro_reading import WriterSchema
from schemas.avro_requests import Writer
from schemas.config import Config, SchemaRegistry
from schemas.errors import BadInput, NotifyError
from schemas.public_events import Encode, avro_encoder, current_schemas, encode_json
from schemas.validation import explain_settings

log = structlog.get_logger()
_MEDIA_TYPE = "application/vnd.schemaregistry.v1+json"
_SCHEMA_NOT_FOUND = 40403
_MAX_REFERENCES = 32
_REFUSALS = (401, 403, 404, 405, 409, 422)


class RegistryUnavailable(Exception):
    """The registry gave no answer that settles anything. The text holds no secret."""


def pause_after(failures: int) -> float:
    return min(0.25 * 2.0 ** min(failures, 8), 10)


class RegistryClient:
    """Fetches writers' schemas by id, and registers ours."""

    def __init__(self, settings: SchemaRegistry) -> None:
        try:
            http = HttpSettings(type="registry", timeout=settings.timeout, ca_file=settings.ca_file)
        except ValidationError as error:
            cause = explain_settings(error, "schema_registry")
            raise NotifyError(cause, "Correct the configuration.") from None
        if locate(settings.url) is None:
            raise NotifyError("schema_registry.url: is not a URL.", "Correct the configuration.")
        self._url, self._http = settings.url, HttpClient(http)
        self._headers = {"accept": _MEDIA_TYPE, "content-type": _MEDIA_TYPE}
        if settings.username and settings.password:
            login = f"{settings.username}:{settings.password.get_secret_value()}"
            self._headers["authorization"] = basic_auth(login.encode())

    async def fetch(self, schema_id: int) -> Writer | None:
        """None if the registry says that there is no such id."""
        response = await self._ask(f"/schemas/ids/{schema_id}")
        # Any other 404 comes from a proxy or a wrong URL, and says nothing about the id.
        if response.status == 404 and response.fields().get("error_code") == _SCHEMA_NOT_FOUND:
            return None
        found = _schema_in(response)
        try:
            if found.get("schemaType") not in (None, "AVRO"):
                raise BadInput("unsupported_schema", "the writer's schema is not Avro")
            references: dict[str, str] = {}
            await self._gather_references(found, references, set())
            return WriterSchema(found["schema"], list(references.values()))
        except BadInput as bad:
            return bad

    async def register(self, subject: str, schema: dict[str, Any]) -> int:
        """Its id. It is looked up first, so an account that may only read is enough after that."""
        path, body = f"/subjects/{quote(subject, safe='')}", {"schema": json.dumps(schema)}
        response = await self._ask(path, body)
        if response.status == 404:
            response = await self._ask(f"{path}/versions", body)
        if response.status in _REFUSALS:
            raise NotifyError(
                f"The schema registry refused the schema of {subject} (HTTP {response.status}).",
                "Check schema_registry's URL and login, and that the subject holds no other "
                "schema that ours is incompatible with.",
            )
        if not (response.ok and isinstance(schema_id := response.fields().get("id"), int)):
            raise RegistryUnavailable(f"HTTP {response.status} with no id")
        return schema_id

    def close(self) -> None:
        self._http.close()

    async def _gather_references(
        self, found: dict[str, Any], texts: dict[str, str], seen: set[str]
    ) -> None:
        """Each comes after those that it depends on."""
        try:
            paths = [
                f"/subjects/{quote(each['subject'], safe='')}/versions/{int(each['version'])}"
                for each in found.get("references") or ()
            ]
        except (TypeError, KeyError, ValueError):
            raise RegistryUnavailable("an answer with malformed references") from None
        for path in paths:
            if path not in seen:
                seen.add(path)
                if len(seen) > _MAX_REFERENCES:
                    cause = f"the writer's schema refers to over {_MAX_REFERENCES} others"
                    raise BadInput("unsupported_schema", cause)
                referred = _schema_in(await self._ask(f"{path}?deleted=true"))
                await self._gather_references(referred, texts, seen)
                texts[path] = referred["schema"]

    async def _ask(self, path: str, body: dict[str, str] | None = None) -> Response:
        sent = json.dumps(body).encode() if body else None
        result = await self._http.request(locate(self._url + path), self._headers, sent)
        if not isinstance(result, Response):
            raise RegistryUnavailable(result.code)
        return result


def _schema_in(response: Response) -> dict[str, Any]:
    fields = response.fields()
    if not response.ok or not isinstance(fields.get("schema"), str):
        raise RegistryUnavailable(f"HTTP {response.status} with no schema")
    return fields


async def event_encoder(config: Config) -> Encode:
    """For the Confluent wire format, it waits until the registry has given each schema an id."""
    if config.event_format == "json":
        return encode_json
    if config.event_format == "avro" or config.schema_registry is None:
        return avro_encoder(config.kafka.prefix)
    client, ids = RegistryClient(config.schema_registry), {}
    try:
        for topic, schema in current_schemas(config.kafka.prefix).items():
            ids[topic] = await _register_with_retries(client, f"{topic}-value", schema)
    finally:
        client.close()
    return avro_encoder(config.kafka.prefix, ids)


async def _register_with_retries(
    client: RegistryClient, subject: str, schema: dict[str, Any]
) -> int:
    failures = count(1)
    while True:
        try:
            return await client.register(subject, schema)
        except RegistryUnavailable as error:
            log.warning("schema_registry.unavailable", subject=subject, cause=str(error))
            await asyncio.sleep(pause_after(next(failures)))
