"""One HTTP/1.1 connection, carrying one request at a time."""

import asyncio
from math import inf
from time import monotonic
from typing import cast

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from providers.http.exchange import NO_ANSWER, TIMED_OUT, Response
from schemas.outcomes import Unknown

# A server may answer before it has read a larger one, and TLS hides how much is still unsent.
_LARGEST_REQUEST_BEFORE_REUSE = 64 * 1024


class Connection(asyncio.Protocol):
    transport: asyncio.Transport
    _parser: HttpResponseParser
    _timer: asyncio.TimerHandle | None = None

    def __init__(self, *, tunnel: bool = False) -> None:
        self._loop = asyncio.get_running_loop()
        self._tunnel = tunnel  # The answer to CONNECT ends with its headers.
        self._waiter: asyncio.Future[Response | Unknown] | None = None
        self._room = 0
        self._deadline = self._timer_at = inf
        self._small_request = True
        self._headers: dict[bytes, bytes] = {}
        self._chunks: list[bytes] = []
        self._answer: Response | None = None
        self._complete = False
        self._keep_alive = False

    def ask(self, request: bytes, seconds: float, room: int) -> asyncio.Future[Response | Unknown]:
        """Write a request, and read at most `room` bytes. If you stop waiting, `abort`."""
        self._waiter = waiter = self._loop.create_future()
        self._room = room
        self._small_request = len(request) <= _LARGEST_REQUEST_BEFORE_REUSE
        self._complete = self._keep_alive = False
        self._deadline = deadline = monotonic() + seconds
        if deadline < self._timer_at:
            self._set_timer(deadline)
        self.transport.write(request)
        return waiter

    def abort(self, doubt: Unknown = NO_ANSWER) -> None:
        """Drop what is still buffered. A status that has arrived stands."""
        self._settle(self._answer or doubt)
        self.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._parser = HttpResponseParser(self)

    def data_received(self, data: bytes) -> None:
        if self._waiter is None:
            self.abort()  # Nobody asked, so the next request would get the wrong answer.
            return
        room = self._room
        self._room = room - len(data)
        try:
            self._parser.feed_data(data[:room])
        except (HttpParserError, HttpParserUpgrade):
            self.abort()
            return
        if self._room < 0:
            self.abort()
        elif self._complete and (answer := self._answer):
            self._finish(answer)

    def connection_lost(self, error: Exception | None) -> None:
        answer, headers = self._answer, self._headers
        framed = b"content-length" in headers or b"transfer-encoding" in headers
        if answer and error is None and not framed:
            answer.body = b"".join(self._chunks)
        self._settle(answer or NO_ANSWER)
        if self._timer:
            self._timer.cancel()

    def on_message_begin(self) -> None:
        self._keep_alive = False  # It stays so if this is a second answer to one request.

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._answer is None:  # Not a trailer.
            self._headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        if self._answer is not None:
            return
        if (status := self._parser.get_status_code()) < 200:
            self._headers = {}
            return
        self._answer = Response(status, self._headers)
        self._complete = self._tunnel

    def on_body(self, chunk: bytes) -> None:
        self._chunks.append(chunk)

    def on_message_complete(self) -> None:
        if self._answer is not None and not self._complete:
            self._answer.body = b"".join(self._chunks)
            self._complete = True
            self._keep_alive = self._parser.should_keep_alive()

    def _set_timer(self, at: float) -> None:
        """One timer serves many requests, since setting one for each is dear."""
        if self._timer:
            self._timer.cancel()
        self._timer_at = at
        self._timer = self._loop.call_later(at - monotonic(), self._check_deadline)

    def _check_deadline(self) -> None:
        if self._deadline <= self._timer_at:
            self.abort(TIMED_OUT)
        elif self._deadline < inf:
            self._set_timer(self._deadline)
        else:
            self._timer_at = inf

    def _finish(self, answer: Response) -> None:
        self._settle(answer)
        if self._tunnel or (self._keep_alive and self._small_request):
            self._deadline = inf
        elif answer.ok:
            self.transport.close()  # Sends the rest of the request, until the timer ends it.
        else:
            self.transport.abort()

    def _settle(self, result: Response | Unknown) -> None:
        waiter, self._waiter = self._waiter, None
        self._answer, self._headers = None, {}
        self._chunks.clear()
        if waiter is not None and not waiter.done():
            waiter.set_result(result)
