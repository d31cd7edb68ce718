"""What providers' callbacks and look-ups share: receipts, and the consent that they imply."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from datetime import datetime

from msgspec.structs import replace

from providers.common import untrusted
from schemas.outcomes import ConsentSignal, Receipt, ReceiptStatus
from schemas.vocabulary import Channel, SuppressionReason

News = list[Receipt | ConsentSignal]

# The names under which a message carries our own values to a provider and back.
REFERENCE_TAG = "notify_reference"
TENANT_TAG = "notify_tenant"

STOP_WORDS = frozenset(
    {"STOP", "STOPALL", "UNSUBSCRIBE", "CANCEL", "END", "QUIT", "REVOKE", "OPTOUT"}
)
# Not YES: it may answer any question, and must not pass for consent.
START_WORDS = frozenset({"START", "UNSTOP"})
_NOT_OF_THE_WORD = re.compile(r"""[\s.!_*"'\u2010-\u201f-]""")

# Temporary, the sender's address, a full mailbox, size, the system, content, and policy.
_NOT_THE_ADDRESS = ("4", "5.1.7", "5.1.8", "5.2.2", "5.2.3", "5.3.", "5.6.", "5.7.")
_REASONS = {
    ReceiptStatus.BOUNCED: SuppressionReason.HARD_BOUNCE,
    ReceiptStatus.COMPLAINED: SuppressionReason.COMPLAINT,
    ReceiptStatus.UNSUBSCRIBED: SuppressionReason.OPT_OUT,
}
_AFTER_DELIVERY = frozenset(
    {
        ReceiptStatus.OPENED,
        ReceiptStatus.CLICKED,
        ReceiptStatus.COMPLAINED,
        ReceiptStatus.UNSUBSCRIBED,
    }
)
_LEAST_TELLING_FIRST = (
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
    """For an event that has none. Leave out the address, which a plain hash would not hide."""
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]


def with_consent(
    receipt: Receipt,
    channel: Channel,
    address: object,
    their_event_id: object = None,
    reason: SuppressionReason | None = None,
) -> News:
    """The receipt, if it names a message, and the suppression that it or `reason` calls for."""
    news: News = [receipt] if receipt.provider_message_id or receipt.reference else []
    implied = SuppressionReason.OPT_OUT if receipt.opted_out else _REASONS.get(receipt.status)
    if (reason := reason or implied) and (whose := untrusted.address(address)):
        at = receipt.occurred_at
        key = untrusted.token(their_event_id) or event_id(
            receipt.provider_message_id, receipt.provider_status, at and at.timestamp()
        )
        news.append(ConsentSignal(channel, whose, reason, key, occurred_at=at))
    return news


def keyword_consent(
    text: object, channel: Channel, address: object, message_id: object, at: datetime | None = None
) -> News:
    """What a person's own message says, if all of it is a word such as STOP or START."""
    word = _NOT_OF_THE_WORD.sub("", text).upper() if isinstance(text, str) else ""
    key = untrusted.token(message_id)
    if not key or (word not in STOP_WORDS and word not in START_WORDS):
        return []
    whose = untrusted.address(address) or ""  # With no sender it is rejected, where it can be seen.
    return [ConsentSignal(channel, whose, SuppressionReason.OPT_OUT, key, word in START_WORDS, at)]


def most_telling(receipts: Iterable[Receipt]) -> Receipt | None:
    """One answer from a message's history. What a reader did shows that it was delivered."""
    settled = [
        replace(each, status=ReceiptStatus.DELIVERED) if each.status in _AFTER_DELIVERY else each
        for each in receipts
    ]
    return max(settled, key=lambda each: _LEAST_TELLING_FIRST.index(each.status), default=None)
