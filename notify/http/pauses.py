"""The kill switch: a tenant's own, and the platform's."""

from notify.auth.access import Right
from notify.http.request import ApiRequest
from notify.http.route import Routes
from projections.queries import as_tenants_see_it, pauses
from schemas.api import Changed, Pause, Pauses, PlatformSwitch, TenantSwitch
from schemas.consent import Switch
from schemas.service_config import RateClass

routes = Routes()


@routes.add("POST", "/v2/pause", Right.OPERATE, RateClass.WRITE)
async def pause(request: ApiRequest, body: TenantSwitch) -> Changed:
    """Hold the tenant's sends, or those of one channel or provider."""
    return await _pause(request, request.tenant, body)


@routes.add("POST", "/v2/resume", Right.OPERATE, RateClass.WRITE)
async def resume(request: ApiRequest, body: TenantSwitch) -> Changed:
    """Lift the tenant's pause that has this channel and provider."""
    return await _resume(request, request.tenant, body)


@routes.add("GET", "/v2/pauses", Right.VIEW, RateClass.READ)
async def list_pauses(request: ApiRequest) -> Pauses:
    """The pauses that hold this tenant: its own, and the platform's."""
    setup, tenant = request.setup, request.tenant
    items = [
        Pause.model_validate(as_tenants_see_it(row))
        for row in await pauses(request.database)
        if row["tenant"] == tenant
        or (not row["tenant"] and (not row["provider"] or setup.provider(tenant, row["provider"])))
    ]
    return Pauses(items=items)


@routes.add("POST", "/v2/admin/pause", Right.ADMINISTER, RateClass.ADMIN)
async def pause_platform(request: ApiRequest, body: PlatformSwitch) -> Changed:
    """Hold every tenant's sends, or those of one channel or provider."""
    return await _pause(request, None, body)


@routes.add("POST", "/v2/admin/resume", Right.ADMINISTER, RateClass.ADMIN)
async def resume_platform(request: ApiRequest, body: PlatformSwitch) -> Changed:
    """Lift the platform's pause that has this channel and provider."""
    return await _resume(request, None, body)


@routes.add("GET", "/v2/admin/pauses", Right.ADMINISTER, RateClass.ADMIN)
async def list_all_pauses(request: ApiRequest) -> Pauses:
    """Every pause, of every tenant."""
    return Pauses.model_validate({"items": await pauses(request.api.databases.of(None))})


async def _pause(request: ApiRequest, tenant: str | None, body: PlatformSwitch) -> Changed:
    result = await request.operations.pause(
        Switch(tenant, body.channel, body.provider), body.reason
    )
    return Changed(command_id=result.command_id, changed=result.changed)


async def _resume(request: ApiRequest, tenant: str | None, body: PlatformSwitch) -> Changed:
    result = await request.operations.resume(Switch(tenant, body.channel, body.provider))
    return Changed(command_id=result.command_id, changed=result.changed)
