"""Who is signed in to the console, and how a tenant's traffic and providers are."""

from datetime import UTC, datetime, timedelta
from typing import Literal

from pydantic import BaseModel, Field

from notify.auth.access import Right
from notify.http.request import ApiRequest
from notify.http.route import Routes
from notify.monitoring.status import all_checks
from projections.dashboard import Traffic, provider_results, traffic
from schemas.api import Input
from schemas.service_config import RateClass

routes = Routes()
_SPANS = {
    "5m": timedelta(minutes=5),
    "1h": timedelta(hours=1),
    "6h": timedelta(hours=6),
    "24h": timedelta(hours=24),
    "7d": timedelta(days=7),
}


class Bearer(BaseModel):
    actor: str
    rights: list[Right]
    tenants: list[str] = Field(description="Those that the credential may name.")


class RangeQuery(Input):
    range: Literal["5m", "1h", "6h", "24h", "7d"] = "1h"


class ProviderHealth(BaseModel):
    name: str
    type: str
    channels: list[str] = Field(description="Those that are routed to it.")
    breaker: Literal["closed", "open", "unknown"] = Field(
        description="As the workers of the instance that answers see it."
    )
    delivered: int = 0
    failed: int = 0
    open: int = 0
    last_error: str | None = None


class Providers(BaseModel):
    items: list[ProviderHealth]


@routes.add("GET", "/v2/console/me", Right.VIEW, RateClass.READ)
async def describe_bearer(request: ApiRequest) -> Bearer:
    """What the credential may do, and for which tenants."""
    actor, tenant, rights = request.principal
    ids = [tenant] if tenant else list(request.setup.config.tenants)
    tenants = list(map(request.setup.policy.renames.tenant_name, ids))
    return Bearer(actor=actor, rights=sorted(rights), tenants=tenants)


@routes.add("GET", "/v2/console/traffic", Right.VIEW, RateClass.READ)
async def show_traffic(request: ApiRequest, query: RangeQuery) -> Traffic:
    """Counts and latency over a range, by the time of acceptance."""
    return await traffic(request.database, request.tenant, _SPANS[query.range], datetime.now(UTC))


@routes.add("GET", "/v2/console/providers", Right.VIEW, RateClass.READ)
async def show_providers(request: ApiRequest, query: RangeQuery) -> Providers:
    """Each provider's breaker, and its results among the newest deliveries of a range."""
    tenant, setup = request.tenant, request.setup
    results = await provider_results(
        request.database, tenant, datetime.now(UTC) - _SPANS[query.range]
    )
    items = [
        ProviderHealth(
            name=name,
            type=provider.settings.type,
            channels=[
                channel
                for (routed, channel), rules in setup.policy.routes.items()
                if routed == tenant and any(name in rule.use for rule in rules)
            ],
            breaker=_breaker(request, name),
            **results.get(name, {}),
        )
        for (owner, name), provider in setup.providers.items()
        if owner == tenant
    ]
    return Providers(items=items)


def _breaker(request: ApiRequest, provider: str) -> Literal["closed", "open", "unknown"]:
    checks = all_checks(request.api.processes)
    subjects = {name.partition("/")[2] for name in checks}
    if f"breaker:{request.tenant}/{provider}" in subjects:
        return "open"
    # Only a worker reports `tables`. With no worker here, the breaker's state is not known.
    return "closed" if "tables" in subjects else "unknown"
