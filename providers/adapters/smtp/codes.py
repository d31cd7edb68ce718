"""What an SMTP server's refusal, or its silence, means for a message."""

import re
import ssl
from enum import Enum, auto

from aiosmtplib import SMTPResponseException

from providers.common import untrusted
from schemas.outcomes import Failed, Fault, Unknown


class Stage(Enum):
    """How far a message's SMTP transaction has got."""

    CONNECT = auto()  # The greeting, TLS and AUTH.
    SENDER = auto()
    RECIPIENT = auto()
    DATA = auto()
    HANDED_OVER = auto()  # The final dot has been written.


_ENHANCED_CODE = re.compile(r"[45]\.[0-9]{1,3}\.[0-9]{1,3}\b")
_DEAD_ADDRESS = frozenset({"5.1.1", "5.1.2", "5.1.6", "5.1.10", "5.2.1"})
# Servers reuse those codes for a sender they do not know, and for a mailbox that is flooded.
_NOT_ABOUT_THE_ADDRESS = re.compile(r"\b(sender|rate)\b", re.IGNORECASE)
_SERVICE_OR_LOGIN = frozenset({421, 454, 530, 534, 535, 538})
_ENHANCED_FAULTS = {
    "5.1.7": Fault.REFUSED,  # The sender's address.
    "5.1.8": Fault.REFUSED,
    "5.2.2": Fault.TEMPORARY,  # A full mailbox.
    "5.2.3": Fault.MESSAGE,  # Too large.
    "5.3.4": Fault.MESSAGE,
}


def refusal(stage: Stage, code: int, reply: str, *, own_sender: bool) -> Failed | Unknown:
    """`own_sender`: the message replaced the configured `from`, so only it is refused."""
    if not 400 <= code < 600:
        return broken(stage, SMTPResponseException(code, reply))
    enhanced = match[0] if (match := _ENHANCED_CODE.match(reply)) else ""
    response = f"{code} {untrusted.text(reply) or ''}".strip()
    fault = _fault(stage, code, enhanced, reply, own_sender)
    return Failed(fault, enhanced or f"smtp_{code}", response, response)


def _fault(stage: Stage, code: int, enhanced: str, reply: str, own_sender: bool) -> Fault:
    if stage is Stage.CONNECT or code in _SERVICE_OR_LOGIN:
        return Fault.PROVIDER
    if code < 500:
        server_wide = stage is Stage.SENDER or enhanced.startswith("4.3.")
        return Fault.PROVIDER if server_wide else Fault.TEMPORARY
    if stage is Stage.SENDER:
        return Fault.REFUSED if own_sender else Fault.PROVIDER
    if stage is Stage.RECIPIENT:
        if enhanced in _DEAD_ADDRESS and not _NOT_ABOUT_THE_ADDRESS.search(reply):
            return Fault.RECIPIENT
        if code == 552 and not enhanced:  # RFC 5321 has clients read this as 452.
            return Fault.TEMPORARY
    if enhanced.startswith("5.7."):  # This server's policy.
        return Fault.REFUSED
    return _ENHANCED_FAULTS.get(enhanced, Fault.MESSAGE)


def broken(stage: Stage, error: Exception) -> Failed | Unknown:
    """The conversation ended without a usable reply."""
    timed_out = isinstance(error, TimeoutError)
    if stage is Stage.HANDED_OVER:
        code = "timeout" if timed_out else "no_answer"
        return Unknown(code, "the message was written and the server did not confirm it")
    if timed_out:
        code = "connect_timeout" if stage is Stage.CONNECT else "timeout"
        return Failed(Fault.PROVIDER, code, "the server stalled before the message was written")
    if isinstance(error, ssl.SSLError) or isinstance(error.__cause__, ssl.SSLError):
        cause = "the TLS handshake failed; check tls, port and ca_file"
        return Failed(Fault.PROVIDER, "tls_failed", cause)
    if stage is not Stage.CONNECT:
        cause = "the connection broke before the message was written"
        return Failed(Fault.PROVIDER, "connection_lost", cause)
    if isinstance(error, OSError | SMTPResponseException):
        return Failed(Fault.PROVIDER, "connect_failed", "no SMTP server could be reached")
    cause = "the server does not offer STARTTLS or a login method that the settings require"
    return Failed(Fault.PROVIDER, "not_supported", cause)
