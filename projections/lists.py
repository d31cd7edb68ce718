"""A list's progress, and each member's result."""

from pydantic import BaseModel

from projections.database import Database, named_queries

_QUERIES = named_queries("lists.sql")
_DISPATCHED = ("sent", "delivered")
_OPEN = ("pending", "sending", "failed", "in_doubt")


class ListProgress(BaseModel):
    id: str
    key: str
    total: int
    dispatched: int = 0  # A provider has taken it, and has reported no failure.
    failed: int = 0
    pending: int
    statuses: dict[str, int] = {}


class MemberResult(BaseModel):
    line: int
    notification_id: str | None
    to: str | None  # For as long as its content is kept.
    status: str
    error_code: str | None
    error_message: str | None


async def list_progress(database: Database, tenant: str, list_id: str) -> ListProgress | None:
    for row in await database.fetch(_QUERIES["list_by_id"], {"id": list_id, "tenant": tenant}):
        statuses = row["statuses"] | ({"rejected": row["refused"]} if row["refused"] else {})
        dispatched = sum(statuses.get(status, 0) for status in _DISPATCHED)
        failed = sum(n for status, n in statuses.items() if status not in _DISPATCHED + _OPEN)
        return ListProgress(
            id=list_id,
            key=row["key"],
            total=row["members"],
            dispatched=dispatched,
            failed=failed,
            pending=row["members"] - dispatched - failed,
            statuses=statuses,
        )
    return None


async def member_results(
    database: Database, list_id: str, *, after: int = 0, limit: int = 1000, failed: bool = False
) -> list[MemberResult]:
    parameters = {"id": list_id, "after": after, "limit": limit, "failed": failed}
    return [
        MemberResult(**row) for row in await database.fetch(_QUERIES["list_members"], parameters)
    ]


async def opt_outs(database: Database, recipient: str) -> set[tuple[str, str]]:
    """Each category, with the channel or `all`."""
    rows = await database.fetch(_QUERIES["preferences"], {"recipient": recipient})
    return {(row["category"], row["scope"]) for row in rows}
