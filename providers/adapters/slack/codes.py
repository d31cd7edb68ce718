"""What Slack's errors mean for a message."""

from providers.common import untrusted
from providers.http.response import UNREADABLE, Response
from providers.http.status import API_FAULTS, refusal, summary
from schemas.outcomes import Fault, Outcome, Sent, Unknown

_THROTTLES = ("ratelimited", "rate_limited")
_MAY_HAVE_POSTED = ("fatal_error", "internal_error")
_FAULTS = {
    "is_archived": Fault.RECIPIENT,
    # Inviting the app would fix these, so they never suppress.
    **dict.fromkeys(("channel_not_found", "not_in_channel", "restricted_action"), Fault.REFUSED),
    **dict.fromkeys(("invalid_auth", "not_authed", "missing_scope"), Fault.PROVIDER),
    **dict.fromkeys(("token_revoked", "token_expired", "account_inactive"), Fault.PROVIDER),
    "service_unavailable": Fault.PROVIDER,
}


def outcome_of(response: Response) -> Outcome:
    fields = response.fields()
    if response.ok and fields.get("ok") is True:
        # Without the channel, which is the recipient's address.
        return Sent(untrusted.token(fields.get("ts")), summary(response))
    if response.ok and fields.get("ok") is not False:
        return UNREADABLE
    code = untrusted.token(fields.get("error"))
    if code and code in _MAY_HAVE_POSTED:
        return Unknown(code, "Slack failed, and says that it may have posted the message")
    fault = _FAULTS.get(code or "")
    return refusal(response, API_FAULTS, code=code, fault=fault, throttled=code in _THROTTLES)
