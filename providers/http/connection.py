"""One HTTP/1.1 connection, carrying one request at a time."""

import asyncio
from math import inf
from time import monotonic
from typing import cast

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from providers.http.response import NO_ANSWER, TIMED_OUT, Response
from schemas.outcomes import Unknown

# A server may respond before it has read all of a larger request, and TLS hides how much is still
# unsent, so such a connection is not reused.
_LARGEST_REQUEST_BEFORE_REUSE = 64 * 1024


class Connection(asyncio.Protocol):
    """Writes a request, and parses its response within a deadline and a size limit."""

    transport: asyncio.Transport
    _parser: HttpResponseParser
    _timer: asyncio.TimerHandle | None = None

    def __init__(self, *, tunnel: bool = False) -> None:
        self._loop = asyncio.get_running_loop()
        self._tunnel = tunnel  # The response to CONNECT ends with its headers.
        self._waiter: asyncio.Future[Response | Unknown] | None = None
        self._bytes_left = 0
        self._deadline = self._timer_at = inf
        self._small_request = True
        self._headers: dict[bytes, bytes] = {}
        self._chunks: list[bytes] = []
        self._response: Response | None = None
        self._complete = False
        self._keep_alive = False

    def request(
        self, request: bytes, seconds: float, byte_limit: int
    ) -> asyncio.Future[Response | Unknown]:
        """Write a request, and read at most `byte_limit` bytes. To stop waiting, call `abort`."""
        self._waiter = waiter = self._loop.create_future()
        self._bytes_left = byte_limit
        self._small_request = len(request) <= _LARGEST_REQUEST_BEFORE_REUSE
        self._complete = self._keep_alive = False
        self._deadline = deadline = monotonic() + seconds
        if deadline < self._timer_at:
            self._set_timer(deadline)
        self.transport.write(request)
        return waiter

    def abort(self, outcome: Unknown = NO_ANSWER) -> None:
        """Drop what is still buffered. If a status has arrived, that response is the result."""
        self._settle(self._response or outcome)
        self.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._parser = HttpResponseParser(self)

    def data_received(self, data: bytes) -> None:
        if self._waiter is None:
            self.abort()  # Unsolicited data would be read as the next response.
            return
        byte_limit = self._bytes_left
        self._bytes_left = byte_limit - len(data)
        try:
            self._parser.feed_data(data[:byte_limit])
        except (HttpParserError, HttpParserUpgrade):
            self.abort()
            return
        if self._bytes_left < 0:
            self.abort()
        elif self._complete and (response := self._response):
            self._finish(response)

    def connection_lost(self, error: Exception | None) -> None:
        response, headers = self._response, self._headers
        framed = b"content-length" in headers or b"transfer-encoding" in headers
        if response and error is None and not framed:
            response.body = b"".join(self._chunks)
        self._settle(response or NO_ANSWER)
        if self._timer:
            self._timer.cancel()

    def on_message_begin(self) -> None:
        self._keep_alive = False  # It stays so if this is a second response to one request.

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._response is None:  # Not a trailer.
            self._headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        if self._response is not None:
            return
        if (status := self._parser.get_status_code()) < 200:
            self._headers = {}
            return
        self._response = Response(status, self._headers)
        self._complete = self._tunnel

    def on_body(self, chunk: bytes) -> None:
        self._chunks.append(chunk)

    def on_message_complete(self) -> None:
        if self._response is not None and not self._complete:
            self._response.body = b"".join(self._chunks)
            self._complete = True
            self._keep_alive = self._parser.should_keep_alive()

    def _set_timer(self, at: float) -> None:
        """One timer serves many requests, since setting one for each is expensive."""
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

    def _finish(self, response: Response) -> None:
        self._settle(response)
        if self._tunnel or (self._keep_alive and self._small_request):
            self._deadline = inf
        elif response.ok:
            self.transport.close()  # Sends the rest of the request, until the timer ends it.
        else:
            self.transport.abort()

    def _settle(self, result: Response | Unknown) -> None:
        waiter, self._waiter = self._waiter, None
        self._response, self._headers = None, {}
        self._chunks.clear()
        if waiter is not None and not waiter.done():
            waiter.set_result(result)
