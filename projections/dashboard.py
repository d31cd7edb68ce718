"""What the console charts and lists. There are no roll-ups, so each chart's query is bounded."""

import asyncio
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from pydantic import BaseModel, Field

from projections.database import Database, named_queries
from schemas.vocabulary import Status

_QUERIES = named_queries("dashboard.sql")
BUCKETS = 60
MOST_COUNTED = 1_500_000
LATENCY_SAMPLE = 200
PROVIDER_SAMPLE = 5000


class Bucket(BaseModel):
    start: datetime
    statuses: dict[str, int] = Field(description="Of those accepted in it, as they stand now.")
    p50: float | None = Field(description="Seconds from request to delivery, in a sample.")
    p95: float | None


class Traffic(BaseModel):
    step: float = Field(description="A bucket's length, in seconds.")
    buckets: list[Bucket] = Field(description="Oldest first.")
    complete: bool = Field(description="False if counting stopped inside the first bucket.")


class RejectionPosition(NamedTuple):
    rejected_at: datetime
    topic: str
    partition: int
    offset: int


class ListPosition(NamedTuple):
    sealed_at: datetime
    id: str


async def traffic(
    database: Database, tenant: str, span: timedelta, now: datetime, budget: int = MOST_COUNTED
) -> Traffic:
    step = span / BUCKETS
    # Align the buckets to fixed times, so that a chart's bars do not shift on each refresh.
    until = now - (now - datetime.fromtimestamp(0, UTC)) % step + step
    window = {"tenant": tenant, "since": until - span, "until": until, "step": step}
    statuses = [status.value for status in Status]
    counts, latencies = await asyncio.gather(
        database.fetch(_QUERIES["buckets"], window | {"statuses": statuses, "budget": budget}),
        database.fetch(_QUERIES["latencies"], window | {"sample": LATENCY_SAMPLE}),
    )
    percentiles = {row["start"]: row["percentiles"] for row in latencies}
    buckets = []
    for row in counts:
        p50, p95 = percentiles.get(row["start"], (None, None))
        found = {status: count for status, count in row["statuses"].items() if count}
        buckets.append(Bucket(start=row["start"], statuses=found, p50=p50, p95=p95))
    return Traffic(step=step.total_seconds(), buckets=buckets, complete=counts[0]["complete"])


async def provider_results(
    database: Database, tenant: str, since: datetime
) -> dict[str, dict[str, Any]]:
    wanted = {"tenant": tenant, "since": since, "sample": PROVIDER_SAMPLE}
    rows = await database.fetch(_QUERIES["provider_results"], wanted)
    return {row.pop("provider"): row for row in rows}


async def rejections(
    database: Database, tenant: str | None, after: RejectionPosition | None, limit: int
) -> list[dict[str, Any]]:
    start = after._asdict() if after else dict.fromkeys(RejectionPosition._fields)
    return await database.fetch(_QUERIES["rejections"], start | {"tenant": tenant, "limit": limit})


async def recent_lists(
    database: Database, tenant: str, after: ListPosition | None, limit: int
) -> list[dict[str, Any]]:
    start = after._asdict() if after else dict.fromkeys(ListPosition._fields)
    return await database.fetch(_QUERIES["lists"], start | {"tenant": tenant, "limit": limit})
