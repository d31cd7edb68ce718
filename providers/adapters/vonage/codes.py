"""What Vonage's errors mean for a message."""

from providers.common import untrusted
from providers.http.response import UNREADABLE, Response
from providers.http.status import API_FAULTS, refusal, summary
from schemas.outcomes import Fault, Outcome, Sent

_THROTTLES = ("1", "10")
_FAULTS = {
    **dict.fromkeys(("4", "14", "32"), Fault.PROVIDER),  # Credentials.
    **dict.fromkeys(("5", "8", "9", "11"), Fault.PROVIDER),  # An outage, or the account.
    "15": Fault.REFUSED,  # This sender.
    "29": Fault.REFUSED,  # A trial account, and an unlisted recipient.
    "7": Fault.RECIPIENT,  # Barred.
    "33": Fault.RECIPIENT,  # Deactivated.
}


def outcome_of(response: Response) -> Outcome:
    if not response.ok:
        return refusal(response, API_FAULTS)
    parts = untrusted.mappings(response.fields().get("messages"))
    codes = [untrusted.token(part.get("status")) for part in parts]
    if not codes or None in codes:
        return UNREADABLE
    if "0" in codes:
        message_id = untrusted.token(parts[codes.index("0")].get("message-id"))
        if len(set(codes)) == 1:
            return Sent(message_id, summary(response))
        return Sent(message_id, summary(response, *codes), in_part=True)
    code, text = codes[0], untrusted.text(parts[0].get("error-text"))
    fault = _FAULTS.get(code or "")
    return refusal(response, {}, code=code, text=text, fault=fault, throttled=code in _THROTTLES)
