"""How every client of ours reaches Kafka, and how it lets go."""

import asyncio
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, Protocol

from aiokafka.conn import collect_hosts, create_conn
from aiokafka.errors import KafkaError, SaslAuthenticationFailed, UnsupportedSaslMechanismError

from schemas.config import Kafka
from schemas.errors import NotifyError

# What a call to an absent or changing cluster raises.
KAFKA_ERRORS = (KafkaError, TimeoutError, OSError)
_LEAVE_TIMEOUT = 5


class KafkaRecord(Protocol):
    """The fields of aiokafka's record that we read."""

    topic: str
    partition: int
    offset: int
    timestamp: int  # Milliseconds; -1 if the producer set none.
    key: bytes | None
    value: bytes | None
    headers: tuple[tuple[str, bytes | None], ...]


def client_options(kafka: Kafka) -> dict[str, Any]:
    options: dict[str, Any] = {
        "bootstrap_servers": [server.strip() for server in kafka.bootstrap.split(",")],
        "client_id": "notify",
    }
    if kafka.tls:
        context = _tls_context(kafka.tls.ca_file, kafka.tls.cert_file, kafka.tls.key_file)
        options |= {"security_protocol": "SSL", "ssl_context": context}
    if kafka.sasl:
        options |= {
            "security_protocol": "SASL_SSL" if kafka.tls else "SASL_PLAINTEXT",
            "sasl_mechanism": kafka.sasl.mechanism,
            "sasl_plain_username": kafka.sasl.username,
            "sasl_plain_password": kafka.sasl.password.get_secret_value(),
        }
    return options


@contextmanager
def explained(kafka: Kafka) -> Iterator[None]:
    """For commands, which report an unreachable cluster where the service would wait for it."""
    try:
        yield
    except (KafkaError, TimeoutError) as error:
        raise NotifyError(
            f"Kafka at {kafka.bootstrap} did not serve us: {str(error) or 'timed out'}",
            "Check that it is running, and check kafka.bootstrap, kafka.tls and kafka.sasl.",
        ) from error


async def diagnose(kafka: Kafka) -> None:
    """Raise if a broker answers but TLS or the login fails. aiokafka only logs the reason."""
    options = client_options(kafka)
    for host, port, _ in collect_hosts(options.pop("bootstrap_servers")):
        try:
            (await create_conn(host, port, request_timeout_ms=3000, **options)).close()
        except (SaslAuthenticationFailed, UnsupportedSaslMechanismError) as error:
            raise NotifyError(
                f"Kafka at {host}:{port} refused our login ({type(error).__name__}).",
                "Check kafka.sasl: its username, password and mechanism.",
            ) from None
        except ssl.SSLError as error:
            raise NotifyError(
                f"TLS with Kafka at {host}:{port} failed: {error}",
                "Check that kafka.tls.ca_file signed the broker's certificate, and that the "
                "certificate names this host.",
            ) from None
        except KAFKA_ERRORS:
            continue


async def dismiss(consumer: Any) -> None:
    """Stop a consumer. If the broker is gone, its own `stop` can hang, or raise CancelledError."""
    stopping = asyncio.ensure_future(consumer.stop())
    try:
        await asyncio.wait([stopping], timeout=_LEAVE_TIMEOUT)
    finally:
        stopping.cancel()
        for fetch in consumer._fetcher._pending_tasks if consumer._fetcher else ():
            fetch.cancel()
        await asyncio.gather(stopping, return_exceptions=True)
        await _disconnect(consumer._client)


async def abandon(producer: Any) -> None:
    """Stop a producer. Its own `stop` waits for ever if the broker is gone."""
    stopping = asyncio.ensure_future(producer.stop())
    await asyncio.wait([stopping], timeout=1)
    sender = producer._sender.sender_task
    # The first cancellation only makes the sender wait for its requests.
    while sender and not sender.done():
        sender.cancel()
        await asyncio.wait([sender], timeout=0.05)
    stopping.cancel()
    await asyncio.gather(stopping, return_exceptions=True)
    await _disconnect(producer.client)


async def _disconnect(client: Any) -> None:
    await asyncio.gather(client.close(), return_exceptions=True)


@cache
def _tls_context(ca: Path | None, cert: Path | None, key: Path | None) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=ca)
        if cert:
            context.load_cert_chain(cert, key)
    except OSError as error:
        raise NotifyError(f"kafka.tls: {error}", "Name readable PEM files.") from error
    return context
