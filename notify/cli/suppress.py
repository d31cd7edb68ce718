"""`notify suppress`: the addresses that we never write to."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from notify.cli.common import (
    CHANNELS,
    config_option,
    json_option,
    load_setup,
    print_json,
    print_table,
    run_async,
    tenant_option,
    the_tenant,
)
from notify.cli.control import operate
from notify.cli.messages import duration
from schemas.errors import NotifyError

if TYPE_CHECKING:
    from notify.client.operations import Operations

REASONS = click.Choice(["manual", "opt_out", "hard_bounce", "complaint", "dead_endpoint"])
channel_option = click.option("--channel", type=CHANNELS, help="Its scope.  [default: all]")
reason_option = click.option("--reason", type=REASONS, default="manual", show_default=True)
address_argument = click.argument("address", required=False)
to_option = click.option("--to", help="The address, as an option.")


@click.group()
def suppress() -> None:
    """Manage the addresses that are never written to."""


def _address(address: str | None, to: str | None) -> str:
    if bool(address) == bool(to):
        raise click.UsageError("Give one address.")
    return address or to or ""


@suppress.command()
@config_option
@address_argument
@to_option
@tenant_option
@channel_option
@reason_option
@click.option("--expires-in", callback=duration, help="Such as 30d.  [default: never]")
@json_option
def add(
    config: Path,
    address: str | None,
    to: str | None,
    tenant: str | None,
    channel: Any,
    reason: Any,
    expires_in: float | None,
    as_json: bool,
) -> None:
    """Suppress an address. Every worker obeys within two seconds."""
    from datetime import UTC, datetime, timedelta

    from notify.client.operations import SuppressionRequest
    from schemas.vocabulary import Channel, SuppressionReason

    setup, scope = load_setup(config), channel and Channel(channel)
    expires_at = datetime.now(UTC) + timedelta(seconds=expires_in) if expires_in else None

    async def job(operations: "Operations") -> Any:
        recipient = operations.recipient(the_tenant(setup, tenant), scope, _address(address, to))
        return await operations.suppress(
            [SuppressionRequest(recipient, SuppressionReason(reason), scope, expires_at)]
        )

    [result] = operate(setup, job)
    if as_json:
        print_json(result)
    else:
        click.echo("Suppressed." if result.changed else "It was already suppressed.")


@suppress.command()
@config_option
@address_argument
@to_option
@tenant_option
@channel_option
@click.option("--reason", type=REASONS, help="[default: all but opt_out and complaint]")
@json_option
def remove(
    config: Path,
    address: str | None,
    to: str | None,
    tenant: str | None,
    channel: Any,
    reason: Any,
    as_json: bool,
) -> None:
    """Lift an address's suppressions."""
    import msgspec

    from notify.repair.remaining import still_suppressed
    from projections.database import Databases
    from schemas.vocabulary import Channel, SuppressionReason

    setup, scope = load_setup(config), channel and Channel(channel)

    async def job(operations: "Operations") -> Any:
        recipient = operations.recipient(the_tenant(setup, tenant), scope, _address(address, to))
        result = await operations.unsuppress(recipient, reason and SuppressionReason(reason), scope)
        return result, await still_suppressed(Databases(setup.config), recipient)

    result, remaining = operate(setup, job)
    if as_json:
        print_json(msgspec.to_builtins(result) | {"remaining": remaining})
        return
    click.echo("Lifted." if result.changed else "It had no such suppression.")
    if remaining is None:
        click.echo("Postgres is down or behind, so see `notify suppress list` for what remains.")
    for row in remaining or ():
        where = "every channel" if row["scope"] == "all" else row["scope"]
        click.echo(f"Still suppressed: {row['reason']}, on {where}.")
    if remaining != [] and not reason:
        click.echo("An opt_out or a complaint stays, unless --reason names it.")


@suppress.command("list")
@config_option
@tenant_option
@json_option
def list_all(config: Path, tenant: str | None, as_json: bool) -> None:
    """List the suppressions in force, from Postgres."""
    from projections.database import Databases
    from projections.queries import suppressions

    setup = load_setup(config)
    name = the_tenant(setup, tenant)
    rows = run_async(suppressions(Databases(setup.config).of(name), name, limit=None))
    if as_json:
        print_json(rows)
    else:
        columns = ["address", "reason", "scope", "source", "created_at", "expires_at"]
        print_table([c.upper() for c in columns], ([row[c] for c in columns] for row in rows))


@suppress.command("import")
@config_option
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@tenant_option
@channel_option
@reason_option
@json_option
def import_file(
    config: Path, file: Path, tenant: str | None, channel: Any, reason: Any, as_json: bool
) -> None:
    """Suppress every address in a CSV file, or in a file with one on each line.

    The columns `channel` (or `scope`), `reason`, `expires_at`, `tenant` and a preference's
    `category` are optional. A bad row is reported by its line, the others are imported, and the
    exit code is 1.
    """
    from notify.client.suppression_import import import_suppressions

    setup = load_setup(config)
    name = the_tenant(setup, tenant)
    defaults = {"channel": channel, "reason": reason}
    report = operate(
        setup, lambda operations: import_suppressions(operations, name, file, defaults)
    )
    if as_json:
        print_json(report)
    else:
        click.echo(f"Suppressed {report.added}; {report.already} already were.")
        if report.expired:
            click.echo(f"Left out {report.expired} that had expired.")
        if report.of_other_tenants:
            click.echo(f"Left out {report.of_other_tenants} of other tenants: import for each.")
        for problem in report.problems:
            click.echo(problem, err=True)
    if report.problems:
        raise NotifyError(
            f"{len(report.problems)} rows were not imported.", "Correct them and import it again."
        )
