"""Makes values that a provider supplied safe to store: typed, bounded and encodable."""

import hashlib
import json
import re
from datetime import UTC, datetime
from typing import Any

import msgspec

_TOKEN = re.compile(r"[!-~]{1,255}")
_PATH_SEGMENT = re.compile(r"[A-Za-z0-9_-]{1,255}")
_DIGITS = re.compile(r"[0-9]{1,15}")
_ENHANCED_CODE = re.compile(r"(?<![0-9.])[45]\.[0-9]{1,3}\.[0-9]{1,3}(?![0-9.])")
_REFERENCE = re.compile(r"[0-9a-f]{40}")
_UNSTORABLE = re.compile("[\x00-\x1f\x7f\ud800-\udfff]")
_LONGEST_TEXT = 1000
_YEAR_2200 = 7_258_118_400
_decode = msgspec.json.Decoder().decode


def token(value: object) -> str | None:
    """An id or a code. A malformed one is dropped: once repaired, it might name something else."""
    if type(value) is int:
        value = str(value)
    return value if isinstance(value, str) and _TOKEN.fullmatch(value) else None


def without_number(message_id: str) -> str:
    """A WhatsApp id is the base64 of the person's number and of a random part.

    The random part keeps the number from being guessed, so the hash needs no key.
    """
    if not message_id.startswith("wamid."):
        return message_id
    return f"wamid:{hashlib.sha256(message_id.encode()).hexdigest()[:32]}"


def path_segment(value: object) -> str | None:
    """An id that needs no escape in a URL or a query language."""
    found = token(value)
    return found if found and _PATH_SEGMENT.fullmatch(found) else None


def phone_number(value: object) -> str | None:
    """E.164, from international digits that have no plus."""
    return f"+{value}" if isinstance(value, str) and _DIGITS.fullmatch(value) else None


def enhanced_code(reply: str | None) -> str | None:
    """The status code, such as 5.1.1, in a mail server's reply."""
    return match[0] if reply and (match := _ENHANCED_CODE.search(reply)) else None


def our_reference(value: object) -> str | None:
    return value if isinstance(value, str) and _REFERENCE.fullmatch(value) else None


def text(value: object) -> str | None:
    """Prose, on one line."""
    if not isinstance(value, str):
        return None
    if len(value) > _LONGEST_TEXT:
        # Cut between words: half an address would slip past redaction.
        value = value[:_LONGEST_TEXT].rpartition(" ")[0]
    return _UNSTORABLE.sub(" ", value).strip() or None


def address(value: object) -> str | None:
    if isinstance(value, str) and 0 < len(value) <= 2048 and not _UNSTORABLE.search(value):
        return value
    return None


def epoch_time(value: object) -> datetime | None:
    if isinstance(value, str) and _DIGITS.fullmatch(value):
        value = int(value)
    if isinstance(value, int | float) and 0 < value < _YEAR_2200:
        return datetime.fromtimestamp(value, UTC)
    return None


def iso_time(value: object) -> datetime | None:
    try:
        at = datetime.fromisoformat(str(value))
    except ValueError:
        return None
    return epoch_time(at.timestamp()) if at.tzinfo else None


def json_value(document: str | bytes) -> object:
    """None if it is not JSON."""
    try:
        return _decode(document)
    except (ValueError, RecursionError):
        pass
    try:
        # Slower, but it reads past a lone surrogate, so one item cannot spoil a batch.
        return json.loads(document)
    except (ValueError, RecursionError):
        return None


def json_object(document: object) -> dict[str, Any]:
    """Empty if it is not the text of a JSON object."""
    return mapping(json_value(document)) if isinstance(document, str | bytes) else {}


def mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def mappings(value: object) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def first_mapping(value: object) -> dict[str, Any]:
    return mapping(value[0]) if isinstance(value, list) and value else {}
