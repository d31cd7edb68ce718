"""`notify demo` and `notify dev`."""

from contextlib import suppress
from pathlib import Path

import click

from notify.cli.common import run_async
from notify.cli.stack import directory_option


@click.command()
def demo() -> None:
    """Send a mixed batch through a local stack, and show what became of each message."""
    from notify.cli.dev.site import local_stack, scratch_directory
    from notify.stack import stop_as_on_ctrl_c

    stop_as_on_ctrl_c()
    click.echo("Starting Kafka, Postgres and Redis", err=True)
    with scratch_directory() as folder, local_stack(folder) as endpoints:
        from notify.cli.dev.demo import run_demo

        run_async(run_demo(folder, endpoints))


@click.command()
@directory_option
@click.option("-p", "--port", type=click.IntRange(1, 65535), default=8080, show_default=True)
@click.option("--no-samples", is_flag=True, help="Send no made-up traffic for the console to show.")
def dev(directory: Path, port: int, no_samples: bool) -> None:
    """Run the service on a local stack, capturing messages instead of sending them."""
    from notify.cli.dev.site import local_stack, require_free
    from notify.stack import stop_as_on_ctrl_c

    stop_as_on_ctrl_c()
    require_free(port)
    click.echo(f"Starting Kafka, Postgres and Redis in {directory}", err=True)
    with suppress(KeyboardInterrupt), local_stack(directory) as endpoints:
        from notify.cli.dev.session import run_dev

        run_async(run_dev(directory, endpoints, port, samples=not no_samples))
