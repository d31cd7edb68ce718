"""Reading the repair commands' options, and showing their progress."""

import sys
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

from notify.cli.common import the_id

if TYPE_CHECKING:
    from configuration.setup import Setup


def moment(context: object, parameter: object, text: str | None) -> datetime | None:
    from schemas.units import parse_duration

    if text is None:
        return None
    try:
        if text[-1:] in tuple("smhd"):
            return datetime.now(UTC) - parse_duration(text)
        parsed = datetime.fromisoformat(text)
    except ValueError:
        raise click.BadParameter("write a time such as 2027-01-02T09:00Z, or an age: 15m") from None
    return parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)


def per_second(rate: str) -> float:
    from schemas.units import Rate

    try:
        return Rate.model_validate(rate).per_second
    except ValueError:
        raise click.UsageError("--rate is a count per unit of time: 100/s, or 30/m.") from None


def ids_of(
    setup: "Setup", ids: Sequence[str], keys: Sequence[str], tenant: str | None
) -> list[str]:
    named = [the_id(setup, name, tenant, None) for name in ids]
    return named + [the_id(setup, None, tenant, key) for key in keys]


def progress_lines() -> Callable[[str, int, int], None]:
    """Whole lines on standard error, so that a log of the run reads as well as a terminal."""
    every = 2 if sys.stderr.isatty() else 10
    shown_at = time.monotonic() - every + 1

    def show(stage: str, done: int, total: int) -> None:
        nonlocal shown_at
        if time.monotonic() - shown_at >= every:
            shown_at = time.monotonic()
            share = f" of {total:,} ({done / total:.0%})" if total else ""
            click.echo(f"{stage}: {done:,}{share}", err=True)

    return show
