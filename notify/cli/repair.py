"""The repair commands: `explain`, `redrive`, `erase`, `rebuild` and `rehearse`."""

from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from notify.cli import common
from notify.cli.common import CHANNELS, config_option, json_option, load_setup, yes_option
from notify.cli.repair_options import ids_of, moment, progress_lines
from schemas.errors import NotifyError

if TYPE_CHECKING:
    from notify.client.client import Client
    from notify.repair.erase import ErasureResult

_FAILURES = ("dead", "undelivered", "unknown_timeout", "suppressed", "expired", "cancelled")


def _print_lines(lines: Iterable[str], *, err: bool = False) -> None:
    for line in lines:
        click.echo(common.plain(line), err=err)


@click.command("explain")
@config_option
@click.argument("anything", required=False)
@click.option("--tenant", help="Search only this tenant's.")
@click.option("--key", help="Search only idempotency keys.")
@click.option("--to", help="Search only recipients.")
@click.option("--provider-message-id", help="Search only providers' ids.")
@click.option("--limit", type=click.IntRange(1, 1000), default=5, show_default=True)
@json_option
def explain_command(
    config: Path, tenant: str | None, limit: int, as_json: bool, **named: Any
) -> None:
    """Tell what happened to a notification, why, and what comes next.

    ANYTHING is its id, its idempotency key, its recipient, or the provider's message id.
    """
    from notify.repair import reports
    from notify.repair.explain import explain
    from projections.database import Databases

    given: list[tuple[Any, str]] = [(by, text) for by, text in named.items() if text]
    if len(given) != 1:
        raise click.UsageError("Give one id, idempotency key, recipient or provider message id.")
    [(by, text)], setup = given, load_setup(config)
    by, databases = None if by == "anything" else by, Databases(setup.config)
    tenant = common.tenant_id(setup, tenant)
    found = common.run_async(
        explain(setup.policy, databases, text, tenant=tenant, by=by, limit=limit)
    )
    common.print_json(found) if as_json else _print_lines(reports.explanation(found))
    if not found.stories and not found.rejections:
        raise NotifyError(
            "No notification or rejected request matches.",
            "It may be unread or not projected yet (see `notify doctor`), or too broken to have a "
            "key (see `notify tail --rejected --from-beginning`).",
        )


@click.command("redrive")
@config_option
@click.argument("ids", nargs=-1)
@click.option("--key", "keys", multiple=True, help="The one with this idempotency key.")
@click.option("--tenant")
@click.option("--status", "statuses", multiple=True, type=click.Choice(_FAILURES))
@click.option("--error", help="An error code, as `notify explain` shows in brackets.")
@click.option("--provider")
@click.option("--channel", type=CHANNELS)
@click.option("--since", callback=moment, help="Failed since this time (UTC), or age: 2h.")
@click.option("--until", callback=moment)
@click.option("--may-have-arrived", is_flag=True, help="Include those that may then arrive twice.")
@click.option("--rate", default="100/s", show_default=True, help="How fast the new runs start.")
@click.option("--dry-run", is_flag=True, help="Only count.")
@yes_option
@json_option
def redrive_command(
    config: Path, rate: str, dry_run: bool, yes: bool, as_json: bool, **given: Any
) -> None:
    """Send failed notifications again, by id or by filter. It counts, then asks.

    With no --status or --error, a filter takes dead, undelivered and unknown_timeout.
    It exits 1 if a notification that you named is refused.
    """
    import msgspec

    from notify.cli.repair_options import per_second
    from notify.repair import reports
    from notify.repair.redrive import RedriveFilter, plan_redrive, redrive
    from projections.database import Databases

    setup, pace = load_setup(config), per_second(rate)
    given["tenant"] = common.tenant_id(setup, given["tenant"])
    given["ids"] = ids_of(setup, given["ids"], given.pop("keys"), given["tenant"])
    wanted = msgspec.convert(given, RedriveFilter)
    plan = common.run_async(plan_redrive(setup.policy, Databases(setup.config), wanted))
    report = plan.as_json() | {"redriven": 0}
    if not as_json or not (yes or dry_run):
        _print_lines(reports.redrive_plan(plan), err=as_json)
    if plan.runs and not dry_run:
        if not yes:
            click.confirm(f"Send {len(plan.runs):,} again, at {rate}?", abort=True, err=True)
        show = progress_lines()
        result = common.with_client(
            setup,
            lambda client: redrive(
                client, plan, common.operator(), rate=pace, progress=lambda *n: show("Queued", *n)
            ),
        )
        report |= msgspec.to_builtins(result)
        _print_lines(() if as_json else reports.redriven(result))
    if as_json:
        common.print_json(report)
    if wanted.ids and report["refused"]:
        raise NotifyError("Not all that you named can be redriven.", "See `notify explain ID`.")


@click.command()
@config_option
@click.argument("ids", nargs=-1)
@click.option("--key", "keys", multiple=True, help="The one with this idempotency key.")
@click.option("--to", help="All that was requested for this recipient until now.")
@click.option("--channel", type=CHANNELS, help="What kind of address --to is, for a token.")
@click.option("--tenant")
@yes_option
@json_option
def erase(
    config: Path, tenant: str | None, to: str | None, yes: bool, as_json: bool, **given: Any
) -> None:
    """Delete addresses and content, and cancel what is unsent. It cannot be undone.

    The delivery record and any suppression remain.
    """
    from notify.repair.erase import (
        erasable_recipient,
        erasable_tenant,
        erase_notifications,
        erase_recipient,
    )
    from projections.database import Databases
    from schemas.vocabulary import Channel

    setup = load_setup(config)
    databases, tenant = Databases(setup.config), common.tenant_id(setup, tenant)
    if tenant and tenant not in setup.config.tenants:
        tenant = common.run_async(erasable_tenant(databases, tenant))
    ids = ids_of(setup, given["ids"], given["keys"], tenant)
    if bool(ids) == bool(to):
        raise click.UsageError("Give notifications' ids or --key, or else a recipient with --to.")
    owner = common.the_tenant(setup, tenant) if to else ""
    if not yes:
        what = f"all of {owner}'s messages to this recipient" if to else f"these {len(ids)}"
        click.confirm(f"Erase {what}, for good?", abort=True, err=True)

    async def job(client: "Client") -> "ErasureResult":
        actor, channel = common.operator(), given["channel"] and Channel(given["channel"])
        if not to:
            return await erase_notifications(client, databases, ids, actor, tenant)
        recipient = await erasable_recipient(setup.policy, owner, channel, to)
        return await erase_recipient(client, databases, recipient, actor)

    result = common.with_client(setup, job)
    if as_json:
        common.print_json(result)
    else:
        click.echo(f"Notifications erased: {result.erased:,} (command {result.command_id}).")
        click.echo("Raw copies in Kafka leave with their topics' retention, in about 8 days.")
    if result.unreached:
        raise NotifyError(
            f"Nothing was erased in {', '.join(result.unreached)}: the tenant has had rows there, "
            "and it is no longer in dbpools.",
            "Put it back and erase again. If that database is destroyed, or goes by another name, "
            "run `notify migrate --forget-dbpool NAME`.",
        )
    if result.not_found:
        raise NotifyError(
            f"There is no notification {', '.join(result.not_found)}.",
            "Check the id. To cover requests that are still unread, erase with --to.",
        )


@click.command()
@config_option
@click.option("--dbpool", help="Only this database.  [default: each in turn]")
@json_option
def rebuild(config: Path, dbpool: str | None, as_json: bool) -> None:
    """Rebuild Postgres from Kafka. The service may run, and queries keep working."""

    from configuration.file import load_config
    from notify.repair import reports
    from projections.database import Databases
    from projections.rebuild import Rebuild
    from streams.admin import check_topics

    settings, results = load_config(config), []
    if dbpool and dbpool not in settings.dbpools:
        raise click.UsageError(f"--dbpool must be one of: {', '.join(settings.dbpools)}.")
    deployment = common.run_async(check_topics(settings))
    for database in Databases(settings):
        if dbpool in (None, database.name):
            job = Rebuild(settings, deployment.id, database, progress_lines())
            results.append(common.run_async(job.run()))
            _print_lines(() if as_json else reports.rebuilt(results[-1]))
    if as_json:
        common.print_json(results)


@click.command("rehearse")
@config_option
@click.argument("new", type=click.Path(path_type=Path))
@click.option("--since", default="1d", show_default=True, callback=moment, help="A time, or age.")
@click.option("--tenant", help="Only this tenant's requests.")
@json_option
def rehearse_command(
    config: Path, new: Path, since: datetime, tenant: str | None, as_json: bool
) -> None:
    """Show how past requests would fare under the configuration NEW. It sends nothing."""
    from notify.repair import reports
    from notify.repair.rehearse import rehearse
    from projections.database import Databases
    from streams.admin import check_topics

    current, show = load_setup(config), progress_lines()
    try:
        changed = load_setup(new)
    except NotifyError as error:
        raise NotifyError(f"In {new}: {error.cause}", error.remedy) from None
    tenant = common.tenant_id(changed, common.tenant_id(current, tenant))
    if tenant and tenant not in current.config.tenants | changed.config.tenants:
        raise click.UsageError("--tenant is in neither configuration.")
    common.run_async(check_topics(current.config))
    databases = Databases(current.config)
    job = rehearse(
        current, changed, databases, since, tenant=tenant, progress=lambda n: show("Read", n, 0)
    )
    report = common.run_async(job)
    common.print_json(report) if as_json else _print_lines(reports.rehearsal(report))
