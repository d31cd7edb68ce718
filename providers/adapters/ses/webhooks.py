"""SES's events and message insights, in our terms."""

from typing import Any

from providers.base import ProviderEvents
from providers.common import untrusted
from providers.common.events import (
    REFERENCE_TAG,
    blames_the_address,
    is_ours,
    most_significant,
    with_consent,
)
from schemas.outcomes import Callback, Receipt, ReceiptStatus
from schemas.vocabulary import Channel

# Events say "DeliveryDelay" and "Rendering Failure"; insights say "DELIVERY_DELAY".
_STATUSES = {
    "send": ReceiptStatus.SENT,
    "deliverydelay": ReceiptStatus.DEFERRED,
    "delivery": ReceiptStatus.DELIVERED,
    "bounce": ReceiptStatus.UNDELIVERED,
    "reject": ReceiptStatus.UNDELIVERED,
    "renderingfailure": ReceiptStatus.UNDELIVERED,
    "open": ReceiptStatus.OPENED,
    "click": ReceiptStatus.CLICKED,
    "complaint": ReceiptStatus.COMPLAINED,
}


def _status(word: str, bounce_type: object, code: str | None = None) -> ReceiptStatus:
    if str(bounce_type).lower() == "permanent" and blames_the_address(code):
        return ReceiptStatus.BOUNCED
    return _STATUSES.get(word.replace("_", "").lower(), ReceiptStatus.UNKNOWN)


def parse(callback: Callback, tenant: str) -> ProviderEvents:
    event = untrusted.json_object(untrusted.json_object(callback.body).get("Message"))
    mail = untrusted.mapping(event.get("mail"))
    tags = {
        name: values[0]
        for name, values in untrusted.mapping(mail.get("tags")).items()
        if isinstance(values, list) and values
    }
    kind = untrusted.text(event.get("eventType") or event.get("notificationType")) or ""
    word = untrusted.token(kind.replace(" ", ""))
    if word is None or not is_ours(tags, tenant):
        return []
    detail = untrusted.mapping(event.get(word[0].lower() + word[1:]))
    people = detail.get("bouncedRecipients") or detail.get("complainedRecipients")
    if detail.get("complaintFeedbackType") == "not-spam":
        word, people = "NotSpam", None
    events: ProviderEvents = []
    for place, person in enumerate(untrusted.mappings(people) or [{}]):
        code = untrusted.token(person.get("status"))
        receipt = Receipt(
            _status(word, detail.get("bounceType"), code),
            word,
            untrusted.token(mail.get("messageId")),
            untrusted.our_reference(tags.get(REFERENCE_TAG)),
            code,
            untrusted.text(person.get("diagnosticCode") or detail.get("reason")),
            untrusted.iso_time(detail.get("timestamp")),
        )
        feedback = untrusted.token(detail.get("feedbackId"))
        key = feedback and f"{feedback}/{place}"
        events += with_consent(receipt, Channel.EMAIL, person.get("emailAddress"), key)
    return events


def insight(found: dict[str, Any]) -> Receipt | None:
    return most_significant(
        _insight_event(event, untrusted.token(found.get("MessageId")))
        for recipient in untrusted.mappings(found.get("Insights"))
        for event in untrusted.mappings(recipient.get("Events"))
    )


def _insight_event(event: dict[str, Any], message_id: str | None) -> Receipt:
    word = untrusted.token(event.get("Type")) or "unknown"
    bounce = untrusted.mapping(untrusted.mapping(event.get("Details")).get("Bounce"))
    text = untrusted.text(bounce.get("DiagnosticCode"))
    code = untrusted.enhanced_code(text)
    status = _status(word, bounce.get("BounceType"), code)
    at = untrusted.epoch_time(event.get("Timestamp"))
    return Receipt(status, word, message_id, None, code, text, at)
