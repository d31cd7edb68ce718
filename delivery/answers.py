"""Building the answers, corrections and rejections that are published to producers."""

from datetime import datetime
from typing import Any

from msgspec.structs import asdict

from delivery.identity import notification_id
from delivery.policy import Policy
from delivery.state import Notification
from schemas.answers import REJECTED, Answer, Correction, Rejection
from schemas.commands import AcceptRequest, Reject
from schemas.events import Corrected, Verdict
from schemas.vocabulary import Error


def answer(
    state: Notification, verdict: Verdict, metadata: dict[str, Any] | None, policy: Policy
) -> Answer:
    request = state.request
    given = Answer(
        event_id=f"{state.id}-{state.generation}-{verdict.seq}",
        notification_id=state.id,
        tenant=policy.renames.tenant_name(state.tenant),
        idempotency_key=request.idempotency_key,
        generation=state.generation,
        run=state.run,
        status=verdict.status,
        evidence=verdict.evidence,
        channel=request.channel,
        provider=verdict.provider,
        provider_message_id=verdict.provider_message_id,
        attempts=state.attempts,
        error=verdict.error,
        occurred_at=verdict.at,
        metadata=metadata or {},
        traceparent=request.traceparent,
        digest_id=state.digest_id,
    )
    if isinstance(verdict, Corrected):
        return Correction(**asdict(given), previous_status=verdict.previous_status)
    return given


def conflict(command: AcceptRequest) -> Reject:
    return Reject(
        command.request.origin,
        "idempotency_conflict",
        "idempotency_key: was already used for a request with other content",
        "idempotency_key",
        command.tenant,
        command.request.idempotency_key,
        fingerprint=command.fingerprint,
    )


def internal_error(command: AcceptRequest, cause: str) -> Reject:
    message = f"A fault in Notify kept it from accepting this request ({cause})."
    key = command.request.idempotency_key
    return Reject(command.request.origin, "internal_error", message, None, command.tenant, key)


def claimed_id(command: Reject) -> str | None:
    """The id that a rejected request's notification would have had."""
    if command.tenant and command.idempotency_key:
        return notification_id(command.tenant, command.idempotency_key)
    return None


def rejection(command: Reject, now: datetime) -> Rejection:
    return Rejection(
        code=command.code,
        message=command.message,
        field=command.field,
        topic=command.origin.topic,
        partition=command.origin.partition,
        offset=command.origin.offset,
        tenant=command.tenant,
        idempotency_key=command.idempotency_key,
        occurred_at=now,
    )


def rejection_answer(
    command: Reject, holder: Notification | None, now: datetime, policy: Policy
) -> Answer | None:
    """None if the tenant or key is unreadable, or if the key belongs to another notification."""
    if not command.tenant or not command.idempotency_key:
        return None
    if holder and not (holder.keep_key_until and holder.keep_key_until <= now):
        return None
    return Answer(
        event_id=f"rejected/{command.origin}",
        notification_id=notification_id(command.tenant, command.idempotency_key),
        tenant=policy.renames.tenant_name(command.tenant),
        idempotency_key=command.idempotency_key,
        generation=None,
        run=0,
        status=REJECTED,
        evidence=None,
        channel=command.channel,
        provider=None,
        provider_message_id=None,
        attempts=0,
        error=Error(command.code, command.message),
        occurred_at=now,
        metadata=command.metadata or {},
    )
