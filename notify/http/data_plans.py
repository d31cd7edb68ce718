"""Migrating over HTTP: what `notify migrate` does, as a plan that is shown and then applied."""

from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
from pydantic import BaseModel, Field

from notify.auth.access import Right
from notify.client.migration import MigrationPlan, StalePlan, apply_plan, migrate_all
from notify.http.problems import HttpProblem
from notify.http.request import ApiRequest
from notify.http.route import Routes
from schemas.api import Input
from schemas.errors import NotifyError
from schemas.log import PlanMade
from schemas.service_config import RateClass

routes = Routes()


class PlanPath(Input):
    id: str = Field(pattern=r"^[0-9a-f]{32}$")


class TopicStep(BaseModel):
    topic: str
    create: bool
    settings: dict[str, str]


class SqlStep(BaseModel):
    version: int
    name: str
    sql: str


class DatabaseSteps(BaseModel):
    dbpool: str
    migrations: list[SqlStep]


class DataPlan(BaseModel):
    id: str
    applied: bool
    topics: list[TopicStep]
    databases: list[DatabaseSteps]


@routes.add("POST", "/v2/admin/data/plans", Right.ADMINISTER, RateClass.ADMIN, status=201)
async def make_plan(request: ApiRequest) -> DataPlan:
    """Show the pending SQL of each database, and the pending changes to topics."""
    with _explained():
        plan = await migrate_all(request.setup.config, apply=False)
    await request.api.client.audit(
        PlanMade, request.principal.actor, plan=plan.id, steps=plan.steps
    )
    return _shown(plan, applied=False)


@routes.add("POST", "/v2/admin/data/plans/{id}/apply", Right.ADMINISTER, RateClass.ADMIN)
async def apply(request: ApiRequest, path: PlanPath) -> DataPlan:
    """Apply a plan, if it is still exactly what is pending."""
    try:
        with _explained():
            plan = await apply_plan(request.api.client, path.id, request.principal.actor)
    except StalePlan:
        detail = "This is not what is pending now: it may have been applied. Make a new plan."
        raise HttpProblem(409, "stale_plan", detail) from None
    return _shown(plan, applied=True)


def _shown(plan: MigrationPlan, *, applied: bool) -> DataPlan:
    return DataPlan(id=plan.id, applied=applied, **msgspec.to_builtins(plan))


@contextmanager
def _explained() -> Iterator[None]:
    """A superadmin, unlike other callers, is told which server failed and why."""
    try:
        yield
    except NotifyError as error:
        detail = f"{error.cause} {error.remedy}"
        raise HttpProblem(503, "unavailable", detail, {"Retry-After": "5"}) from None
