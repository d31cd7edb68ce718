"""An SMTP server on loopback that keeps what it receives."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from email import message_from_bytes, policy
from typing import Any

from aiosmtpd.smtp import SMTP


class _Handler:
    """Passes each received message's recipient and subject to a callback."""

    def __init__(self, on_mail: Callable[[str, str], None]) -> None:
        self._on_mail = on_mail

    async def handle_DATA(self, server: object, session: object, envelope: Any) -> str:
        message = message_from_bytes(envelope.content, policy=policy.default)
        self._on_mail(envelope.rcpt_tos[0], str(message["Subject"]))
        return "250 Kept"


@asynccontextmanager
async def smtp_server(on_mail: Callable[[str, str], None]) -> AsyncIterator[int]:
    """Its port. `on_mail` is given each message's recipient and subject."""
    handler = _Handler(on_mail)
    server = await asyncio.get_running_loop().create_server(
        lambda: SMTP(handler, hostname="localhost"), "127.0.0.1", 0
    )
    try:
        yield server.sockets[0].getsockname()[1]
    finally:
        server.close()
