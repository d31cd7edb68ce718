"""What APNs's errors mean for a message."""

from providers.common import untrusted
from providers.http.response import Response
from providers.http.status import API_FAULTS, refusal
from schemas.outcomes import Fault, Outcome

_FAULTS = {
    "Unregistered": Fault.RECIPIENT,
    "ExpiredToken": Fault.RECIPIENT,
    # These two also come of our using the wrong environment or topic, so they never suppress.
    "BadDeviceToken": Fault.REFUSED,
    "DeviceTokenNotForTopic": Fault.REFUSED,
    "BadTopic": Fault.PROVIDER,
    "TopicDisallowed": Fault.PROVIDER,
    "IdleTimeout": Fault.PROVIDER,
}


def refusal_of(response: Response) -> Outcome:
    code = untrusted.token(response.fields().get("reason"))
    fault, one_device = _FAULTS.get(code or ""), code == "TooManyRequests"
    return refusal(response, API_FAULTS, code=code, fault=fault, recipient_only=one_device)
