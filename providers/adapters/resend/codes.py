"""What Resend's errors mean for a message."""

from providers.common import untrusted
from providers.http.response import Response
from providers.http.status import API_FAULTS, refusal, summary
from schemas.outcomes import Failed, Fault, Outcome, Unknown

_QUOTAS = ("daily_quota_exceeded", "monthly_quota_exceeded")
# Both mean that an earlier call with this key arrived, so the message may have gone.
_KEY_IN_USE = ("concurrent_idempotent_requests", "invalid_idempotent_request")


def refusal_of(response: Response, sender_fault: Fault) -> Outcome:
    fields = response.fields()
    code, text = untrusted.token(fields.get("name")), untrusted.text(fields.get("message"))
    if code and code in _KEY_IN_USE:
        return Unknown(code, "Resend has an earlier call with this key")
    if code and code in _QUOTAS:
        return Failed(Fault.PROVIDER, code, text or code, summary(response, code, text))
    unverified = response.status == 403 and code == "validation_error"
    fault = sender_fault if unverified else None
    return refusal(response, API_FAULTS, code=code, text=text, fault=fault)
