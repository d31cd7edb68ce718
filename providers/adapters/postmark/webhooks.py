"""Postmark's webhooks, in our terms."""

from typing import Any

from providers.base import ProviderEvents
from providers.common import untrusted
from providers.common.events import REFERENCE_TAG, event_id, is_ours, with_consent
from schemas.outcomes import Callback, ConsentSignal, Receipt, ReceiptStatus
from schemas.vocabulary import Channel, SuppressionReason

# By RecordType or, for a bounce, by its Type. An automatic reply is no failure, so is not here.
_STATUSES = {
    "Delivery": ReceiptStatus.DELIVERED,
    "Open": ReceiptStatus.OPENED,
    "Click": ReceiptStatus.CLICKED,
    "SpamComplaint": ReceiptStatus.COMPLAINED,
    "Unsubscribe": ReceiptStatus.UNSUBSCRIBED,
    "HardBounce": ReceiptStatus.BOUNCED,
    "BadEmailAddress": ReceiptStatus.BOUNCED,
    "Transient": ReceiptStatus.DEFERRED,
    "DnsError": ReceiptStatus.DEFERRED,
    "SoftBounce": ReceiptStatus.UNDELIVERED,
    "Blocked": ReceiptStatus.UNDELIVERED,
    "DMARCPolicy": ReceiptStatus.UNDELIVERED,
    "SpamNotification": ReceiptStatus.UNDELIVERED,
    "VirusNotification": ReceiptStatus.UNDELIVERED,
    "ManuallyDeactivated": ReceiptStatus.UNDELIVERED,
}
_SUPPRESSIONS = {
    "HardBounce": SuppressionReason.HARD_BOUNCE,
    "SpamComplaint": SuppressionReason.COMPLAINT,
}


def parse(callback: Callback, tenant: str, stream: str) -> ProviderEvents:
    event = untrusted.json_object(callback.body)
    if not is_ours(untrusted.mapping(event.get("Metadata")), tenant):
        return []
    address = event.get("Email") or event.get("Recipient")
    if event.get("RecordType") != "SubscriptionChange":
        return with_consent(receipt(event), Channel.EMAIL, address, event.get("ID"))
    # Each stream has a list of its own: leaving a newsletter does not stop password resets.
    recipient = untrusted.address(address)
    return [_change(event, recipient)] if recipient and event.get("MessageStream") == stream else []


def receipt(event: dict[str, Any]) -> Receipt:
    kind = event.get("RecordType")
    word = untrusted.token(event.get("Type") if kind == "Bounce" else kind) or "unknown"
    at = event.get("DeliveredAt") or event.get("BouncedAt") or event.get("ReceivedAt")
    return Receipt(
        _STATUSES.get(word, ReceiptStatus.UNKNOWN),
        word,
        untrusted.token(event.get("MessageID")),
        untrusted.our_reference(untrusted.mapping(event.get("Metadata")).get(REFERENCE_TAG)),
        untrusted.token(event.get("TypeCode")),
        untrusted.text(event.get("Details")),
        untrusted.iso_time(at),
        declined=word == "ManuallyDeactivated",
    )


def _change(event: dict[str, Any], address: str) -> ConsentSignal:
    lifted = event.get("SuppressSending") is False
    reason = _SUPPRESSIONS.get(str(event.get("SuppressionReason")), SuppressionReason.OPT_OUT)
    if lifted and event.get("Origin") != "Recipient":
        reason = SuppressionReason.HARD_BOUNCE  # Only the recipient can lift an opt-out.
    key = event_id(event.get("MessageID"), event.get("ChangedAt"), lifted)
    at = untrusted.iso_time(event.get("ChangedAt"))
    return ConsentSignal(Channel.EMAIL, address, reason, key, lifted, at)
