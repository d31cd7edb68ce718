"""The server under the HTTP fakes."""

import asyncio
import gzip
import ssl
from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self, cast

from aiohttp import ClientSession, web

from notify.testing.script import Accept, AcceptedMessage, Fake, Garble, Refuse, Reset, Stall
from schemas.outcomes import Callback


class Violation(Exception):
    """The request breaks the provider's documented rules."""

    def __init__(self, status: int, text: str, code: int | str | None = None) -> None:
        self.refusal = Refuse(status, code, text)


def require(condition: object, status: int, text: str, code: int | str | None = None) -> None:
    if not condition:
        raise Violation(status, text, code)


@dataclass(frozen=True)
class SignedCallback:
    """A callback as the provider would send it."""

    url: str
    headers: dict[str, str]
    body: str
    method: str = "POST"

    async def post(self, session: ClientSession, url: str | None = None) -> int:
        """The status of the answer. `url` is where to connect, if not to the public URL."""
        body = self.body.encode()
        async with session.request(
            self.method, url or self.url, data=body, headers=self.headers
        ) as response:
            return response.status

    def record(
        self, tenant: str = "acme", provider: str = "main", received_at: datetime | None = None
    ) -> Callback:
        """As the HTTP edge writes it to `notify.webhooks`."""
        at = received_at or datetime.now(UTC)
        return Callback(tenant, provider, self.url, self.headers, self.body, at, self.method)


class HttpFake(Fake, ABC):
    """A provider's API on a loopback port. A POST is a send, and a GET a look-up."""

    def __init__(self, tls: ssl.SSLContext | None = None, port: int = 0) -> None:
        super().__init__()
        self.port = port
        self.peers: set[object] = set()  # One for each connection that carried a request.
        self.requests = 0
        self.look_ups: Counter[str] = Counter()  # By the id or the reference asked for.
        self.look_up_refusal: Refuse | None = None  # The answer to every look-up, if set.
        self._known: dict[str | None, AcceptedMessage] = {}
        self._tls = tls

    @abstractmethod
    def read(self, request: web.BaseRequest, body: bytes) -> AcceptedMessage:
        """The message in a send. `require` whatever the real provider would."""

    @abstractmethod
    def success(self, message: AcceptedMessage) -> web.Response:
        """The provider's answer when it takes a message."""

    @abstractmethod
    def error(self, step: Refuse) -> object:
        """The JSON body of a refusal."""

    def look_up(self, request: web.BaseRequest) -> web.Response:
        raise Violation(405, "Method not allowed")

    def refuse(self, step: Refuse) -> web.Response:
        return web.json_response(self.error(step), status=step.status, headers=step.headers)

    def find(self, id_or_reference: str) -> AcceptedMessage | None:
        """For `look_up`. It is counted in `look_ups`."""
        self.look_ups[id_or_reference] += 1
        return self._known.get(id_or_reference)

    async def __aenter__(self) -> Self:
        server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await self._runner.setup()
        site = web.TCPSite(
            self._runner, "127.0.0.1", self.port, ssl_context=self._tls, backlog=2048
        )
        await site.start()
        self.port = self._runner.addresses[0][1]
        self.url = f"{'https' if self._tls else 'http'}://127.0.0.1:{self.port}"
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()

    def set_status(
        self, message: AcceptedMessage, status: str, error_code: int | str | None = None
    ) -> None:
        """What look-ups say from now on, in the provider's words."""
        message.status, message.error_code = status, error_code

    def _record(self, message: AcceptedMessage) -> None:
        self._known |= {message.id: message, message.reference: message}
        super()._record(message)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        transport = cast(asyncio.Transport, request.transport)
        self.requests += 1
        self.peers.add(transport.get_extra_info("peername"))
        try:
            if request.method == "GET":
                answer = self.look_up(request)
                self._changed.set()
                return self.refuse(self.look_up_refusal) if self.look_up_refusal else answer
            require(request.method == "POST", 405, "Method not allowed")
            message = self.read(request, await request.content.read())
        except Violation as violation:
            self.violations.append(violation.refusal.text)
            return self.refuse(violation.refusal)

        step = self._step_for(message.to)
        if isinstance(step, Refuse):
            return self.refuse(step)
        if getattr(step, "accept", True):
            self._record(message)
        match step:
            case Accept():
                await self._hold(step)
                return self.success(message)
            case Garble(body):
                _garble(transport, self.success(message).status, body)
            case Reset():
                transport.abort()
            case Stall():
                pass
        return await asyncio.Future()  # Cancelled when the connection ends.


def _garble(transport: asyncio.Transport, status: int, kind: str) -> None:
    def write(headers: str, body: bytes) -> None:
        transport.write(
            f"HTTP/1.1 {status} OK\r\nConnection: close\r\n{headers}\r\n".encode() + body
        )

    match kind:
        case "junk":
            write("Content-Length: 7\r\n", b"\xff\x00<html")
        case "gzip":
            packed = gzip.compress(b'{"sid": "SMunpacked"}' + b" " * 1_000_000)
            write(f"Content-Encoding: gzip\r\nContent-Length: {len(packed)}\r\n", packed)
        case "cut":
            write("Content-Length: 100\r\n", b'{"sid":')
            transport.close()
        case "stalled":
            write("Content-Length: 100\r\n", b'{"sid":')
        case "endless":
            write("", b" " * 1_000_000)  # With no length, the body ends only with the connection.
