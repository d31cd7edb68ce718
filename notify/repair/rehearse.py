"""Running past requests through another configuration. Nothing is sent or published."""

from bisect import insort
from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime

import msgspec

from configuration.setup import Setup
from delivery.text import sms_segments
from notify.repair.differences import Difference, differences, short_diff
from notify.repair.past_requests import PastRequests, Trial
from projections.database import Databases
from schemas.commands import AcceptRequest, Reject
from schemas.errors import NotifyError
from schemas.vocabulary import Channel
from streams.topics import RAW_RETENTION

SKIPS = {
    "content_gone": "their content has been erased or deleted",
    "repeated_key": "they repeat an earlier request's key",
    "not_on_record": "no worker has read them yet, or their history is pruned",
}
_EXAMPLES = 3


class Example(msgspec.Struct):
    notification_id: str | None
    idempotency_key: str | None
    lines: list[str]


class Group(msgspec.Struct):
    """The requests of one tenant that would differ in one way."""

    tenant: str | None
    kind: str
    change: str
    count: int
    examples: list[Example]


class Rehearsal(msgspec.Struct):
    current_config: str
    new_config: str
    since: datetime
    rehearsed: int = 0
    differing: int = 0
    skipped: dict[str, int] = {}
    sms_segments_before: int = 0  # Of the requests that are accepted, whatever the gates say.
    sms_segments_after: int = 0
    groups: list[Group] = []  # Largest first.


async def rehearse(
    current: Setup,
    new: Setup,
    databases: Databases,
    since: datetime,
    *,
    tenant: str | None = None,
    progress: Callable[[int], None] = lambda read: None,
) -> Rehearsal:
    if current.config.hash_key != new.config.hash_key:
        raise NotifyError(
            "hash_key: differs in the new configuration, and a deployment cannot change it.",
            "Give both configurations the same hash_key.",
        )
    since = max(since, datetime.now(UTC) - RAW_RETENTION)  # Kafka has no more than this.
    past = PastRequests(current, new, databases)
    report = Rehearsal(current.policy.version, new.policy.version, since)
    groups: dict[tuple[str | None, str, str], Group] = {}
    skipped: Counter[str] = Counter()
    async for trials in past.since(since, tenant):
        consent = await past.suppressions(trials)
        for trial in trials:
            if trial.skip:
                skipped[trial.skip] += 1
                continue
            found = differences(trial, current.policy, new.policy, consent)
            report.rehearsed += 1
            report.differing += bool(found)
            report.sms_segments_before += _segments(trial.before)
            report.sms_segments_after += _segments(trial.after)
            for difference in found:
                name = (trial.before.tenant, difference.kind, difference.change)
                group = groups.setdefault(name, Group(*name, 0, []))
                group.count += 1
                _keep_example(group.examples, trial, difference)
        progress(report.rehearsed + skipped.total())
    report.skipped = dict(skipped)
    report.groups = sorted(
        groups.values(), key=lambda g: (-g.count, g.kind, g.change, g.tenant or "")
    )
    return report


def _segments(verdict: AcceptRequest | Reject) -> int:
    if isinstance(verdict, AcceptRequest) and verdict.request.channel is Channel.SMS:
        return sms_segments(verdict.content.body or "").segments
    return 0


def _keep_example(examples: list[Example], trial: Trial, difference: Difference) -> None:
    """The first by id, so that the report is the same in whatever order partitions are read."""
    last = (examples[-1].notification_id or "") if len(examples) == _EXAMPLES else None
    if last is None or (trial.notification_id or "") < last:
        insort(examples, _example(trial, difference), key=lambda kept: kept.notification_id or "")
        del examples[_EXAMPLES:]


def _example(trial: Trial, difference: Difference) -> Example:
    named = trial.before.request if isinstance(trial.before, AcceptRequest) else trial.before
    lines = [difference.detail] if difference.detail else []
    lines += short_diff(*difference.texts) if difference.texts else []
    return Example(trial.notification_id, named.idempotency_key, lines)
