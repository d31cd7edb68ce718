"""What producers read back: answers, corrections and rejections."""

from datetime import datetime
from typing import Annotated, Any

from msgspec import Meta

from schemas.vocabulary import Error, Evidence, Record, Status

REJECTED = "rejected"


class Answer(Record):
    """A value of `notification.delivered` or `notification.failed`."""

    event_id: str
    notification_id: str
    tenant: str
    idempotency_key: str
    generation: str | None  # None, with run 0, for a rejected request.
    run: int
    status: Annotated[str, Meta(extra_json_schema={"enum": [*Status, REJECTED]})]
    evidence: Evidence | None
    channel: str | None
    provider: str | None
    provider_message_id: str | None
    attempts: int
    error: Error | None
    occurred_at: datetime
    metadata: dict[str, Any]
    traceparent: str | None = None
    digest_id: str | None = None


class Correction(Answer, kw_only=True):
    """A value of `notification.corrected`: a change of status after the answer."""

    previous_status: Status


class Rejection(Record):
    """A value of `notify.rejected`."""

    code: str
    message: str
    field: str | None
    topic: str
    partition: int
    offset: int
    tenant: str | None
    idempotency_key: str | None
    occurred_at: datetime
