"""Resend's webhooks and email statuses, in our terms."""

from typing import Any

from providers.base import ProviderEvents
from providers.common import untrusted
from providers.common.events import is_ours, with_consent
from schemas.outcomes import Callback, Receipt, ReceiptStatus
from schemas.vocabulary import Channel

SUPPRESSED = "suppressed"  # After a bounce or a complaint.
STATUSES = {
    "queued": ReceiptStatus.QUEUED,
    "scheduled": ReceiptStatus.QUEUED,
    "sent": ReceiptStatus.SENT,
    "delivery_delayed": ReceiptStatus.DEFERRED,
    "delivered": ReceiptStatus.DELIVERED,
    "bounced": ReceiptStatus.UNDELIVERED,
    "failed": ReceiptStatus.UNDELIVERED,
    "canceled": ReceiptStatus.UNDELIVERED,
    SUPPRESSED: ReceiptStatus.UNDELIVERED,
    "opened": ReceiptStatus.OPENED,
    "clicked": ReceiptStatus.CLICKED,
    "complained": ReceiptStatus.COMPLAINED,
}


def parse(callback: Callback, tenant_tag: str) -> ProviderEvents:
    event = untrusted.json_object(callback.body)
    data = untrusted.mapping(event.get("data"))
    family, _, word = (untrusted.token(event.get("type")) or "").partition(".")
    if family != "email" or not is_ours(untrusted.mapping(data.get("tags")), tenant_tag):
        return []
    why = untrusted.mapping(data.get("bounce") or data.get("failed") or data.get("suppressed"))
    dead = word == "bounced" and why.get("type") == "Permanent"
    receipt = Receipt(
        ReceiptStatus.BOUNCED if dead else STATUSES.get(word, ReceiptStatus.UNKNOWN),
        word,
        untrusted.token(data.get("email_id")),
        code=untrusted.token(why.get("subType")),
        message=untrusted.text(why.get("message") or why.get("reason")),
        occurred_at=untrusted.iso_time(event.get("created_at")),
        declined=word == SUPPRESSED,
    )
    event_id = callback.headers.get("svix-id")
    return with_consent(receipt, Channel.EMAIL, only_recipient(data), event_id)


def only_recipient(email: dict[str, Any]) -> str | None:
    """Other software's mail may have several recipients, and an event does not say which."""
    to = email.get("to")
    if not isinstance(to, list) or len(to) != 1 or not (mailbox := untrusted.address(to[0])):
        return None
    # It comes back as it was sent, which may be with a name.
    return mailbox.rpartition("<")[2].removesuffix(">")
