"""Finding a tenant's deliveries, newest first, a page at a time."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from delivery.state import FINAL
from projections.database import Database
from providers.common.untrusted import without_number
from schemas.api import Delivery, DeliveryQuery
from schemas.vocabulary import Status

_OUTCOMES = {
    "delivered": {Status.DELIVERED},
    "failed": FINAL - {Status.DELIVERED},
    "open": set(Status) - FINAL,
}
_CONDITIONS = {
    "tenant": "tenant = %(tenant)s",
    "idempotency_key": "idempotency_key = %(idempotency_key)s",
    "recipient_hash": "recipient_hash = %(recipient_hash)s",
    "channel": "channel = %(channel)s",
    "provider_message_id": "provider_message_id = %(provider_message_id)s",
    "since": "accepted_at >= %(since)s",
    "until": "accepted_at < %(until)s",
    # The first comparison is the one that an index can start from.
    "accepted_at": "accepted_at <= %(accepted_at)s"
    " AND (accepted_at, id, generation) < (%(accepted_at)s, %(id)s, %(generation)s)",
}
_SELECT = f"SELECT {', '.join(Delivery.model_fields)} FROM delivery WHERE "
_NEWEST = " ORDER BY accepted_at DESC, id DESC, generation DESC LIMIT %(limit)s"


class Position(NamedTuple):
    """The row that a page ended on."""

    accepted_at: datetime
    id: str
    generation: str


async def search_deliveries(
    database: Database,
    tenant: str,
    wanted: DeliveryQuery,
    recipient_hash: str | None,
    after: Position | None,
) -> list[dict[str, Any]]:
    """One row more than the limit, if there is another page."""
    if _statuses(wanted) == []:
        return []
    return await database.fetch(*statement(tenant, wanted, recipient_hash, after))


def statement(
    tenant: str, wanted: DeliveryQuery, recipient_hash: str | None, after: Position | None
) -> tuple[str, dict[str, Any]]:
    values = dict(wanted) | (after._asdict() if after else {})
    values |= {"tenant": tenant, "recipient_hash": recipient_hash, "limit": wanted.limit + 1}
    if wanted.provider_message_id:
        values["provider_message_id"] = without_number(wanted.provider_message_id)
    select = _SELECT + " AND ".join(
        condition for name, condition in _CONDITIONS.items() if values.get(name) is not None
    )
    statuses = _statuses(wanted)
    if statuses is None:
        return select + _NEWEST, values
    # The index is in order of time only within one status, so each is read apart, and merged.
    values |= {f"status_{status}": status.value for status in statuses}
    branches = (f"({select} AND status = %(status_{status})s{_NEWEST})" for status in statuses)
    return f"SELECT * FROM ({' UNION ALL '.join(branches)}) AS found{_NEWEST}", values


def _statuses(wanted: DeliveryQuery) -> Sequence[Status] | None:
    if wanted.outcome is None:
        return [wanted.status] if wanted.status else None
    return sorted(status for status in _OUTCOMES[wanted.outcome] if wanted.status in (None, status))
