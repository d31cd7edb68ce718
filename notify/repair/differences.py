"""How one request would fare differently under another configuration. No I/O."""

import difflib
import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from delivery import gates
from delivery.consent import Consent
from delivery.decision import Context
from delivery.evolve import evolve
from delivery.policy import Policy
from delivery.routing import route_for
from delivery.text import sms_segments
from notify.repair.past_requests import Trial
from schemas.commands import AcceptRequest, Reject
from schemas.content import Content
from schemas.events import Accepted, RequestSummary
from schemas.vocabulary import Channel

_PARTS = ("to", "subject", "body", "html", "data", "sender", "reply_to", "unsubscribe_url")
_SHOWN = ("subject", "body", "html", "data")  # The others are addresses, or hold one.
_DIFF_LINES = 6
_DIFF_WIDTH = 140


class Difference(NamedTuple):
    kind: str
    change: str  # The same for all requests that differ in this way.
    detail: str = ""
    texts: tuple[str, str] | None = None  # Compared only for the few that become examples.


class RehearsedStep(NamedTuple):
    """One way of reaching the recipient, as a configuration would handle it."""

    summary: RequestSummary
    content: Content
    route: tuple[str, ...]
    gate: str
    policy: Policy


def differences(trial: Trial, current: Policy, new: Policy, consent: Consent) -> list[Difference]:
    before, after = trial.before, trial.after
    if isinstance(before, Reject) or isinstance(after, Reject):
        if _admission(before) == _admission(after):
            return []
        rejection = after if isinstance(after, Reject) else before
        assert isinstance(rejection, Reject)
        change = f"{_admission(before)} -> {_admission(after)}"
        return [Difference("rejection", change, rejection.message)]
    pairs = zip(_steps(before, current, consent), _steps(after, new, consent), strict=True)
    found = [difference for pair in pairs for difference in _compare(*pair)]
    if trial.accepted_as_sensitive:
        found = [difference._replace(texts=None) for difference in found]
    return list({difference[:2]: difference for difference in found}.values())


def short_diff(before: str, after: str) -> list[str]:
    # A change far along a line, as in minified HTML, must still be in view.
    unlike = (at for at, (a, b) in enumerate(zip(before, after, strict=False)) if a != b)
    same = next(unlike, min(len(before), len(after)))
    start = max(before.rfind("\n", 0, same) + 1, same - _DIFF_WIDTH // 2)
    lines = difflib.unified_diff(before[start:].split("\n"), after[start:].split("\n"), n=0)
    changed = [line[:_DIFF_WIDTH] for line in list(lines)[2:] if not line.startswith("@@")]
    return changed[:_DIFF_LINES] + ["..."] * (len(changed) > _DIFF_LINES)


def _admission(verdict: AcceptRequest | Reject) -> str:
    return f"rejected ({verdict.code})" if isinstance(verdict, Reject) else "accepted"


def _steps(accept: AcceptRequest, policy: Policy, consent: Consent) -> Iterator[RehearsedStep]:
    first = accept.request
    due = max(first.requested_at, first.send_at or first.requested_at)
    context = Context(due, policy, consent, lambda: 0.5)
    opening = Accepted(notification_id=accept.notification_id, tenant=accept.tenant, request=first)
    contents = (accept.content, *accept.content.fallback)
    for summary, content in zip((first, *accept.fallback), contents, strict=True):
        state = replace(evolve(None, opening), request=summary)
        match gates.check(state, context):
            case gates.Stop(status, error):
                gate = f"{status} ({error.code})"
            case gates.Hold(reason):
                gate = f"held ({reason})"
            case _:
                gate = "sent"
        yield RehearsedStep(summary, content, route_for(state, content.to, policy), gate, policy)


def _compare(old: RehearsedStep, new: RehearsedStep) -> Iterator[Difference]:
    channel, tenant = old.summary.channel, old.content.tenant
    if old.gate != new.gate:
        yield Difference("gate", f"{channel}: {old.gate} -> {new.gate}")
    if old.route != new.route:
        yield Difference("route", f"{channel}: {', '.join(old.route)} -> {', '.join(new.route)}")
    for name in (name for name in new.route if name in old.route):
        was, now = (step.policy.tenant(tenant).providers[name] for step in (old, new))
        if was != now:  # Only the names: the values may be secrets.
            keys = sorted(key for key in was | now if was.get(key) != now.get(key))
            yield Difference("provider", f"{name} has another {', '.join(keys)}")
    if old.summary.priority != new.summary.priority:
        yield Difference("priority", f"{old.summary.priority} -> {new.summary.priority}")
    if old.summary.expires_at != new.summary.expires_at:
        yield Difference("expiry", f"{_lifetime(old)} -> {_lifetime(new)}")
    if old.content != new.content:
        yield from _compare_content(old, new)


def _compare_content(old: RehearsedStep, new: RehearsedStep) -> Iterator[Difference]:
    summary, tenant = old.summary, old.content.tenant
    sensitive = any(s.policy.category(tenant, summary.category).sensitive for s in (old, new))
    source = f" of template {summary.template}" if summary.template else ""
    for part in _PARTS:
        if getattr(old.content, part) != getattr(new.content, part):
            texts = None
            if part in _SHOWN and not sensitive:
                texts = _text(old.content, part), _text(new.content, part)
            yield Difference("content", f"{summary.channel} {part}{source}", texts=texts)
    if summary.channel is Channel.SMS:
        was, now = (sms_segments(step.content.body or "") for step in (old, new))
        if was != now:
            change = f"{was.segments} ({was.encoding}) -> {now.segments} ({now.encoding})"
            yield Difference("segments", change)


def _text(content: Content, part: str) -> str:
    value = getattr(content, part) or ""
    text = value if isinstance(value, str) else json.dumps(value, indent=1, ensure_ascii=False)
    if content.unsubscribe_url:
        text = text.replace(content.unsubscribe_url, "[unsubscribe link]")
    if content.to.lower() in text.lower():
        return re.sub(re.escape(content.to), "[recipient]", text, flags=re.IGNORECASE)
    return text


def _lifetime(step: RehearsedStep) -> str:
    summary = step.summary
    if summary.expires_at is None:
        return "never"
    start = max(summary.requested_at, summary.send_at or summary.requested_at)
    return f"after {(summary.expires_at - start).total_seconds():.0f} s"
