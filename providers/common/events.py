"""What providers' callbacks and look-ups share: receipts, and the consent that they imply."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from datetime import datetime

from msgspec.structs import replace

from providers.base import ProviderEvents
from providers.common import untrusted
from schemas.outcomes import ConsentSignal, Receipt, ReceiptStatus
from schemas.vocabulary import Channel, SuppressionReason

# The names under which a message carries our own values to a provider and back.
REFERENCE_TAG = "notify_reference"
TENANT_TAG = "notify_tenant"

STOP_WORDS = frozenset(
    {"STOP", "STOPALL", "UNSUBSCRIBE", "CANCEL", "END", "QUIT", "REVOKE", "OPTOUT"}
)
# Not YES: it may answer any question, and must not pass for consent.
START_WORDS = frozenset({"START", "UNSTOP"})
_SPACE_AND_PUNCTUATION = re.compile(r"""[\s.!_*"'\u2010-\u201f-]""")

# Status codes that do not show a dead address: a temporary error, the sender's address, a full
# mailbox, size, the mail system, content, and policy.
_NOT_THE_ADDRESS = ("4", "5.1.7", "5.1.8", "5.2.2", "5.2.3", "5.3.", "5.6.", "5.7.")
_REASONS = {
    ReceiptStatus.BOUNCED: SuppressionReason.HARD_BOUNCE,
    ReceiptStatus.COMPLAINED: SuppressionReason.COMPLAINT,
    ReceiptStatus.UNSUBSCRIBED: SuppressionReason.OPT_OUT,
}
_OBJECTIONS = frozenset({ReceiptStatus.COMPLAINED, ReceiptStatus.UNSUBSCRIBED})
_AFTER_DELIVERY = _OBJECTIONS | {ReceiptStatus.OPENED, ReceiptStatus.CLICKED}
_FAILURES = frozenset({ReceiptStatus.UNDELIVERED, ReceiptStatus.BOUNCED})
_LEAST_SIGNIFICANT_FIRST = (
    ReceiptStatus.UNKNOWN,
    ReceiptStatus.QUEUED,
    ReceiptStatus.SENT,
    ReceiptStatus.DEFERRED,
    ReceiptStatus.DELIVERED,
    ReceiptStatus.READ,
    ReceiptStatus.UNDELIVERED,
    ReceiptStatus.BOUNCED,
)


def is_ours(tags: Mapping[str, object], tenant: str) -> bool:
    """Tenants that share an account each receive all of its events."""
    return tags.get(TENANT_TAG, tenant) == tenant


def blames_the_address(enhanced_code: str | None) -> bool:
    """Whether a hard bounce with this SMTP status code, or with none, shows a dead address."""
    return not (enhanced_code or "").startswith(_NOT_THE_ADDRESS)


def event_id(*facts: object) -> str:
    """For an event with no id. Leave out the address, which a plain hash would not hide."""
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]


def with_consent(
    receipt: Receipt,
    channel: Channel,
    address: object,
    their_event_id: object = None,
    reason: SuppressionReason | None = None,
) -> ProviderEvents:
    """The receipt, if it names a message, and the suppression that it or `reason` calls for."""
    events: ProviderEvents = [receipt] if receipt.provider_message_id or receipt.reference else []
    implied = SuppressionReason.OPT_OUT if receipt.opted_out else _REASONS.get(receipt.status)
    if (reason := reason or implied) and (recipient := untrusted.address(address)):
        at = receipt.occurred_at
        key = untrusted.token(their_event_id) or event_id(
            receipt.provider_message_id, receipt.provider_status, at and at.timestamp()
        )
        events.append(ConsentSignal(channel, recipient, reason, key, occurred_at=at))
    return events


def keyword_consent(
    text: object, channel: Channel, address: object, message_id: object, at: datetime | None = None
) -> ProviderEvents:
    """The consent signal of an inbound message that is only a keyword, such as STOP or START."""
    word = _SPACE_AND_PUNCTUATION.sub("", text).upper() if isinstance(text, str) else ""
    key = untrusted.token(message_id)
    if not key or (word not in STOP_WORDS and word not in START_WORDS):
        return []
    # A signal with no address is rejected later, and that rejection is recorded.
    recipient = untrusted.address(address) or ""
    return [
        ConsentSignal(channel, recipient, SuppressionReason.OPT_OUT, key, word in START_WORDS, at)
    ]


def most_significant(receipts: Iterable[Receipt]) -> Receipt | None:
    """The receipt that sums up a message's history. An open or a click counts as delivery.

    A look-up has no consent signals, so the receipt keeps a no from anywhere in the history.
    """
    if not (history := list(receipts)):
        return None
    settled = [
        replace(each, status=ReceiptStatus.DELIVERED) if each.status in _AFTER_DELIVERY else each
        for each in history
    ]
    return replace(
        max(settled, key=lambda each: _LEAST_SIGNIFICANT_FIRST.index(each.status)),
        opted_out=any(each.opted_out or each.status in _OBJECTIONS for each in history),
        declined=any(each.declined for each in history),
    )


def has_failure(history: Iterable[Receipt]) -> bool:
    return any(each.status in _FAILURES for each in history)


def unexplained(receipt: Receipt) -> Receipt:
    """A failure whose cause we cannot learn may be an opt-out, so no fallback may follow it."""
    return replace(receipt, declined=receipt.status is ReceiptStatus.UNDELIVERED)
