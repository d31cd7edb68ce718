"""Twilio's error codes, statuses and sending rates, in our terms."""

import re

from providers.base import per_second
from schemas.outcomes import Fault, ReceiptStatus
from schemas.units import Rate, Scope
from schemas.vocabulary import Channel

THROTTLES = frozenset({"20429", "30001", "63018"})
FAULTS = {
    "20003": Fault.PROVIDER,  # Credentials.
    "20005": Fault.PROVIDER,  # Account not active.
    "20404": Fault.PROVIDER,  # No such account or messaging service.
    "30002": Fault.PROVIDER,  # Account suspended.
    "21212": Fault.REFUSED,  # Invalid sender.
    "21408": Fault.REFUSED,  # Region not enabled.
    "21606": Fault.REFUSED,  # The sender cannot text.
    "21608": Fault.REFUSED,  # A trial account, and an unverified recipient.
    "21612": Fault.REFUSED,  # No route from this sender.
    "21661": Fault.REFUSED,  # The sender is not able to text.
    "30007": Fault.REFUSED,  # Filtered by the carrier.
    "30032": Fault.REFUSED,  # Unverified toll-free sender.
    "30034": Fault.REFUSED,  # Unregistered sender.
    "63007": Fault.REFUSED,  # Not a WhatsApp sender.
    "30003": Fault.TEMPORARY,  # Handset unreachable.
    "30008": Fault.TEMPORARY,  # Unspecified.
    "21211": Fault.MESSAGE,  # "Invalid number" is also the answer to one that we misformatted.
    "21617": Fault.MESSAGE,  # Too long.
    "30005": Fault.MESSAGE,  # "Unknown handset" is also reported for one that is switched off.
    "63016": Fault.MESSAGE,  # Outside WhatsApp's 24-hour window.
    "21614": Fault.RECIPIENT,  # Not a mobile number.
    "21635": Fault.RECIPIENT,  # A landline, known at once.
    "30006": Fault.RECIPIENT,  # A landline.
    "63003": Fault.RECIPIENT,  # Not on WhatsApp.
    "21610": Fault.OPT_OUT,
    "30004": Fault.DECLINED,  # Blocked. Among the causes are an opt-out and a do-not-call list.
    "63014": Fault.DECLINED,  # They blocked the sender.
    "63033": Fault.DECLINED,  # They stopped marketing.
    "63050": Fault.DECLINED,
}
STATUSES = {
    "accepted": ReceiptStatus.QUEUED,
    "scheduled": ReceiptStatus.QUEUED,
    "queued": ReceiptStatus.QUEUED,
    "sending": ReceiptStatus.QUEUED,
    "sent": ReceiptStatus.SENT,
    "delivered": ReceiptStatus.DELIVERED,
    "read": ReceiptStatus.READ,
    "undelivered": ReceiptStatus.UNDELIVERED,
    "failed": ReceiptStatus.UNDELIVERED,
    "canceled": ReceiptStatus.UNDELIVERED,
}

_SHORT_CODE = re.compile(r"[0-9]{3,6}")
_TOLL_FREE = re.compile(r"\+18(00|33|44|55|66|77|88)[0-9]{7}")


def _per_number(count: int) -> tuple[Rate]:
    return per_second(count, Scope.PER_FROM_NUMBER)


_WHATSAPP_RATE = _per_number(80)
_SHORT_CODE_RATE = _per_number(100)
_ALPHANUMERIC_RATE = _per_number(10)
_TOLL_FREE_RATE = _per_number(3)
_LONG_CODE_RATE = _per_number(1)


def fault_of(code: str | None, sender: object) -> Fault | None:
    # From a short code, 30006 can mean that the carrier does not take our short code.
    if code == "30006" and _SHORT_CODE.fullmatch(str(sender)):
        return Fault.REFUSED
    return FAULTS.get(code or "")


def rates_of(channel: Channel, sender: str) -> tuple[Rate]:
    if channel is Channel.WHATSAPP:
        return _WHATSAPP_RATE
    if sender.startswith("+"):
        return _TOLL_FREE_RATE if _TOLL_FREE.fullmatch(sender) else _LONG_CODE_RATE
    return _SHORT_CODE_RATE if _SHORT_CODE.fullmatch(sender) else _ALPHANUMERIC_RATE
