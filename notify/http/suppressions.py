"""The addresses that a tenant never writes to."""

from datetime import UTC, datetime
from typing import NamedTuple

from notify.auth.access import Right
from notify.client.operations import SuppressionRequest
from notify.http.cursors import page_of, read_cursor
from notify.http.request import ApiRequest
from notify.http.route import Routes
from projections.queries import suppressions
from schemas.api import (
    Changed,
    Lifting,
    NewSuppression,
    SuppressionPage,
    SuppressionQuery,
)
from schemas.errors import BadInput
from schemas.service_config import RateClass
from schemas.vocabulary import SuppressionReason

routes = Routes()


class _Position(NamedTuple):
    address: str = ""
    reason: str = ""
    scope: str = ""


@routes.add("POST", "/v2/suppressions", Right.MANAGE, RateClass.WRITE, status=201)
async def suppress(call: ApiRequest, body: NewSuppression) -> Changed:
    """Suppress an address. Every worker obeys within two seconds."""
    if body.reason is SuppressionReason.PREFERENCE:
        raise BadInput("invalid_field", "needs a category: use PUT /v2/preferences", "reason")
    if body.expires_at and body.expires_at <= datetime.now(UTC):
        raise BadInput("invalid_field", "has already passed", "expires_at")
    recipient = call.operations.recipient(call.tenant, body.channel, body.to)
    entry = SuppressionRequest(recipient, body.reason, body.channel, body.expires_at)
    [result] = await call.operations.suppress([entry])
    return Changed(command_id=result.command_id, changed=result.changed)


@routes.add("DELETE", "/v2/suppressions", Right.MANAGE, RateClass.WRITE)
async def unsuppress(call: ApiRequest, query: Lifting, body: Lifting | None = None) -> Changed:
    """Lift an address's suppressions. Name it in the query or in the body."""
    wanted = query.model_copy(update=body.model_dump(exclude_none=True)) if body else query
    if wanted.to is None:
        raise BadInput("missing_field", "is required", "to")
    recipient = call.operations.recipient(call.tenant, wanted.channel, wanted.to)
    result = await call.operations.unsuppress(recipient, wanted.reason, wanted.channel)
    return Changed(command_id=result.command_id, changed=result.changed)


@routes.add("GET", "/v2/suppressions", Right.VIEW, RateClass.READ)
async def list_suppressions(call: ApiRequest, query: SuppressionQuery) -> SuppressionPage:
    """The suppressions in force, by address."""
    address = query.to and call.operations.recipient(call.tenant, query.channel, query.to).address
    after = read_cursor(query.cursor, _Position) or _Position()
    rows = await suppressions(
        call.database, call.tenant, address=address, after=after, limit=query.limit + 1
    )
    items = [
        row | {"to": row["address"], "channel": row["scope"].removeprefix("all") or None}
        for row in rows
    ]
    return SuppressionPage.model_validate(page_of(items, query.limit, _Position._fields))
