"""Setting the service up, and running it."""

import os
import re
import stat
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import click

from notify.cli.common import (
    config_option,
    json_option,
    load_setup,
    operator,
    print_json,
    run_async,
    with_client,
)

F = TypeVar("F", bound=Callable[..., Any])
_FILE = click.Path(exists=True, dir_okay=False)
_NEEDS = {
    "zerotrust": "rootcacert",
    "rootcacert": "svccert",
    "svccert": "svckey",
    "svckey": "svccert",
    "config_apikey": "config_url",
    "servicediscovery_apikey": "servicediscovery_url",
}


@click.command()
@json_option
def version(as_json: bool) -> None:
    """Print the version."""
    from importlib.metadata import version as installed

    if as_json:
        print_json({"version": installed("notify-stream")})
    else:
        click.echo(f"notify {installed('notify-stream')}")


@click.command()
def generate() -> None:
    """Print a commented configuration, with a new hash key.

    A file that it is redirected to is closed to users outside its group.
    """
    import secrets
    from importlib.resources import files

    with suppress(OSError):
        if stat.S_ISREG(mode := os.fstat(output := sys.stdout.fileno()).st_mode):
            os.fchmod(output, stat.S_IMODE(mode) & ~stat.S_IRWXO)
    example = (files("notify.cli") / "example.yaml").read_text()
    click.echo(example.replace("HASH_KEY", secrets.token_urlsafe(32)), nl=False)


@click.command()
@config_option
@click.option("--plan", is_flag=True, help="Show what would change, and change nothing.")
@click.option("--forget-dbpool", help="A former database that `erase` need no longer reach.")
@json_option
def migrate(config: Path, plan: bool, forget_dbpool: str | None, as_json: bool) -> None:
    """Create or upgrade the topics and the Postgres schema."""
    from configuration import history_topic
    from notify.client.migration import audit_migration, migrate_checked

    if plan and forget_dbpool:
        raise click.UsageError("--forget-dbpool makes a change, so it cannot go with --plan.")
    setup = load_setup(config)
    found = run_async(migrate_checked(setup, apply=not plan))
    if forget_dbpool:
        run_async(history_topic.forget_dbpool(setup.config, forget_dbpool))
    if not plan and not found.empty:
        with_client(setup, lambda client: audit_migration(client, found, operator()))
    if as_json:
        print_json(found)
        return
    for change in found.topics:
        settings = "" if change.create else ": " + ", ".join(map("=".join, change.settings.items()))
        click.echo(f"{'create' if change.create else 'alter'} topic {change.topic}{settings}")
    for database in found.databases:
        for step in database.migrations:
            click.echo(f"migrate database {database.dbpool}: {step.name}")
            if plan:
                click.echo(step.sql)
    click.echo("Nothing was changed." if plan and not found.empty else "Everything is up to date.")


def _roles(context: click.Context, parameter: click.Parameter, value: str) -> tuple[str, ...]:
    choice = click.Choice(["api", "worker", "projector"])
    return tuple(choice.convert(role.strip(), parameter, context) for role in value.split(","))


def _label(context: click.Context, parameter: click.Parameter, value: str | None) -> str | None:
    if value is not None and not re.fullmatch(r"[\w.:-]{1,64}", value, re.ASCII):
        raise click.BadParameter("takes up to 64 letters, digits, and any of _ . : -")
    return value


def _flag(name: str, **settings: Any) -> Callable[[F], F]:
    """It is spelt with underscores or hyphens, or set in the environment."""
    spellings = dict.fromkeys([f"--{name}", f"--{name.replace('_', '-')}"])
    return click.option(*spellings, name, envvar=f"NOTIFY_{name.upper()}", **settings)


@click.command(epilog="Each option from --jwt_public_key on may be set as NOTIFY_<NAME> instead.")
@config_option
@click.option("--roles", default="api,worker,projector", show_default=True, callback=_roles)
@click.option("--workers", type=click.IntRange(1), default=1, show_default=True)
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("-p", "--port", type=click.IntRange(0, 65535), default=8080, show_default=True)
@_flag("jwt_public_key", type=_FILE, help="Accept JWTs that this PEM key verifies.")
@_flag("svccert", type=_FILE, help="Serve TLS with this certificate chain.")
@_flag("svckey", type=_FILE, help="The certificate's key.")
@_flag("rootcacert", type=_FILE, help="The authority of clients' certificates.")
@_flag("zerotrust", is_flag=True, help="Require a client certificate.")
@_flag("sid", callback=_label, help="This server's name in logs, metrics and events.")
@_flag("datacenter", callback=_label, help="Its datacenter's.")
@_flag("cluster", callback=_label, help="Its cluster's.")
@_flag("config_url", help="Load the configuration from here, instead of -f.")
@_flag("config_apikey", help="The bearer token for --config_url.")
@_flag("servicediscovery_url", help="Register with this Consul agent.")
@_flag("servicediscovery_apikey", help="Consul's ACL token.")
@_flag("advertise", help="The address to register.  [default: --host, or the host name]")
def run(config: Path, **options: Any) -> None:
    """Run the service."""
    for name, needed in _NEEDS.items():
        if options[name] and not options[needed]:
            raise click.UsageError(f"--{name} needs --{needed}.")

    import uvloop

    from configuration.launch import Launch
    from notify.monitoring.logs import configure_logging
    from notify.runtime.service import run_service

    launch = Launch(str(config), **options)
    configure_logging(launch.labels)
    uvloop.run(run_service(launch))
