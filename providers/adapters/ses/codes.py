"""What SES's errors mean for a message."""

from providers.common import untrusted
from providers.http.response import Response
from providers.http.status import API_FAULTS, refusal, summary
from schemas.outcomes import Failed, Fault, Outcome

_ACCOUNT_ERRORS = frozenset(
    {"AccountSuspendedException", "SendingPausedException", "LimitExceededException"}
)


def refusal_of(response: Response, sender_fault: Fault) -> Outcome:
    fields = response.fields()
    code = untrusted.token((response.header("x-amzn-errortype") or "").partition(":")[0])
    text = untrusted.text(fields.get("message") or fields.get("Message"))
    words = (text or "").lower()
    if response.status == 403:
        text = None  # A complaint about a signature quotes the request, its session token too.
    elif text and "daily" in words and "quota" in words:
        return Failed(Fault.PROVIDER, "daily_quota", text, summary(response, code, text))
    fault = Fault.PROVIDER if code in _ACCOUNT_ERRORS else None
    if code == "MailFromDomainNotVerifiedException" or "not verified" in words:
        fault = sender_fault
    return refusal(response, API_FAULTS, code=code, text=text, fault=fault)
