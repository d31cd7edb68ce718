"""`notify doctor`."""

from pathlib import Path

import click

from notify.cli.common import config_option, json_option, load_setup, plain, print_json, run_async

_COLOURS = {"ok": "green", "warning": "yellow", "error": "red"}


@click.command()
@config_option
@json_option
def doctor(config: Path, as_json: bool) -> None:
    """Check topics, retention, permissions, clocks and providers. Exit 1 on an error."""
    from notify.monitoring.doctor import run_checks

    findings = run_async(run_checks(load_setup(config), config))
    if as_json:
        print_json(findings)
    else:
        for finding in findings:
            level = click.style(f"{finding.level:<8}", fg=_COLOURS[finding.level])
            click.echo(f"{level}{finding.subject}: {plain(finding.detail)}")
            if finding.remedy:
                click.echo(f"{'':<8}{finding.remedy}")
    if any(finding.level == "error" for finding in findings):
        raise SystemExit(1)
