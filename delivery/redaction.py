"""Redacting addresses and content that providers echo, so that none of it reaches the log."""

import json
import re
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from schemas.content import Content
from schemas.outcomes import Failed, Outcome, Receipt, Sent, Throttled, Unknown

MAX_RESPONSE_BYTES = 8192
MAX_MESSAGE_BYTES = 1024
MARK = "[redacted]"
_SHORTEST_SECRET = 4
_ECHOED_START = 24  # Errors often quote only the start of a long text.
_ADDRESS = re.compile(
    r"""https?://[^\s"'<>]+"""
    r"""|(?<![^\s<>"'(),;:\[\]])[^\s<>"(),;:\[\]@]{1,64}(?:@|%40)[^\s<>"'(),;:\[\]]+"""
    r"|(?<![\w.-])\+?\(?\d(?:[ ()-]{0,2}\d){8,14}(?![\w-])"
)
_BARE_STATUS = re.compile(r"HTTP \d{3}")  # Most answers, and there is nothing to search.
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def redact_outcome(outcome: Outcome, content: Content) -> Outcome:
    match outcome:
        case Sent() | Throttled():
            response = redact(outcome.response, content)
            return outcome if response is outcome.response else replace(outcome, response=response)
        case Failed(message=message, response=response):
            message = redact(message, content, MAX_MESSAGE_BYTES) or ""
            return replace(outcome, message=message, response=redact(response, content))
        case Unknown(message=message):
            return replace(outcome, message=redact(message, content, MAX_MESSAGE_BYTES))


def redact_receipt(receipt: Receipt, content: Content | None) -> Receipt:
    if receipt.message is None:
        return receipt
    return replace(receipt, message=redact(receipt.message, content, MAX_MESSAGE_BYTES))


def redact(
    text: str | None, content: Content | None, limit: int = MAX_RESPONSE_BYTES
) -> str | None:
    if not text or _BARE_STATUS.fullmatch(text):
        return text
    # Cut generously first, so that the work is bounded and no address is cut in half.
    text = _UNSTORABLE.sub("?", text[: 4 * limit])
    # Content first: it would no longer match once an address inside it had been replaced.
    if content:
        masked_before = MARK in text  # An unmatched receipt was redacted once, without content.
        text = _without(_content_texts(content), text)
        if masked_before:
            text = _without(
                (_ADDRESS.sub(MARK, w[: 4 * limit]) for w in _content_texts(content)), text
            )
    text = _ADDRESS.sub(MARK, text)
    if content:
        text = _without([content.to, content.to.partition("@")[0].lstrip("+")], text)
    return text.encode()[:limit].decode(errors="ignore")


def _without(secrets: Iterable[str], text: str) -> str:
    for secret in secrets:
        if len(secret) >= _SHORTEST_SECRET:
            start = secret[:_ECHOED_START]
            for echo in (start, json.dumps(start)[1:-1]) if "\\" in text else (start,):
                if echo in text:
                    # What follows a quoted start is more of the same, to the end of the line.
                    rest = "[^\n]*" if len(secret) > _ECHOED_START else ""
                    text = re.sub(re.escape(echo) + rest, MARK, text.replace(secret, MARK))
    return text


def _content_texts(content: Content) -> Iterator[str]:
    yield from filter(None, (content.body, content.html, content.subject, content.to_name))
    if content.data:
        yield from _leaves(content.data)


def _leaves(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif isinstance(value, str | int) and not isinstance(value, bool):
        yield str(value)
