"""Following a list from the command line, and exporting its results."""

import asyncio
import csv
import time
from collections.abc import AsyncIterator, Iterator
from typing import TextIO

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from configuration.setup import Setup
from notify.client.spreadsheet import as_text
from projections.database import Database, Databases
from projections.lists import ListProgress, MemberResult, list_progress, member_results
from schemas.commands import Member
from schemas.log import ListSealed

_PROBLEMS_SHOWN = 20
_PAGE = 10_000


async def watch_list(
    setup: Setup, tenant: str, sealed: ListSealed, *, wait: bool
) -> tuple[ListProgress, list[str]]:
    """Its progress once no member is pending, and the first few failures."""
    database, total = Databases(setup.config).of(tenant), sealed.members
    progress = ListProgress(id=sealed.list_id, key=sealed.key, total=total, pending=total)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(
        *columns, console=Console(stderr=True), transient=True, refresh_per_second=2
    ) as bar:
        task = bar.add_task("Sending (Ctrl-C leaves it running)", total=total)
        while True:
            asked_at = time.monotonic()
            progress = await list_progress(database, tenant, sealed.list_id) or progress
            bar.update(task, completed=total - progress.pending)
            if not wait or not progress.pending:
                break
            # Counting a long list takes a while, and must not slow the sending of it.
            await asyncio.sleep(max(0.3, 20 * (time.monotonic() - asked_at)))
    failures = []
    if progress.failed:
        failures = await member_results(
            database, sealed.list_id, limit=_PROBLEMS_SHOWN, failed=True
        )
    return progress, [f"line {f.line}: {f.status}: {f.error_message}" for f in failures]


async def export_results(
    setup: Setup, tenant: str, list_id: str, members: Iterator[Member], out: TextIO
) -> None:
    """A rejected row's address was never stored, so it is taken from the file."""
    writer = csv.writer(out)
    writer.writerow(MemberResult.model_fields)
    member = next(members, None)
    async for result in _all_results(Databases(setup.config).of(tenant), list_id):
        while member and member.line < result.line:
            member = next(members, None)
        if result.to is None and member and member.line == result.line:
            result.to = member.fields.get("to")
        writer.writerow(map(as_text, result.model_dump().values()))


async def _all_results(database: Database, list_id: str) -> AsyncIterator[MemberResult]:
    after = 0
    while page := await member_results(database, list_id, after=after, limit=_PAGE):
        for result in page:
            yield result
        after = page[-1].line
