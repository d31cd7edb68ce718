"""Finding deliveries, and cancelling them."""

from aiohttp import web

from notify.auth.access import Right
from notify.client.operations import CancelFilter
from notify.http.cursors import page_of, read_cursor
from notify.http.problems import HttpProblem, model_response
from notify.http.request import ApiRequest
from notify.http.route import JSON, Routes
from projections.queries import delivery_history
from projections.search import Position, search_deliveries
from schemas.api import (
    CancelCount,
    Cancelled,
    CancelQuery,
    DeliveryDetail,
    DeliveryPage,
    DeliveryQuery,
    NotificationPath,
)
from schemas.errors import BadInput
from schemas.service_config import RateClass

routes = Routes()


@routes.add("GET", "/v2/deliveries", Right.VIEW, RateClass.READ)
async def list_deliveries(request: ApiRequest, query: DeliveryQuery) -> DeliveryPage:
    """Find deliveries, newest first."""
    recipient = (
        query.to and request.operations.recipient(request.tenant, query.channel, query.to).hash
    )
    after = read_cursor(query.cursor, Position)
    rows = await search_deliveries(request.database, request.tenant, query, recipient, after)
    return DeliveryPage.model_validate(page_of(rows, query.limit, Position._fields))


@routes.add("GET", "/v2/deliveries/{id}", Right.VIEW, RateClass.READ)
async def get_delivery(request: ApiRequest, path: NotificationPath) -> DeliveryDetail:
    """One delivery, with its timeline and its content."""
    history = await delivery_history(request.database, path.id)
    if not history or history[0]["tenant"] != request.tenant:
        raise HttpProblem(404, "not_found", "There is no such delivery. A new one takes a moment.")
    delivery = DeliveryDetail.model_validate(history[0])
    today = request.setup.policy.category(request.tenant, delivery.category)
    if history[0]["sensitive"] or today.sensitive:
        delivery.content = None  # Or whoever may view could read a login code on its way.
    return delivery


@routes.add(
    "POST",
    "/v2/deliveries/{id}/cancel",
    Right.MANAGE,
    RateClass.WRITE,
    answers={200: {JSON: Cancelled}, 202: {JSON: Cancelled}},
)
async def cancel(request: ApiRequest, path: NotificationPath) -> web.Response:
    """Cancel a notification that is unsent (200), or whose request has not arrived (202)."""
    answer = await request.operations.cancel(path.id, request.tenant)
    if answer.status is None:
        return model_response(Cancelled(notification_id=path.id, outcome="awaiting_request"), 202)
    if not answer.cancelled:
        raise HttpProblem(409, "too_late", f"It cannot be cancelled: it is {answer.status}.")
    return model_response(Cancelled(notification_id=path.id, outcome="cancelled"))


@routes.add("POST", "/v2/notify/cancel", Right.MANAGE, RateClass.WRITE)
async def cancel_matching(request: ApiRequest, body: CancelQuery) -> CancelCount:
    """Cancel everything unsent that matches, and was requested before now."""
    filters = body.model_dump(exclude={"tenant", "all"}, exclude_none=True)
    if not filters and not body.all:
        raise BadInput("missing_field", "must be true where no filter is given", "all")
    counts = await request.operations.cancel_matching(CancelFilter(request.tenant, **filters))
    return CancelCount.model_validate(counts)
