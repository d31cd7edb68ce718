"""Providers' callbacks: verified, written to Kafka, and only then acknowledged."""

from datetime import UTC, datetime
from typing import Any

import msgspec
from aiohttp import web

from notify.auth.access import Right
from notify.http.problems import HttpProblem, read_body
from notify.http.request import ApiRequest
from notify.http.route import Routes
from providers.base import BadCallback, LookUpFailed, NotYet, Provider
from schemas.outcomes import Callback
from schemas.service_config import RateClass

routes = Routes()
MAX_CALLBACK_BYTES = 1024 * 1024
_PATH = "/v2/webhooks/{tenant}/{provider}"
_encode = msgspec.json.Encoder().encode


# The limit is applied after the signature, so that an unauthenticated caller cannot use it up.
@routes.add("GET", _PATH, Right.PUBLIC, None, answers={200: {"*/*": None}})
@routes.add("POST", _PATH, Right.PUBLIC, None, answers={200: {"*/*": None}})
async def receive_callback(request: ApiRequest) -> web.Response:
    """A provider's callback, authenticated by the provider's signature."""
    http, client = request.http, request.api.client
    tenant, name = http.match_info["tenant"], http.match_info["provider"]
    provider = request.setup.providers.get((tenant, name))
    if provider is None:
        raise HttpProblem(404, "not_found", "There is no such tenant and provider.")
    body = await read_body(http, MAX_CALLBACK_BYTES)
    try:
        callback = Callback(
            tenant=tenant,
            provider=name,
            # Providers sign the URL that they called, which a proxy may have rewritten.
            url=(request.setup.config.domain or f"{http.scheme}://{http.host}") + http.raw_path,
            headers={key.lower(): value for key, value in http.headers.items()},
            body=body.decode(),
            received_at=datetime.now(UTC),
            method=http.method,
        )
        if (reply := await provider.handshake(callback)) is not None:
            # The reply can echo the caller's text, which a browser must not take for a page.
            return web.Response(text=reply, headers={"X-Content-Type-Options": "nosniff"})
        await _verify(provider, callback)
        record = _encode(provider.for_storage(callback))
    except UnicodeError:
        raise HttpProblem(400, "invalid_encoding", "The callback is not in UTF-8.") from None
    except BadCallback as refusal:
        raise HttpProblem(403, "invalid_callback", str(refusal)) from None
    except (LookUpFailed, NotYet):
        detail = "The provider could not be asked for what verifies this. Try again."
        raise HttpProblem(503, "unavailable", detail, {"Retry-After": "5"}) from None
    await request.api.limits.require(RateClass.WEBHOOK, tenant)
    client.require_kafka()
    await client.confirm(client.submit_callback(record))
    text, content_type = provider.acknowledgement
    return web.Response(text=text, content_type=content_type)


async def _verify(provider: Provider[Any], callback: Callback) -> None:
    try:
        provider.verify(callback)
    except NotYet:
        await provider.prepare(callback)
        provider.verify(callback)
