"""`notify stack` and `notify kafka`: local servers, and Kafka's own tools."""

import json
import os
from pathlib import Path

import click

from notify.cli.common import DEFAULT_CONFIG, DEFAULT_DIRECTORY
from schemas.errors import NotifyError

directory_option = click.option(
    "--dir",
    "directory",
    type=click.Path(file_okay=False, path_type=Path),
    default=DEFAULT_DIRECTORY,
    show_default=True,
    help="Where the servers keep their data and logs.",
)


@click.group()
def stack() -> None:
    """Start or stop a local Kafka, Postgres and Redis."""


@stack.command()
@directory_option
def up(directory: Path) -> None:
    """Start the servers, detached, and print their addresses as JSON."""
    from notify.stack import Stack, stop_as_on_ctrl_c

    stop_as_on_ctrl_c()
    click.echo(f"Starting Kafka, Postgres and Redis in {directory}", err=True)
    found = Stack(directory).up()
    click.echo(json.dumps({"kafka": found.kafka, "postgres": found.postgres, "redis": found.redis}))


@stack.command()
@directory_option
def down(directory: Path) -> None:
    """Stop the servers. Their data stays."""
    from notify.stack import Stack

    Stack(directory).down()
    click.echo(f"No server is running in {directory}", err=True)


@click.command(add_help_option=False, context_settings={"ignore_unknown_options": True})
@click.option(
    "-f",
    "--config",
    "config",
    metavar="FILE",
    multiple=True,
    help=f"Use the brokers of this configuration.  [default: {DEFAULT_CONFIG}]",
)
@click.option(
    "--dir",
    "directory",
    type=click.Path(file_okay=False, path_type=Path),
    help=f"Use the brokers of this local stack.  [default: {DEFAULT_DIRECTORY}]",
)
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="TOOL [ARGS]...")
@click.pass_context
def kafka(
    context: click.Context, config: tuple[str, ...], directory: Path | None, words: tuple[str, ...]
) -> None:
    """Run one of Apache Kafka's own tools.

    TOOL is console-producer, console-consumer, consumer-groups or topics. Other arguments go to
    the tool, --help too. The consumer reads only committed records unless told otherwise.
    """
    if not words or words[0] == "--help":
        click.echo(context.get_help())
        return
    from notify.stack import kafka_tool_command, names_a_broker

    tool, *args = words
    config_file = context.find_root().params.get("config")
    for value in config:
        # `topics` has a --config of its own, which takes NAME=VALUE.
        if tool == "topics" and "=" in value and not Path(value).exists():
            args += ["--config", value]
        else:
            config_file = Path(value)
    needs_broker = not (names_a_broker(args) or {"--help", "--version"} & set(args))
    bootstrap = _bootstrap(config_file, directory) if needs_broker else None
    command = kafka_tool_command(tool, args, bootstrap)
    os.execv(command[0], command)


def _bootstrap(config: Path | None, directory: Path | None) -> str:
    from notify.stack import running_bootstrap

    if config and directory:
        raise click.UsageError("Give --config or --dir, not both.")
    if config or (not directory and DEFAULT_CONFIG.exists()):
        from configuration.file import load_config

        return load_config(config or DEFAULT_CONFIG).kafka.bootstrap
    directory = directory or DEFAULT_DIRECTORY
    if bootstrap := running_bootstrap(directory):
        return bootstrap
    raise NotifyError(
        f"No Kafka to talk to: no stack is running in {directory}.",
        "Start one with `notify stack up`, or give -f FILE, --dir D or --bootstrap-server.",
    )
