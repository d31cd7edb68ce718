"""`notify verify` and `notify replay`: reading the log back."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from notify.cli.common import (
    DEFAULT_CONFIG,
    config_option,
    json_option,
    plain,
    print_json,
    run_async,
)
from notify.cli.repair_options import moment
from schemas.errors import NotifyError

if TYPE_CHECKING:
    from delivery.state import Notification
    from notify.replay.transitions import LogRecord, Replay, Selection, Transition


@click.command("verify")
@config_option
@json_option
def verify_command(config: Path, as_json: bool) -> None:
    """Check the inputs, answers, tables and Postgres against the log.

    It only reads, and the service may be running. It exits 1 on any discrepancy.
    """
    from configuration.file import load_config
    from notify.verify.run import verify

    with _progress() as progress:
        report = run_async(verify(load_config(config), progress))
    if as_json:
        print_json(report.as_json())
    else:
        for line in report.lines():
            click.echo(plain(line))
    if not report.ok:
        raise SystemExit(1)


@contextmanager
def _progress() -> Iterator[Callable[[str, int], None]]:
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

    columns = SpinnerColumn(), "{task.description}: {task.completed:,} records", TimeElapsedColumn()
    hidden = not sys.stderr.isatty()
    with Progress(*columns, console=Console(stderr=True), transient=True, disable=hidden) as shown:
        task = shown.add_task("Connecting", total=None)
        yield lambda stage, count: shown.update(task, description=stage, advance=count)


@click.command()
@config_option
@click.argument("notification_id", required=False)
@click.option("--key", help="Only the notification with this idempotency key.")
@click.option("--tenant", help="Only this tenant's.")
@click.option("--since", callback=moment, help="A time (UTC unless it says), or an age: 15m.")
@click.option("--until", callback=moment)
@click.option("--partition", type=click.IntRange(0))
@click.option("--from-offset", type=click.IntRange(0))
@click.option("--to-offset", type=click.IntRange(0), help="The last offset to show.")
@click.option("--as-of", callback=moment, help="Show each state at this time, not transitions.")
@click.option("--stdin", is_flag=True, help="Read kafka-console-consumer's output, not Kafka.")
@json_option
def replay(config: Path, as_of: datetime | None, stdin: bool, as_json: bool, **given: Any) -> None:
    """Show each transition in the log. It cannot send or publish.

    With --stdin, or when there is no configuration, it reads standard input and needs no server.
    """
    import msgspec

    from configuration.file import load_config
    from notify.replay.sources import from_console
    from notify.replay.transitions import SCHEMA, Replay
    from notify.verify.scratch import scratch

    unconfigured = config == DEFAULT_CONFIG and not config.exists()
    stdin = stdin or given["notification_id"] == "-" or unconfigured
    if unconfigured and sys.stdin.isatty():
        raise NotifyError(
            f"There is no {config}, and nothing is piped in.",
            "Name a configuration with -f, or pipe in the output of kafka-console-consumer.",
        )
    if (name := given["tenant"]) and config.exists():
        # Piped input needs no configuration, so one that cannot be read here is no error yet.
        with suppress(NotifyError):
            given["tenant"] = load_config(config).tenant_ids.get(name, name)
    selection, encode_lines = _selection(given, as_of), msgspec.json.Encoder().encode_lines
    with scratch(SCHEMA) as database:
        replayed = Replay(selection, database)

        def show(entries: list["LogRecord"]) -> None:
            steps = [step for step in map(replayed.apply, entries) if step and not as_of]
            if as_json:
                click.echo(encode_lines([step.as_json() for step in steps]), nl=False)
            else:
                click.echo("".join([f"{plain(_transition(step))}\n" for step in steps]), nl=False)

        if stdin:
            for entry in from_console(sys.stdin.buffer, selection):
                show([entry])
        else:
            run_async(_read_kafka(config, selection, show))
        for state in replayed.states() if as_of else ():
            print_json(state) if as_json else click.echo(plain(_state(state)))
    _report_gaps(replayed, selection, stdin)


def _selection(given: dict[str, Any], as_of: datetime | None) -> "Selection":
    import re

    from notify.replay.transitions import Selection

    wanted = (given["notification_id"] or "-").strip().lower()
    if wanted != "-" and (given["key"] or not re.fullmatch(r"[0-9a-f]{32}", wanted)):
        raise click.UsageError("Give an id, which is 32 hex digits, or else a --key.")
    if as_of and (given["since"] or given["until"] or given["from_offset"]):
        raise click.UsageError("--as-of shows one moment: give it no range.")
    chosen: dict[str, Any] = {
        "notification_id": None if wanted == "-" else wanted,
        "until": as_of or given["until"],
    }
    return Selection(**given | chosen)


async def _read_kafka(
    path: Path, selection: "Selection", show: Callable[[list["LogRecord"]], None]
) -> None:
    from configuration.file import load_config
    from notify.replay.sources import from_kafka
    from streams.admin import check_topics

    config = load_config(path)
    await check_topics(config)
    async for entries in from_kafka(config, selection):
        show(entries)


def _transition(step: "Transition") -> str:
    import msgspec

    from notify.cli.describe import details

    event, entry = msgspec.to_builtins(step.event), step.entry
    place = "/".join(str(n) for n in (entry.partition, entry.offset) if n is not None)
    change = f"{step.before or 'new'} -> {step.after}" if step.before != step.after else step.after
    words = (
        step.event.at.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        place,
        event.get("tenant") or "-",
        event.get("notification_id") or "-",
        f"{event['type']:<18}",
        f"[not applied: {step.problem}]" if step.problem else change and f"[{change}]",
        details(event),
    )
    return " ".join(filter(None, words))


def _state(state: "Notification") -> str:
    from delivery.schedule import next_steps

    words = [state.tenant, state.id, state.status, f"key={state.request.idempotency_key}"]
    words += [f"run={state.run}", f"attempts={state.attempts}"]
    if state.waiting_for:
        words.append(f"waiting_for={state.waiting_for}")
    if state.error:
        words.append(f"error={state.error.code}")
    if not state.finished_at and (due := min((at for _, at in next_steps(state)), default=None)):
        words.append(f"next_step_at={due:%Y-%m-%dT%H:%M:%SZ}")
    return " ".join(words)


def _report_gaps(replayed: "Replay", selection: "Selection", stdin: bool) -> None:
    if stdin and not replayed.read:
        raise NotifyError(
            "Standard input held no event of the log.",
            "Pipe in kafka-console-consumer's output for notify.log, or read Kafka with -f FILE.",
        )
    if replayed.skipped:
        click.echo(f"Records passed over, as not events: {replayed.skipped:,}", err=True)
    if replayed.unapplied:
        click.echo(f"Events that follow no history read here: {replayed.unapplied:,}", err=True)
    from_the_start = selection.since is None and selection.from_offset is None
    if (selection.notification_id or selection.key) and from_the_start and not replayed.followed:
        raise NotifyError(
            "The log has no such notification, in this range.",
            "It may be rejected, or not yet read: see `notify tail --rejected --from-beginning`.",
        )
