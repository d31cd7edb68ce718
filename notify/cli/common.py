"""Options and output that commands share."""

import getpass
import os
import re
import sys
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from schemas.errors import NotifyError

if TYPE_CHECKING:
    from configuration.setup import Setup
    from notify.client.client import Client

T = TypeVar("T")
DEFAULT_CONFIG, DEFAULT_DIRECTORY = Path(".notify.yaml"), Path(".notify")
# Spelt out, since importing the enums would add a quarter to the time of `--help`.
CHANNELS = click.Choice(["email", "sms", "whatsapp", "push", "chat", "webhook"])
PRIORITIES = click.Choice(["critical", "normal", "bulk"])
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def _config_path(context: click.Context, parameter: object, value: Path | None) -> Path:
    """-f may stand before the command or after it."""
    return value or context.find_root().params.get("config") or DEFAULT_CONFIG


config_option = click.option(
    "-f",
    "--config",
    type=click.Path(path_type=Path),
    callback=_config_path,
    help=f"The configuration.  [default: {DEFAULT_CONFIG}]",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
yes_option = click.option("--yes", is_flag=True, help="Do not ask first.")
tenant_option = click.option("--tenant", help="Needed unless the configuration has only one.")


def run_async(job: Coroutine[Any, Any, T]) -> T:
    import uvloop

    from notify.monitoring.logs import configure_logging
    from notify.runtime.memory import tune_garbage_collector

    configure_logging(quiet=True)
    tune_garbage_collector()
    return uvloop.run(job)


def load_setup(config: Path) -> "Setup":
    from configuration.file import load_config
    from configuration.setup import build_setup

    of_dev = DEFAULT_DIRECTORY / "notify.yaml"
    if config == DEFAULT_CONFIG and not config.exists() and os.path.exists(of_dev):
        raise NotifyError(f"There is no {config} here.", f"To use `notify dev`, add -f {of_dev}")
    return build_setup(load_config(config))


def with_client(setup: "Setup", job: Callable[["Client"], Awaitable[T]]) -> T:
    from notify.client.client import Client
    from streams.admin import check_topics

    async def run() -> T:
        await check_topics(setup.config)
        async with Client(setup) as client:
            return await job(client)

    return run_async(run())


def the_tenant(setup: "Setup", tenant: str | None) -> str:
    if tenant is None and len(setup.config.tenants) != 1:
        raise click.UsageError("Name the tenant with --tenant.")
    return tenant_id(setup, tenant) or next(iter(setup.config.tenants))


def tenant_id(setup: "Setup", name: str | None) -> str | None:
    """A renamed tenant answers to each of its names."""
    return name and setup.policy.renames.tenant_id(name)


def the_id(setup: "Setup", notification_id: str | None, tenant: str | None, key: str | None) -> str:
    from delivery import identity

    if bool(notification_id) == bool(key):
        raise click.UsageError("Give a notification's id, or its --key.")
    if key:
        return identity.notification_id(the_tenant(setup, tenant), key)
    if not re.fullmatch(r"[0-9a-f]{32}", found := (notification_id or "").strip().lower()):
        raise click.UsageError("An id is 32 hex digits. For an idempotency key, use --key.")
    return found


def operator() -> str:
    return f"cli:{getpass.getuser()}"


def print_json(value: object) -> None:
    import msgspec

    sys.stdout.buffer.write(msgspec.json.encode(value) + b"\n")
    sys.stdout.flush()


def plain(value: object) -> str:
    """Users' text, made harmless to a terminal."""
    return "" if value is None else _CONTROL_CHARACTERS.sub(" ", str(value))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [list(headers), *([plain(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for index, line in enumerate(lines):
        text = "  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True))
        click.secho(text.rstrip(), bold=index == 0)
