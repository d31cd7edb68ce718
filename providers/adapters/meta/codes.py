"""What Meta's errors mean for a message."""

from providers.adapters.meta import webhooks
from providers.common import untrusted
from providers.http.response import Response
from providers.http.status import API_FAULTS, refusal, summary
from schemas.outcomes import Fault, Outcome, Sent, Unknown

_TOO_FAST_FOR_ONE_PERSON = "131056"
_THROTTLES = ("4", "80007", "130429", "131048", _TOO_FAST_FOR_ONE_PERSON)
_CAUSE_UNKNOWN = "131000"
# Any other code is the message's fault. That includes 131026, which need not mean a dead number.
_FAULTS = {
    **dict.fromkeys(map(str, (0, 3, 10, 190, *range(200, 300), 131005)), Fault.PROVIDER),  # Access.
    **dict.fromkeys(("368", "131031", "131042", "131045"), Fault.PROVIDER),  # The account.
    **dict.fromkeys(("131016", "131057"), Fault.PROVIDER),  # An outage.
    "130497": Fault.REFUSED,  # Not to this country.
    "131030": Fault.REFUSED,  # A test number, and an unlisted recipient.
    webhooks.STOPPED_MARKETING: Fault.DECLINED,
}


def outcome_of(response: Response) -> Outcome:
    fields = response.fields()
    if response.ok:
        taken = untrusted.first_mapping(fields.get("messages"))
        held = untrusted.token(taken.get("message_status"))
        return Sent(webhooks.message_id(taken), summary(response, held))
    code, text = webhooks.error(untrusted.mapping(fields.get("error")))
    if code == _CAUSE_UNKNOWN:
        return Unknown(_CAUSE_UNKNOWN, "Meta does not know what became of the message")
    return refusal(
        response,
        API_FAULTS,
        code=code,
        text=text,
        fault=_FAULTS.get(code or ""),
        throttled=code in _THROTTLES,
        recipient_only=code == _TOO_FAST_FOR_ONE_PERSON,
    )
