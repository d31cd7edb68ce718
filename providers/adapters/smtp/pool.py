"""Keeps SMTP connections between messages. The dispatcher bounds how many are in use."""

import asyncio
from typing import cast

from aiosmtplib import SMTP

IDLE_SECONDS = 5.0


class SmtpPool:
    """Holds idle connections, and closes those that stay idle too long."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._retirements: dict[SMTP, asyncio.TimerHandle] = {}

    def take(self) -> SMTP | None:
        """The most recently used, so that spare ones grow old and are retired."""
        while self._retirements:
            connection, retirement = self._retirements.popitem()
            retirement.cancel()
            if connection.is_connected:
                return connection
        return None

    def keep(self, connection: SMTP) -> None:
        if len(self._retirements) >= self._size:
            hang_up(connection)
            return
        loop = asyncio.get_running_loop()
        self._retirements[connection] = loop.call_later(IDLE_SECONDS, self._retire, connection)

    def close(self) -> None:
        while connection := self.take():
            hang_up(connection)

    def _retire(self, connection: SMTP) -> None:
        del self._retirements[connection]
        hang_up(connection)


def hang_up(connection: SMTP) -> None:
    """Send QUIT and close, without waiting for a reply that may never come."""
    if connection.protocol and connection.is_connected:
        connection.protocol.write(b"QUIT\r\n")
    connection.close()


def abort(connection: SMTP) -> None:
    """Drop what is still buffered: closing would go on sending it."""
    if connection.transport:
        cast(asyncio.Transport, connection.transport).abort()
    connection.close()
