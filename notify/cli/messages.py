"""Sending a message, and seeing what became of it."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from notify.cli.common import (
    CHANNELS,
    PRIORITIES,
    config_option,
    json_option,
    load_setup,
    plain,
    print_json,
    print_table,
    run_async,
    tenant_id,
    tenant_option,
    the_id,
    the_tenant,
    with_client,
)
from schemas.errors import NotifyError

if TYPE_CHECKING:
    from notify.client.client import Client


def json_value(context: object, parameter: object, text: str | None) -> object:
    import json

    try:
        return text and json.loads(text)
    except ValueError as error:
        raise click.BadParameter(f"is not JSON: {error}") from None


def duration(context: object, parameter: object, text: str | None) -> float | None:
    from schemas.units import parse_duration

    try:
        return parse_duration(text).total_seconds() if text else None
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@click.command()
@config_option
@tenant_option
@click.option("--channel", type=CHANNELS, required=True)
@click.option("--to", required=True)
@click.option("--key", "idempotency_key", help="The idempotency key.  [default: a new one]")
@click.option("--subject")
@click.option("--body")
@click.option("--html")
@click.option("--template")
@click.option("--locale")
@click.option("--from", "from")
@click.option(
    "--attach", type=click.Path(exists=True, dir_okay=False, path_type=Path), multiple=True
)
@click.option("--fallback", callback=json_value, help='A JSON list of {"channel", "to", "after"}.')
@click.option("--digest", help="The key of the digest that it joins.")
@click.option("--data", callback=json_value, help="A JSON object.")
@click.option("--metadata", callback=json_value, help="A JSON object, returned in the answer.")
@click.option("--category")
@click.option("--priority", type=PRIORITIES)
@click.option("--send-at", help="Such as 2027-01-02T09:00:00Z.")
@click.option("--expires-at")
@click.option(
    "--wait", callback=duration, help="Wait this long for the first outcome, such as 10s."
)
@json_option
def send(config: Path, tenant: str | None, wait: float | None, as_json: bool, **given: Any) -> None:
    """Publish one request. With --wait, exit 1 if it fails."""
    import json
    import uuid
    from base64 import b64encode

    from notify.client.sending import send_request

    setup = load_setup(config)
    fields = {"tenant": the_tenant(setup, tenant), "idempotency_key": uuid.uuid4().hex}
    given["attachments"] = [
        {"filename": path.name, "content": b64encode(path.read_bytes()).decode()}
        for path in given.pop("attach")
    ] or None
    fields |= {name: value for name, value in given.items() if value is not None}

    async def job(client: "Client") -> Any:
        return await send_request(client, json.dumps(fields).encode(), wait)

    receipt = with_client(setup, job)
    if as_json:
        print_json(receipt.model_dump(mode="json", exclude_none=True))
    else:
        error = receipt.error and f"{receipt.error.code}: {receipt.error.message}"
        click.echo(plain(" ".join(filter(None, (receipt.notification_id, receipt.outcome, error)))))
    if receipt.error and receipt.final:
        raise SystemExit(1)


@click.command()
@config_option
@click.argument("notification_id", required=False)
@tenant_option
@click.option("--key", help="Find it by its idempotency key.")
@json_option
def show(
    config: Path, notification_id: str | None, tenant: str | None, key: str | None, as_json: bool
) -> None:
    """Show a notification, its content and its timeline, from Postgres."""
    from notify.cli.describe import details
    from projections.database import Databases
    from projections.queries import find_delivery

    setup = load_setup(config)
    wanted = the_id(setup, notification_id, tenant, key)
    delivery = run_async(find_delivery(Databases(setup.config), wanted))
    if delivery is None:
        raise NotifyError(
            f"No notification {wanted} is in the database.",
            "It may be rejected, or not yet read: see `notify tail --rejected --from-beginning`.",
        )
    if as_json:
        print_json(delivery)
        return
    timeline, content = delivery.pop("timeline"), delivery.pop("content") or {}
    for name, value in (delivery | content).items():
        if value is not None:
            click.echo(f"{name:<20} {plain(value)[:200]}")
    click.echo()
    rows = [(e["at"], e["type"], e.pop("status"), details(e)) for e in timeline]
    print_table(["AT", "EVENT", "STATUS", "DETAILS"], rows)


@click.command()
@config_option
@click.argument("notification_id", required=False)
@click.option("--tenant", help="Only this tenant's.")
@click.option("--answers", is_flag=True, help="Answers and corrections, instead of the log.")
@click.option("--rejected", is_flag=True, help="Rejections, instead of the log.")
@click.option("--from-beginning", is_flag=True)
@click.option("-n", "--max-messages", type=click.IntRange(1), help="Exit after this many.")
@json_option
def tail(
    config: Path,
    notification_id: str | None,
    tenant: str | None,
    answers: bool,
    rejected: bool,
    from_beginning: bool,
    max_messages: int | None,
    as_json: bool,
) -> None:
    """Follow the delivery log as it is written."""
    from contextlib import aclosing

    from notify.cli.describe import one_line
    from notify.client.tailing import follow

    setup = load_setup(config)
    topics = setup.topics
    names = [topics.delivered, topics.failed, topics.corrected] * answers + [
        topics.rejected
    ] * rejected
    wanted = {"tenant": tenant_id(setup, tenant), "notification_id": notification_id}

    async def job() -> None:
        shown = 0
        values = follow(setup.config, names or [topics.log], from_beginning, notification_id)
        async with aclosing(values):
            async for value in values:
                named = value | {"tenant": tenant_id(setup, value.get("tenant"))}
                if all(only in (None, named.get(name)) for name, only in wanted.items()):
                    print_json(value) if as_json else click.echo(plain(one_line(value)))
                    shown += 1
                    if shown == max_messages:
                        return

    run_async(job())
