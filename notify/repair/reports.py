"""What each tool found, as lines of text. They hold users' text, so escape them where shown."""

from collections.abc import Iterator, Mapping

from notify.repair.explain import Explained, Story
from notify.repair.redrive import REFUSALS, RedrivePlan, RedriveTotals
from notify.repair.rehearse import SKIPS, Rehearsal
from notify.repair.wording import when
from projections.rebuild import Rebuilt

_CAUSES_SHOWN = 10


def explanation(found: Explained) -> Iterator[str]:
    for story in found.stories:
        yield from _story(story, found.config)
        yield ""
    for refusal in found.rejections:
        yield f"Rejected: tenant {refusal.tenant or '-'}, key {refusal.idempotency_key}"
        yield f"  {when(refusal.at)}  {refusal.text}"
        yield ""
    if found.more:
        yield "There are older ones. Raise --limit to see them."
    yield from found.warnings


def _story(story: Story, current: str) -> Iterator[str]:
    yield f"{story.notification_id}: {story.channel} of {story.tenant}, key {story.idempotency_key}"
    yield story.summary
    yield from story.facts
    yield ""
    config = None
    for step in story.steps:
        if step.config != config:
            config = step.config
            note = "the one in your file" if config == current else f"your file has {current}"
            yield f"  Under configuration {config} ({note}):"
        yield f"  {when(step.at)}  {step.text}"
    if story.next:
        yield ""
        yield "Next:"
        yield from (f"  {line}" for line in story.next)


def redrive_plan(plan: RedrivePlan) -> Iterator[str]:
    yield f"{len(plan.runs):,} of {len(plan.runs) + plan.refused.total():,} can be redriven."
    for (tenant, status, provider, code), count in plan.causes.most_common(_CAUSES_SHOWN):
        through = f" through {provider}" if provider else ""
        yield f"  {count:>7,}  {tenant}: {status}{through} [{code or 'no error'}]"
    if len(plan.causes) > _CAUSES_SHOWN:
        yield f"           and {len(plan.causes) - _CAUSES_SHOWN} rarer causes"
    yield from _refusals(plan.refused)


def redriven(result: RedriveTotals) -> Iterator[str]:
    pace = f" The last starts at {when(result.last_start_at)}." if result.last_start_at else ""
    yield f"Redrove {result.redriven:,} (command {result.command_id}).{pace}"
    yield from _refusals(result.refused)


def _refusals(refused: Mapping[str, int]) -> Iterator[str]:
    for name, count in refused.items():
        yield f"  {count:>7,}  refused: {REFUSALS.get(name, name)}"


def rebuilt(result: Rebuilt) -> Iterator[str]:
    yield (
        f"{result.dbpool}: rebuilt from {result.records:,} records in {result.seconds:g} s. "
        f"Rows that differed: {result.differed:,}."
    )
    for table, rows in result.tables.items():
        counts = f"{rows.added:,} added, {rows.corrected:,} corrected, {rows.removed:,} removed"
        yield f"  {table}: {counts}"
    if result.was_behind:
        yield "  The projector was behind or stopped, which accounts for some or all of them."
    if result.kept_until:
        yield f"  Rows from before {when(result.kept_until)} that the log has lost were kept."


def rehearsal(report: Rehearsal) -> Iterator[str]:
    yield (
        f"{report.differing:,} of {report.rehearsed:,} requests since {when(report.since)} would "
        f"differ (configuration {report.current_config} -> {report.new_config}). Nothing was sent."
    )
    for name, count in report.skipped.items():
        yield f"Skipped {count:,}: {SKIPS[name]}."
    if report.sms_segments_before != report.sms_segments_after:
        yield f"SMS segments: {report.sms_segments_before:,} -> {report.sms_segments_after:,}."
    for group in report.groups:
        yield ""
        yield f"{group.count:>7,}  {group.tenant or '-'}  {group.kind}: {group.change}"
        for example in group.examples:
            yield f"         key {example.idempotency_key}"
            yield from (f"           {line}" for line in example.lines)
