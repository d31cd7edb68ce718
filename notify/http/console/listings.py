"""The console's lists of rejections, of mailing lists and of captured messages."""

import asyncio
from datetime import datetime

from pydantic import BaseModel, Field

from notify.auth.access import Right
from notify.http.console.captures import Captured, capture_files, newest_captures
from notify.http.cursors import page_of, read_cursor
from notify.http.request import ApiRequest
from notify.http.route import Routes
from projections.dashboard import ListPosition, RejectionPosition, recent_lists, rejections
from schemas.api import Input, Paging
from schemas.service_config import RateClass

routes = Routes()


class RejectedRecord(BaseModel):
    rejected_at: datetime
    tenant: str | None
    idempotency_key: str | None
    code: str
    message: str
    topic: str
    partition: int
    offset: int


class RejectionPage(BaseModel):
    items: list[RejectedRecord]
    next: str | None


class SealedList(BaseModel):
    id: str
    key: str
    members: int
    sealed_at: datetime


class ListPage(BaseModel):
    items: list[SealedList]
    next: str | None


class CaptureQuery(Input):
    limit: int = Field(default=50, ge=1, le=500)
    samples: bool = Field(default=True, description="Whether to include those of `notify dev`.")


class Captures(BaseModel):
    capturing: bool = Field(description="Whether the tenant has a sandbox with a capture file.")
    items: list[Captured]


@routes.add("GET", "/v2/console/rejections", Right.VIEW, RateClass.READ)
async def list_rejections(request: ApiRequest, query: Paging) -> RejectionPage:
    """The tenant's records that were rejected, newest first."""
    return await _rejections(request, request.tenant, query)


@routes.add("GET", "/v2/admin/console/rejections", Right.ADMINISTER, RateClass.ADMIN)
async def list_all_rejections(request: ApiRequest, query: Paging) -> RejectionPage:
    """The default database's rejections, which include those that name no known tenant."""
    return await _rejections(request, None, query)


@routes.add("GET", "/v2/console/lists", Right.VIEW, RateClass.READ)
async def list_lists(request: ApiRequest, query: Paging) -> ListPage:
    """The tenant's lists, newest first."""
    after = read_cursor(query.cursor, ListPosition)
    rows = await recent_lists(request.database, request.tenant, after, query.limit + 1)
    return ListPage.model_validate(page_of(rows, query.limit, ListPosition._fields))


# Not for viewers: a capture does not say its category, so a sensitive one cannot be held back.
@routes.add("GET", "/v2/console/captures", Right.MANAGE, RateClass.READ)
async def list_captures(request: ApiRequest, query: CaptureQuery) -> Captures:
    """What the tenant's sandbox has captured on this machine, newest first."""
    paths = capture_files(request.setup, request.tenant)
    items = await asyncio.to_thread(
        newest_captures, paths, request.tenant, query.limit, samples=query.samples
    )
    return Captures(capturing=bool(paths), items=items)


async def _rejections(request: ApiRequest, tenant: str | None, query: Paging) -> RejectionPage:
    after = read_cursor(query.cursor, RejectionPosition)
    rows = await rejections(request.api.databases.of(tenant), tenant, after, query.limit + 1)
    return RejectionPage.model_validate(page_of(rows, query.limit, RejectionPosition._fields))
