"""Pydantic's errors in our words: the key's path and the cause, and never the value."""

import difflib
import re
from collections.abc import Iterable

from pydantic_core import ErrorDetails, ValidationError

# Anything else that stands where a key should could be an address or a secret.
_PLAIN_KEY = re.compile(r"[A-Za-z_][\w.-]{0,63}|\d{1,5}")
_CAUSES = {
    "missing": "is required",
    "extra_forbidden": "is not a known key",
    "model_type": "must be a mapping of keys to values",
    "dict_type": "must be a mapping of keys to values",
    "timezone_aware": "needs a UTC offset, as in 2027-01-02T09:00:00Z",
}


def path_of(location: Iterable[object]) -> str:
    parts = (str(part) for part in location if "[" not in str(part))
    return ".".join(part if _PLAIN_KEY.fullmatch(part) else "?" for part in parts)


def cause_of(error: ErrorDetails) -> str:
    if error["type"] in _CAUSES:
        return _CAUSES[error["type"]]
    if error["type"] == "too_short" and error.get("ctx", {}).get("min_length") == 1:
        return "must not be empty"
    return error["msg"].removeprefix("Value error, ").replace("Input should", "must", 1)


def suggestion(word: object, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(str(word)[:64].lower(), list(known), n=1)
    return f"; did you mean {close[0]}?" if close else ""


def explain_settings(error: ValidationError, base: str = "") -> str:
    """One line for each wrong key, with its whole path."""
    lines = []
    for found in error.errors():
        path = ".".join(filter(None, (base, path_of(found["loc"]))))
        cause = cause_of(found)
        if found["type"] == "unknown_key":
            path = ".".join(filter(None, (path, path_of([found.get("ctx", {})["key"]]))))
        lines.append(f"{path}: {cause}" if path else cause)
    return "\n".join(dict.fromkeys(lines))
