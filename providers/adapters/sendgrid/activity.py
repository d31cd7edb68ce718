"""SendGrid's Email Activity API: a message's status and its events, in our terms."""

from typing import Any

from msgspec.structs import replace

from providers.adapters.sendgrid import webhooks
from providers.common import untrusted
from providers.common.events import has_failure, most_significant, unexplained
from schemas.outcomes import Receipt, ReceiptStatus

STATUSES = {
    "processed": ReceiptStatus.QUEUED,
    "processing": ReceiptStatus.QUEUED,
    "delivered": ReceiptStatus.DELIVERED,
    "not_delivered": ReceiptStatus.UNDELIVERED,
}
# The events that tell of a failure or of consent, and their names in the Event Webhook.
_WEBHOOK_NAMES = {
    "bounced": "bounce",
    "dropped": "dropped",
    "spam_report": "spamreport",
    "unsubscribe": "unsubscribe",
}


def explained(failure: Receipt, events: list[dict[str, Any]]) -> Receipt | None:
    """What the Event Webhook would have said of a message that is only `not_delivered`."""
    history = [
        _receipt(kind, event, failure)
        for event in events
        if (kind := _WEBHOOK_NAMES.get(str(event.get("event_name"))))
    ]
    return most_significant(history if has_failure(history) else [*history, unexplained(failure)])


def _receipt(kind: str, event: dict[str, Any], failure: Receipt) -> Receipt:
    reason = untrusted.text(event.get("reason"))
    as_posted = {
        "reason": reason,
        "status": untrusted.enhanced_code(reason),
        "type": "bounce" if event.get("bounce_type") == "hard" else "blocked",
    }
    return replace(
        webhooks.receipt(kind, as_posted),
        provider_message_id=failure.provider_message_id,
        reference=failure.reference,
        occurred_at=untrusted.iso_time(event.get("processed")),
    )
