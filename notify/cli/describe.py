"""One event in a few words. It takes an event's JSON, from the log or from a timeline."""

import json
from collections.abc import Mapping
from typing import Any

_ENVELOPE = {"type", "version", "notification_id", "generation", "seq", "tenant", "at", "config"}
_UNHELPFUL = {"reference", "deadline", "keep_content_until", "keep_key_until", "final", "route"}


def details(event: Mapping[str, Any]) -> str:
    if request := event.get("request"):
        return f"{request['channel']} key={request['idempotency_key']}"
    return " ".join(
        f"{name}={json.dumps(value) if name == 'metadata' else _value(value)}"
        for name, value in event.items()
        if name not in _ENVELOPE and name not in _UNHELPFUL and value is not None
    )


def _value(value: object) -> str:
    if isinstance(value, dict) and "code" in value:
        return f"{value['code']} ({value['message']})"
    if isinstance(value, dict):
        return "/".join(map(str, value.values())) or "all"
    return str(value)


def one_line(value: Mapping[str, Any]) -> str:
    """A log event, an answer or a rejection."""
    rest = {name: item for name, item in value.items() if name not in ("event_id", "occurred_at")}
    when = value.get("at") or value.get("occurred_at")
    kind = value.get("type") or rest.pop("status", "rejected")
    subject = value.get("notification_id") or "-"
    return f"{when} {value.get('tenant') or '-'} {subject} {kind} {details(rest)}"
