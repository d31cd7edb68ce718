"""Holding and cancelling messages."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from notify.cli.common import (
    CHANNELS,
    PRIORITIES,
    config_option,
    json_option,
    load_setup,
    operator,
    print_json,
    print_table,
    run_async,
    tenant_id,
    the_id,
    the_tenant,
    with_client,
    yes_option,
)
from schemas.errors import NotifyError

if TYPE_CHECKING:
    from configuration.setup import Setup
    from notify.client.operations import Operations
    from schemas.consent import Switch

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


def operate(setup: "Setup", job: Callable[["Operations"], Awaitable[T]]) -> T:
    from notify.client.operations import Operations

    return with_client(setup, lambda client: job(Operations(client, operator())))


def _switch_options(command: F) -> F:
    command = click.option("--provider")(command)
    command = click.option("--channel", type=CHANNELS)(command)
    return config_option(json_option(click.option("--tenant")(command)))


def _switch(names: dict[str, str | None]) -> tuple["Switch", str]:
    import msgspec

    from schemas.consent import Switch

    words = ", ".join(f"{kind} {name}" for kind, name in names.items() if name)
    return msgspec.convert(names, Switch), words or "the whole platform"


@click.command()
@_switch_options
@click.option("--reason", help="Kept in the log and the audit table.")
@click.option("--list", "list_only", is_flag=True, help="Show what is paused, and pause nothing.")
def pause(config: Path, as_json: bool, reason: str | None, list_only: bool, **names: Any) -> None:
    """Hold sending, and drop nothing. With nothing named, it holds the platform."""
    setup = load_setup(config)
    if list_only:
        _list_pauses(setup, as_json)
        return
    switch, words = _switch(names)
    result = operate(setup, lambda operations: operations.pause(switch, reason))
    if as_json:
        print_json(result)
    else:
        click.echo(f"{'Paused' if result.changed else 'Already paused'}: {words}.")


@click.command()
@_switch_options
def resume(config: Path, as_json: bool, **names: Any) -> None:
    """Lift the pause that was given with the same options."""
    switch, words = _switch(names)
    result = operate(load_setup(config), lambda operations: operations.resume(switch))
    if as_json:
        print_json(result)
    elif result.changed:
        click.echo(f"Resumed: {words}.")
    else:
        click.echo(f"There was no pause of exactly {words}. See `notify pause --list`.")


def _list_pauses(setup: "Setup", as_json: bool) -> None:
    from projections.database import Databases
    from projections.queries import pauses

    rows = run_async(pauses(Databases(setup.config).of(None)))
    if as_json:
        print_json(rows)
    else:
        headers = ["TENANT", "CHANNEL", "PROVIDER", "REASON", "SINCE"]
        print_table(headers, [[value or "-" for value in row.values()] for row in rows])


@click.command()
@config_option
@click.argument("notification_id", required=False)
@click.option("--tenant")
@click.option("--key", help="Cancel the one with this idempotency key.")
@click.option("--channel", type=CHANNELS)
@click.option("--category")
@click.option("--priority", type=PRIORITIES)
@click.option("--to")
@click.option("--key-prefix")
@yes_option
@json_option
def cancel(
    config: Path,
    notification_id: str | None,
    tenant: str | None,
    key: str | None,
    yes: bool,
    as_json: bool,
    **filters: Any,
) -> None:
    """Cancel one notification, or all of a tenant's unsent ones that match.

    For one notification, it exits 1 if it is too late.
    """
    setup = load_setup(config)
    tenant = tenant_id(setup, tenant)
    given = {name: value for name, value in filters.items() if value is not None}
    if notification_id or key:
        if given:
            raise click.UsageError("Name one notification or give filters, not both.")
        _cancel_one(setup, the_id(setup, notification_id, tenant, key), tenant, as_json)
    elif tenant or given:
        _cancel_matching(setup, the_tenant(setup, tenant), given, yes, as_json)
    else:
        raise click.UsageError("Give a notification's id or --key, or filters such as --tenant.")


def _cancel_one(setup: "Setup", target: str, tenant: str | None, as_json: bool) -> None:
    result = operate(setup, lambda operations: operations.cancel(target, tenant))
    if as_json:
        print_json(result)
    if not result.cancelled:
        raise NotifyError(f"Too late: it is {result.status}.", f"See `notify show {target}`.")
    if not as_json:
        click.echo(
            "Cancelled." if result.status else "Cancelled: it will not be sent if it arrives."
        )


def _cancel_matching(
    setup: "Setup", tenant: str, given: dict[str, Any], yes: bool, as_json: bool
) -> None:
    import msgspec

    from notify.client.operations import CancelFilter

    wanted = msgspec.convert({"tenant": tenant, **given}, CancelFilter)
    if not yes:
        matching = " that matches" if given else ""
        click.confirm(f"Cancel every unsent message of {tenant}{matching}?", abort=True, err=True)
    result = operate(setup, lambda operations: operations.cancel_matching(wanted))
    if as_json:
        print_json(result)
    else:
        click.echo(f"Cancelled {result['cancelled']}; too late for {result['too_late']}.")
        click.echo("Matching requests that are in Kafka but still unread are cancelled as well.")
