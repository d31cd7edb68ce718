"""`notify list`: one message to each row of a file."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from notify.cli.common import (
    CHANNELS,
    config_option,
    json_option,
    load_setup,
    operator,
    plain,
    print_json,
    run_async,
    tenant_option,
    the_tenant,
    with_client,
)
from notify.cli.control import operate
from notify.cli.messages import json_value

if TYPE_CHECKING:
    from collections.abc import Iterator

    from configuration.setup import Setup
    from schemas.commands import Member


@click.command("list")
@config_option
@click.argument(
    "file", required=False, type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
@tenant_option
@click.option("--key", required=True, help="The list's idempotency key.")
@click.option("--channel", type=CHANNELS)
@click.option("--template", help="Each row's columns are its variables.")
@click.option("--subject")
@click.option("--body", help="Sent as it is: it is never a template.")
@click.option("--html")
@click.option("--from", "from")
@click.option("--data", callback=json_value, help="A JSON object of variables that all rows share.")
@click.option("--category")
@click.option("--send-at")
@click.option("--expires-at")
@click.option("--dry-run", is_flag=True, help="Check and render every row, and send nothing.")
@click.option("--no-wait", is_flag=True, help="Return once the list is sealed.")
@click.option(
    "--results", type=click.File("w", "utf-8-sig"), help="Write each row's result as CSV."
)
@click.option("--cancel", is_flag=True, help="Cancel what is unsent of the list with this key.")
@json_option
def send_list(
    config: Path,
    file: Path | None,
    tenant: str | None,
    key: str,
    dry_run: bool,
    no_wait: bool,
    results: Any,
    cancel: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Send one message to each row's `to`.

    Running it again with the same key sends nothing twice, and shows the list's progress.
    """
    setup = load_setup(config)
    name = the_tenant(setup, tenant)
    if cancel:
        _cancel(setup, name, key, as_json)
        return
    if file is None or not given["channel"]:
        raise click.UsageError("Give a FILE and its --channel.")
    message = {"tenant": name} | {
        field: value for field, value in given.items() if value is not None
    }
    if dry_run:
        _dry_run(setup, key, message, file, as_json)
        return

    from notify.client.list_report import export_results, watch_list
    from notify.client.lists import submit_list

    sealed = with_client(
        setup, lambda client: submit_list(client, operator(), key, message, _members(file, message))
    )
    result_text = "sealed" if sealed.changed else "was already submitted"
    click.echo(f"List {sealed.list_id} {result_text}: {sealed.members} members.", err=True)
    progress, problems = run_async(watch_list(setup, name, sealed, wait=not no_wait))
    if results:
        run_async(export_results(setup, name, sealed.list_id, _members(file, message), results))
    if as_json:
        print_json(progress.model_dump() | {"problems": problems})
        return
    click.echo(
        f"dispatched {progress.dispatched}, failed {progress.failed}, pending {progress.pending}"
    )
    for problem in problems:
        click.echo(plain(problem))
    if progress.failed > len(problems) and not results:
        click.echo("For every row's result, run it again with --results FILE.")


def _members(file: Path, message: dict[str, Any]) -> "Iterator[Member]":
    from notify.client.lists import member_of_row
    from notify.client.spreadsheet import read_rows

    rows = read_rows(file.open("rb"), message["channel"])
    return (member_of_row(row, "template" in message) for row in rows)


def _dry_run(setup: "Setup", key: str, message: dict[str, Any], file: Path, as_json: bool) -> None:
    from notify.client.lists import dry_run

    report = dry_run(key, message, _members(file, message), setup.policy)
    if as_json:
        print_json(report.model_dump())
        return
    segments = f", in {report.sms_segments} SMS segments" if report.sms_segments else ""
    click.echo(f"{report.sendable} of {report.total} could be sent{segments}. Nothing was sent.")
    for problem in report.problems:
        click.echo(plain(problem))


def _cancel(setup: "Setup", tenant: str, key: str, as_json: bool) -> None:
    from delivery.lists import key_prefix
    from notify.client.operations import CancelFilter

    members = CancelFilter(tenant, key_prefix=key_prefix(tenant, key))
    result = operate(setup, lambda operations: operations.cancel_matching(members))
    if as_json:
        print_json(result)
    else:
        click.echo(f"Cancelled {result['cancelled']}, and any members not yet reached.")
