"""Liveness, readiness and metrics."""

from typing import Literal

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import BaseModel, Field

from notify.auth.access import Right
from notify.http.credentials import unauthorized
from notify.http.problems import model_response
from notify.http.request import ApiRequest
from notify.http.route import JSON, Routes
from notify.monitoring.metrics import exposition
from notify.monitoring.status import all_checks

routes = Routes()


class Liveness(BaseModel):
    status: Literal["ok"]


class Readiness(BaseModel):
    status: Literal["ok", "degraded", "unavailable"]
    config: str = Field(description="The version of the configuration in force.")
    checks: dict[str, str] = Field(description="`ok`, or the trouble.")


@routes.add("GET", "/health/live", Right.PUBLIC, None)
async def live(call: ApiRequest) -> Liveness:
    """Whether the process answers."""
    return Liveness(status="ok")


@routes.add(
    "GET",
    "/health/ready",
    Right.PUBLIC,
    None,
    answers={200: {JSON: Readiness}, 503: {JSON: Readiness}},
)
async def ready(call: ApiRequest) -> web.Response:
    """Whether it should be given traffic, and how each thing that it needs is."""
    checks = all_checks(call.api.processes)
    troubled = [check for check in checks.values() if check.trouble]
    unready = any(check.vital for check in troubled)
    shown = checks if _may_monitor(call) else {}
    report = Readiness(
        status="unavailable" if unready else "degraded" if troubled else "ok",
        config=call.setup.policy.version,
        checks={name: check.trouble or "ok" for name, check in shown.items()},
    )
    return model_response(report, 503 if unready else 200)


@routes.add("GET", "/metrics", Right.PUBLIC, None, answers={200: {"text/plain": None}})
async def metrics(call: ApiRequest) -> web.Response:
    """Prometheus metrics of this process and its children."""
    if not _may_monitor(call):
        raise unauthorized("Send http.monitoring_key as `Authorization: Bearer …`.")
    body = await exposition(call.api.processes, call.api.labels)
    return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})


def _may_monitor(call: ApiRequest) -> bool:
    return call.api.credentials.may_monitor(call.request.headers.get("Authorization"))
