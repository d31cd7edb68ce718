"""Made-up traffic for `notify dev`, so that the console has something to show."""

import asyncio
import json
import random
import secrets
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path
from typing import Any

import click

from configuration.file import load_config
from configuration.setup import Setup
from notify.client.client import Client
from notify.client.lists import member_of_json, submit_list
from notify.client.operations import CancelFilter, Operations, SuppressionRequest
from notify.http.console.captures import SAMPLE_MARK
from projections.database import Databases
from projections.queries import pauses
from schemas.config import Config
from schemas.errors import BadInput, NotifyError
from schemas.vocabulary import SuppressionReason

TENANT = "acme"
_ACTOR, _PREFIX, _GONE = "samples", "sample-", "unsubscribed@example.com"
_LIFETIME = timedelta(seconds=30)
_LIST_EVERY = 600
_RECEIPT = (
    '<div style="font-family:sans-serif;max-width:28em;margin:auto;padding:1.5em">'
    '<h2 style="color:#4f46e5">Thanks for your order</h2><p>Order {n} is paid.</p></div>'
)
# By name: how often, the channel, the recipient, the subject and the body.
_KINDS = {
    "receipt": (30, "email", "customer{n}@example.com", "Receipt for order {n}", "It is paid."),
    "shipped": (25, "sms", "+141555501{nn}", None, "Order {n} is on its way."),
    "reminder": (12, "push", "device-{n}", "Still in your basket", "Order {n} is one tap away."),
    "retried": (5, "email", "flaky@example.com", "Invoice {n}", "The second attempt works."),
    "polled": (2, "sms", "+12025550188", None, "The receipt for this one goes missing."),
    "refused": (3, "email", "fail@example.com", "Statement {n}", "The sandbox refuses this."),
    "suppressed": (3, "email", _GONE, "An offer", "This address has opted out."),
    "rejected": (2, "email", "not-an-address", "Welcome", "This has no usable address."),
}


def only_sandboxes(config: Config) -> bool:
    tenants = config.tenants.values()
    types = {provider.get("type") for tenant in tenants for provider in tenant.providers.values()}
    return TENANT in config.tenants and types == {"sandbox"}


async def trickle(setup: Setup, path: Path) -> None:
    """About one a second, until the file names a real provider. Unsent ones are then cancelled."""
    async with Client(setup) as client:
        operations = Operations(client, _ACTOR)
        for number in count():
            # A file that is half edited, or a server that is down, only delays the next one.
            with suppress(NotifyError, BadInput):
                if not only_sandboxes(load_config(path)):
                    break
                await _send(client, operations, number)
            await asyncio.sleep(random.uniform(0.2, 1.8) if number >= len(_KINDS) else 0)
        with suppress(NotifyError):
            await operations.cancel_matching(CancelFilter(TENANT, key_prefix=_PREFIX))
    click.echo("Sample traffic has stopped, since the configuration is no longer only a sandbox.")


async def _send(client: Client, operations: Operations, number: int) -> None:
    if number == 0:
        gone = operations.recipient(TENANT, None, _GONE)
        await operations.suppress([SuppressionRequest(gone, SuppressionReason.OPT_OUT, None)])
    # A paused sample could still be queued when a real provider replaces the sandbox.
    if await pauses(Databases(client.setup.config).of(TENANT)):
        return
    names, weights = list(_KINDS), [kind[0] for kind in _KINDS.values()]
    name = names[number] if number < len(names) else random.choices(names, weights)[0]
    request = json.dumps(_request(name)).encode()
    await client.confirm(client.publisher.publish(client.setup.topics.requests, 0, None, request))
    if number % _LIST_EVERY == len(names) - 1:
        addresses = [*(f"reader{n}@example.com" for n in range(10)), _GONE, "not-an-address"]
        members = [member_of_json(line, to) for line, to in enumerate(addresses, 1)]
        message = _common() | {"channel": "email", "subject": "What is new", "body": "A lot."}
        await submit_list(client, _ACTOR, _key("newsletter"), message, members)


def _request(name: str) -> dict[str, Any]:
    _, channel, to, subject, body = _KINDS[name]
    order = random.randrange(1000, 10_000)
    texts = {"to": to, "subject": subject, "body": body, "html": name == "receipt" and _RECEIPT}
    request = _common() | {"idempotency_key": _key(name), "channel": channel}
    if name == "refused":
        del request["expires_at"]  # It fails at once, and must not expire, so it can be redriven.
    blanks = {"n": order, "nn": f"{order % 100:02}"}
    return request | {field: text.format(**blanks) for field, text in texts.items() if text}


def _common() -> dict[str, Any]:
    """Each soon expires, so that none is left for a provider that is configured later."""
    expires_at = (datetime.now(UTC) + _LIFETIME).isoformat()
    return {"tenant": TENANT, "metadata": {SAMPLE_MARK: True}, "expires_at": expires_at}


def _key(name: str) -> str:
    return f"{_PREFIX}{name}-{secrets.token_hex(4)}"
