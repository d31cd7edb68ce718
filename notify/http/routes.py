"""Every route. A new module of routes is added to `API_ROUTES`."""

from functools import cache

import msgspec
from aiohttp import web

from notify.auth.access import Right
from notify.http import (
    callbacks,
    data_plans,
    deliveries,
    lists,
    monitoring,
    pauses,
    preferences,
    repairs,
    send,
    suppressions,
)
from notify.http.console import files, listings, overview
from notify.http.openapi import openapi
from notify.http.request import ApiRequest
from notify.http.route import JSON, Routes

API_ROUTES = Routes(
    [
        *send.routes,
        *callbacks.routes,
        *deliveries.routes,
        *suppressions.routes,
        *lists.routes,
        *preferences.routes,
        *pauses.routes,
        *repairs.routes,
        *data_plans.routes,
        *files.routes,
        *overview.routes,
        *listings.routes,
    ]
)
# Every role serves these.
MONITORING_ROUTES = monitoring.routes


@API_ROUTES.add("GET", "/openapi.json", Right.PUBLIC, None)
async def openapi_document(request: ApiRequest) -> web.Response:
    """This document."""
    return web.Response(body=_document(), content_type=JSON)


@cache
def _document() -> bytes:
    return msgspec.json.encode(openapi([*API_ROUTES, *MONITORING_ROUTES]))
