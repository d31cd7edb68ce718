"""What SendGrid's errors mean for a message."""

import time

from providers.common import untrusted
from providers.common.signatures import EPOCH_SECONDS
from providers.http.response import Response
from providers.http.status import API_FAULTS, bounded_wait, refusal, summary
from schemas.outcomes import Fault, Outcome, Throttled


def refusal_of(response: Response, sender_fault: Fault) -> Outcome:
    first = untrusted.first_mapping(response.fields().get("errors"))
    text = untrusted.text(first.get("message"))
    reset = response.header("x-ratelimit-reset") or ""
    if response.status == 429 and EPOCH_SECONDS.fullmatch(reset):
        return Throttled(bounded_wait(int(reset) - time.time()), summary(response, text))
    unverified = response.status == 403 and first.get("field") == "from"
    return refusal(response, API_FAULTS, text=text, fault=sender_fault if unverified else None)
