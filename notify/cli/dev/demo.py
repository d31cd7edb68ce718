"""`notify demo`: a mixed batch through real servers, and what became of each message."""

import asyncio
import json
import secrets
from contextlib import aclosing
from pathlib import Path
from typing import Any, NamedTuple

import click

from configuration.file import load_config
from configuration.setup import Setup, build_setup
from delivery.identity import notification_id
from notify.cli.common import print_table
from notify.cli.dev.mailbox import smtp_server
from notify.cli.dev.site import free_port, running_service, write_config
from notify.client.client import Client
from notify.client.migration import migrate_all
from notify.client.operations import Operations, SuppressionRequest
from notify.client.tailing import follow
from notify.stack import Endpoints
from projections.database import Databases
from projections.queries import find_delivery, rejections_by_key
from schemas.errors import NotifyError
from schemas.vocabulary import SuppressionReason

TENANT = "acme"
_TIMEOUT = 60


class DemoMessage(NamedTuple):
    title: str
    key: str
    channel: str
    to: str
    expected: str


DEMO_MESSAGES = [
    DemoMessage("An email, over SMTP", "welcome-1", "email", "ada@example.com", "delivered"),
    DemoMessage("A duplicate: sent twice", "order-1042", "email", "noor@example.com", "delivered"),
    DemoMessage("A text, with a receipt", "code-7", "sms", "(415) 555-0123", "delivered"),
    DemoMessage("A retry that succeeds", "alert-3", "sms", "+12025550183", "delivered"),
    DemoMessage("A lost callback, healed", "alert-4", "sms", "+12025550188", "delivered"),
    DemoMessage("A dead letter", "alert-5", "sms", "+12025550182", "dead"),
    DemoMessage("A suppressed address", "offer-9", "email", "Gone@Example.com", "suppressed"),
    DemoMessage("A rejection", "typo-1", "email", "not-an-address", "rejected"),
]
_REPEATED = DEMO_MESSAGES[1]


async def run_demo(directory: Path, endpoints: Endpoints) -> None:
    path, port, inbox = directory / "notify.yaml", free_port(), list[str]()
    async with smtp_server(lambda to, subject: inbox.append(f"{to}: {subject}")) as smtp_port:
        write_config(path, endpoints, port, _settings(smtp_port))
        setup = build_setup(load_config(path))
        click.echo("Creating topics and tables, and starting the service", err=True)
        await migrate_all(setup.config, apply=True)
        async with running_service(path, port, directory / "service.log"):
            try:
                async with asyncio.timeout(_TIMEOUT):
                    await _publish(setup)
                    answers = await _answers(setup)
                    rows = [
                        await _row(setup, message, answers[message.key])
                        for message in DEMO_MESSAGES
                    ]
            except TimeoutError:
                log = (directory / "service.log").read_text()[-2000:]
                raise NotifyError(f"Not every answer came:\n{log}", "Please report this.") from None
    click.echo()
    print_table(["REQUEST", "KEY", "ANSWER ON KAFKA", "ROW IN POSTGRES", "WHY"], rows)
    click.echo("\nThe SMTP server received:\n" + "\n".join(f"  {mail}" for mail in sorted(inbox)))
    wrong = [
        message.key
        for message in DEMO_MESSAGES
        if answers[message.key]["status"] != message.expected
    ]
    if wrong or len(inbox) != 2:
        raise NotifyError(f"The demo went wrong: {wrong or inbox}.", "Please report this.")
    click.echo("\nNext: `notify dev` leaves all of this running.")


def _settings(smtp_port: int) -> dict[str, Any]:
    mail = {"type": "smtp", "host": "127.0.0.1", "port": smtp_port, "tls": "none"}
    providers = {
        "mail": {**mail, "from": "Acme <hi@acme.example>"},
        "text": {"type": "sandbox", "receipts": True, "secret": secrets.token_urlsafe()},
    }
    routes = {"email": ["mail"], "sms": ["text"]}
    return {
        # Minutes in production, and seconds here.
        "retry": {"max_attempts": 3, "base": "400ms"},
        "reconcile": {"every": "2s"},
        "tenants": {TENANT: {"region": "US", "providers": providers, "routes": routes}},
    }


async def _publish(setup: Setup) -> None:
    async with Client(setup) as client:
        operations = Operations(client, "demo")
        gone = operations.recipient(TENANT, None, "gone@example.com")
        await operations.suppress([SuppressionRequest(gone, SuppressionReason.OPT_OUT, None)])
        await asyncio.sleep(2)  # A suppression binds every worker within this long.
        click.echo(
            f"Publishing {len(DEMO_MESSAGES) + 1} requests to {setup.topics.requests}", err=True
        )
        for index, message in enumerate([*DEMO_MESSAGES, _REPEATED]):
            request = {
                "tenant": TENANT,
                "idempotency_key": message.key,
                "channel": message.channel,
            }
            request |= {
                "to": message.to,
                "subject": f"About {message.key}",
                "body": "Hello from Notify",
            }
            partition = index % setup.config.kafka.partitions
            value = json.dumps(request).encode()
            await client.publisher.publish(setup.topics.requests, partition, None, value)


async def _answers(setup: Setup) -> dict[str, dict[str, Any]]:
    answers = {}
    topics = [setup.topics.delivered, setup.topics.failed]
    async with aclosing(follow(setup.config, topics, from_beginning=True)) as stream:
        async for answer in stream:
            answers[answer["idempotency_key"]] = answer
            if len(answers) == len(DEMO_MESSAGES):
                break
    return answers


async def _row(setup: Setup, message: DemoMessage, answer: dict[str, Any]) -> list[str]:
    databases = Databases(setup.config)
    why = f"evidence: {answer['evidence']}" if answer["evidence"] else answer["error"]["code"]
    while True:
        row = await find_delivery(databases, notification_id(TENANT, message.key))
        if row and row["finished_at"] and (row["duplicates"] or message is not _REPEATED):
            stored = f"{row['status']}, attempts: {row['attempts']}"
            stored += f", duplicates ignored: {row['duplicates']}" if row["duplicates"] else ""
            return [message.title, message.key, answer["status"], stored, why]
        for rejection in await rejections_by_key(databases.of(TENANT), TENANT, message.key):
            return [
                message.title,
                message.key,
                answer["status"],
                f"rejected, field: {rejection['field']}",
                why,
            ]
        await asyncio.sleep(0.1)
