"""Registering with Consul while the service runs, through its agent's API."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import quote

import aiohttp
import structlog
from yarl import URL

from configuration.launch import Launch
from notify.monitoring.status import Check, StatusReporter

log = structlog.get_logger()
_TIMEOUT = aiohttp.ClientTimeout(total=3)
_RETRY_PAUSE = 1.0
# The agent forgets a service that has long been failing, so we register again now and then.
_RENEW_EVERY = 60.0


@asynccontextmanager
async def registered(launch: Launch, port: int, report: StatusReporter) -> AsyncIterator[None]:
    """An absent agent degrades our health, and stops nothing."""
    agent = f"{(launch.servicediscovery_url or '').rstrip('/')}/v1/agent/service"
    key, service = launch.servicediscovery_apikey, _definition(launch, port)
    failure: str | None = "not registered yet"
    report.checks["consul"] = lambda: {"consul": Check(failure)}

    async def call_agent(action: str, body: object = None) -> None:
        nonlocal failure
        before = failure
        try:
            async with session.put(f"{agent}/{action}", json=body, allow_redirects=False) as answer:
                failure = None if answer.status == 200 else f"the agent answered {answer.status}"
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            failure = f"unreachable ({type(error).__name__})"
        if failure and failure != before:
            log.error("consul.failed", action=action, cause=failure)

    async def stay_registered() -> None:
        while True:
            await call_agent("register", service)
            await asyncio.sleep(_RETRY_PAUSE if failure else _RENEW_EVERY)

    headers = {"X-Consul-Token": key} if key else {}
    async with aiohttp.ClientSession(headers=headers, timeout=_TIMEOUT) as session:
        renewing = asyncio.create_task(stay_registered())
        try:
            yield
        finally:
            renewing.cancel()
            await asyncio.wait([renewing])
            await call_agent(f"deregister/{quote(service['ID'], safe='')}")


def _definition(launch: Launch, port: int) -> dict[str, Any]:
    everywhere = launch.host in ("", "0.0.0.0", "::")
    address = launch.advertise or (socket.gethostname() if everywhere else launch.host)
    url = URL.build(scheme="https" if launch.svccert else "http", host=address, port=port)
    # The agent may have no certificate that we accept.
    probe = (
        {"TCP": f"{url.host_subcomponent}:{port}"}
        if launch.zerotrust
        else {"HTTP": str(url / "health/ready")}
    )
    return {
        "ID": f"notify-{launch.sid or address}-{port}",
        "Name": "notify",
        "Tags": list(launch.roles),
        "Address": address,
        "Port": port,
        "Meta": launch.labels,
        "Check": {**probe, "Interval": "10s", "DeregisterCriticalServiceAfter": "10m"},
    }
