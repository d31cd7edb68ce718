"""`notify dev`: the stack and the service, left running, with the console and captured messages."""

import asyncio
import secrets
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, BinaryIO

import click
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic import ValidationError

from configuration.file import load_config
from configuration.setup import build_setup
from configuration.yaml_text import read_yaml
from notify.auth.tokens import mint
from notify.cli.common import plain
from notify.cli.dev.samples import TENANT, only_sandboxes, trickle
from notify.cli.dev.site import running_service, write_config
from notify.client.migration import migrate_checked
from notify.http.console.captures import Captured
from notify.stack import Endpoints
from schemas.config import Config
from schemas.errors import NotifyError

_LINK_LIFETIME = timedelta(days=7)


async def run_dev(directory: Path, endpoints: Endpoints, port: int, *, samples: bool) -> None:
    path, captured, log = (directory / n for n in ("notify.yaml", "captured.jsonl", "service.log"))
    if path.exists():
        load_config(path)  # So that a mistake in an edited file is explained, and not overwritten.
    settings = read_yaml(path.read_bytes(), str(path)) if path.exists() else _settings(captured)
    write_config(path, endpoints, port, settings)
    config = load_config(path)
    await migrate_checked(build_setup(config), apply=True)
    public_key, token = _credential(directory, config)
    samples = samples and only_sandboxes(config)
    traffic = "are being sent; --no-samples stops them" if samples else "are off"
    captured.touch(0o600)
    log.write_bytes(b"")
    with captured.open("rb") as messages:
        messages.seek(0, 2)
        async with (
            running_service(path, port, log, "--jwt_public_key", str(public_key)) as service,
            asyncio.TaskGroup() as tasks,
        ):
            click.echo(
                f"Notify is running at http://127.0.0.1:{port}. Ctrl-C stops it.\n"
                f"  Configuration  {path}\n"
                f"  Service log    {log}\n"
                f"  Kafka          {endpoints.kafka}\n"
                f"  Samples        {traffic}\n\n"
                "This link signs you in to the console:\n"
                f"  http://127.0.0.1:{port}/console#token={token}\n\n"
                "In another terminal, try:\n"
                f"  notify -f {path} send --channel email --to you@example.com --body Hello\n\n"
                "Captured messages:"
            )
            sampling = tasks.create_task(trickle(build_setup(config), path)) if samples else None
            while service.returncode is None:
                _show_new(messages)
                await asyncio.sleep(0.2)
            if sampling:
                sampling.cancel()
    raise NotifyError("The service has stopped.", f"Its log is {log}.")


def _show_new(messages: BinaryIO) -> None:
    """Print newly captured messages, other than samples."""
    for line in messages:
        if not line.endswith(b"\n"):
            messages.seek(-len(line), 1)  # It is still being written.
            return
        with suppress(ValidationError):
            message = Captured.model_validate_json(line)
            if not message.is_sample:
                text = message.subject or message.body or message.data
                click.echo(plain(f"  {message.channel} to {message.to}: {text}")[:200])


def _credential(directory: Path, config: Config) -> tuple[Path, str]:
    """A public key, and a superadmin's token. The pair is kept, so a restart signs nobody out."""
    private, public = directory / "jwt.key", directory / "jwt.pub"
    if not (private.exists() and public.exists()):
        key, pem = Ed25519PrivateKey.generate(), serialization.Encoding.PEM
        private.touch(0o600)
        private.write_bytes(
            key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )
        public.write_bytes(
            key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)
        )
    jwt = config.http.jwt
    claims = {"sub": "dev", "roles": ["superadmin"], "aud": jwt.audience, "iss": jwt.issuer}
    return public, mint(private, claims, _LINK_LIFETIME)


def _settings(captured: Path) -> dict[str, Any]:
    sandbox = {"type": "sandbox", "capture": str(captured.absolute())}
    text = {**sandbox, "receipts": True, "secret": secrets.token_urlsafe()}
    routes = {channel: ["sandbox"] for channel in ("email", "push", "chat", "webhook")}
    tenant = {
        "api_keys": [secrets.token_urlsafe(24)],
        "region": "US",
        "providers": {"sandbox": sandbox, "text": text},
        "routes": routes | {"sms": ["text"], "whatsapp": ["text"]},
    }
    return {
        "retry": {"base": "2s"},
        "reconcile": {"every": "5s", "give_up": "2m"},
        "tenants": {TENANT: tenant},
    }
