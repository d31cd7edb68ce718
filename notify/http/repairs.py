"""Explaining, redriving and erasing a tenant's notifications."""

from datetime import datetime
from typing import Annotated

import msgspec
from pydantic import BaseModel, Field

from notify.auth.access import Right
from notify.http.problems import HttpProblem
from notify.http.request import ApiRequest
from notify.http.route import Routes
from notify.repair import erase, explain, redrive
from schemas.api import Input, TenantInput
from schemas.errors import BadInput
from schemas.request import Moment
from schemas.service_config import RateClass
from schemas.vocabulary import Channel, Status

routes = Routes()
Text = Annotated[str, Field(min_length=1, max_length=4096)]
Id = Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
Ids = Annotated[list[Id], Field(max_length=1000)]
RunName = Annotated[str, Field(max_length=64)]


class ExplainQuery(Input):
    q: Text = Field(description="An id, an idempotency key, a recipient or a provider's id.")
    by: explain.By | None = None
    limit: int = Field(default=5, ge=1, le=100)


class Explanation(BaseModel):
    stories: list[explain.Story]
    rejections: list[explain.Refusal]
    more: bool
    config: str


class RedriveRequest(TenantInput):
    ids: Ids | None = Field(default=None, min_length=1)
    statuses: list[Status] = []
    error: Text | None = None
    provider: Text | None = None
    channel: Channel | None = None
    since: Moment | None = None
    until: Moment | None = Field(default=None, description="The count's, to confirm only those.")
    runs: dict[Id, RunName] | None = Field(
        default=None, max_length=1000, description="The count's, to confirm only those by id."
    )
    may_have_arrived: bool = False
    per_second: float = Field(default=redrive.DEFAULT_RATE, ge=0.01, le=100_000)
    confirm: bool = Field(default=False, description="Without it, they are only counted.")


class RedriveCause(BaseModel):
    status: Status
    provider: str | None
    error: str | None
    count: int


class RedriveResult(BaseModel):
    matched: int
    eligible: int
    refused: dict[str, int]
    causes: list[RedriveCause]
    until: datetime
    runs: dict[str, str] | None = Field(description="With `ids`: the run that was counted of each.")
    redriven: int = 0
    command_id: str | None = None
    last_start_at: datetime | None = None


class EraseRequest(TenantInput):
    ids: Ids = []
    to: Text | None = None
    channel: Channel | None = None


class Erasure(BaseModel):
    command_id: str
    erased: int
    not_found: list[str]


@routes.add("GET", "/v2/explain", Right.VIEW, RateClass.READ)
async def explain_notifications(request: ApiRequest, query: ExplainQuery) -> Explanation:
    """What happened to a notification, why, and what comes next."""
    found = await explain.explain(
        request.setup.policy,
        request.api.databases,
        query.q,
        tenant=request.tenant,
        by=query.by,
        limit=query.limit,
    )
    return Explanation.model_validate(found, from_attributes=True)


@routes.add("POST", "/v2/redrive", Right.OPERATE, RateClass.WRITE, max_body=128 * 1024)
async def redrive_notifications(request: ApiRequest, body: RedriveRequest) -> RedriveResult:
    """Count failed notifications and, with `confirm`, send them again."""
    given = body.model_dump(exclude_none=True) | {"tenant": request.tenant}
    wanted = msgspec.convert(given, redrive.RedriveFilter)
    plan = await redrive.plan_redrive(request.setup.policy, request.api.databases, wanted)
    report = plan.as_json()
    if body.confirm and plan.runs:
        actor = request.principal.actor
        result = await redrive.redrive(request.api.client, plan, actor, rate=body.per_second)
        report |= msgspec.to_builtins(result)
    return RedriveResult.model_validate(report)


@routes.add("POST", "/v2/erase", Right.OPERATE, RateClass.WRITE)
async def erase_content(request: ApiRequest, body: EraseRequest) -> Erasure:
    """Delete the addresses and content of some notifications, or of all to one recipient."""
    client, databases, actor = request.api.client, request.api.databases, request.principal.actor
    if bool(body.ids) == bool(body.to):
        raise BadInput("invalid_field", "give either ids or to")
    if body.to:
        recipient = request.operations.recipient(request.tenant, body.channel, body.to)
        result = await erase.erase_recipient(client, databases, recipient, actor)
    else:
        result = await erase.erase_notifications(client, databases, body.ids, actor, request.tenant)
    if result.unreached:  # A tenant is not told the platform's dbpools.
        detail = (
            f"{result.erased} were erased, but a database that this tenant once had could not be "
            "reached. `notify erase` says which."
        )
        raise HttpProblem(409, "erasure_incomplete", detail)
    return Erasure.model_validate(msgspec.to_builtins(result))
