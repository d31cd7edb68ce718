"""Our HTTP/1.1 client, against servers that answer byte for byte as told."""

import asyncio
import re
import time
from contextlib import asynccontextmanager, closing, suppress
from types import SimpleNamespace
from urllib.parse import urlencode

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from notify.testing.rig import message
from providers.http.client import HttpClient
from providers.http.forms import encode_form, read_form
from providers.http.response import TIMED_OUT
from providers.http.settings import HttpSettings
from providers.http.urls import locate
from schemas.outcomes import Sent, Unknown
from schemas.vocabulary import Channel
from tests.fakes import FakeTwilio
from tests.fakes.apns import FakeApns
from tests.providers.rigs import DEVICE, PHONE

OK = b"HTTP/1.1 200 OK\r\n"
WHOLE = OK + b"Content-Length: 2\r\n\r\nhi"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n1\r\nh\r\n1\r\ni\r\n"


@asynccontextmanager
async def listening(serve):
    handlers = []

    async def handle(reader, writer):
        handlers.append(asyncio.current_task())
        with closing(writer), suppress(EOFError, OSError, asyncio.CancelledError):
            await serve(reader, writer)

    async with await asyncio.start_server(handle, "127.0.0.1", 0) as server:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        for handler in handlers:
            handler.cancel()
        await asyncio.gather(*handlers)


@asynccontextmanager
async def answering(answer, hang_up=False, **changes):
    """A server that answers each request's head at once, and a client for it."""
    heads, writers, ended = [], [], asyncio.Queue()

    async def serve(reader, writer):
        writers.append(writer)
        try:
            while not (hang_up and heads):
                heads.append(await reader.readuntil(b"\r\n\r\n"))
                writer.write(answer)
                await reader.readexactly(int(re.search(rb"length: (\d+)", heads[-1])[1]))
        finally:
            ended.put_nowait(writers.index(writer))

    async with listening(serve) as host:
        with closing(HttpClient(HttpSettings(type="any", **changes))) as client:

            def post(body=b"{}", headers=None, url="http://{}/"):
                return client.request(locate(url.format(host)), headers or {}, body)

            yield SimpleNamespace(post=post, heads=heads, writers=writers, ended=ended)


@pytest.mark.parametrize(
    ("answer", "body", "connections"),
    [
        (WHOLE, b"hi", 1),
        (b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\nX: 1\r\n\r\n" + WHOLE, b"hi", 1),
        (CHUNKED + b"0\r\nX: trailer\r\n\r\n", b"hi", 1),
        (b"HTTP/1.1 204 No Content\r\n\r\n", b"", 1),
        (OK + b"Connection: close\r\nContent-Length: 2\r\n\r\nhi", b"hi", 2),
        (WHOLE.replace(b"1.1", b"1.0"), b"hi", 2),
        (WHOLE + b"HTTP/1.1 500 Second\r\nContent-Length: 1\r\n\r\n!", b"hi", 2),
        (WHOLE + b"HTTP/1.1 5", b"hi", 2),
        (WHOLE + b"junk", b"hi", 2),
        (OK + b"Content-Length: 200000\r\n\r\n" + b"x" * 200_000, b"", 2),
    ],
    ids=range(10),
)
async def test_a_connection_is_reused_only_after_one_clean_answer(answer, body, connections):
    async with answering(answer) as server:
        answers = [await server.post(), await server.post()]

    assert [(each.ok, each.body, each.header("x")) for each in answers] == [(True, body, None)] * 2
    assert len(server.writers) == connections


@pytest.mark.parametrize(("answer", "body"), [(OK + b"\r\nhi", b"hi"), (CHUNKED, b"")])
async def test_closing_ends_only_a_body_that_has_no_length(answer, body):
    async with answering(answer, hang_up=True) as server:
        assert (await server.post()).body == body


@pytest.mark.parametrize(
    "answer",
    [
        *(b"SSH-2.0\r\n", OK + b"X: " + b"x" * 200_000, b"HTTP/1.1 100 Go\r\n\r\n" * 10_000),
        b"HTTP/1.1 101 Up\r\nConnection: upgrade\r\nUpgrade: h2c\r\n\r\n",
    ],
    ids=["not HTTP", "endless header", "endless 1xx", "upgrade"],
)
async def test_an_answer_with_no_status_is_doubt_at_once(answer):
    async with answering(answer) as server:
        result = await server.post()

    assert (type(result), result.code) == (Unknown, "no_answer")


async def test_bytes_that_nobody_asked_for_end_an_idle_connection():
    async with answering(WHOLE, timeout="60s") as server:
        await server.post()
        server.writers[0].write(b"HTTP/1.1 408 Timeout\r\nContent-Length: 0\r\n\r\n")
        await asyncio.wait_for(server.ended.get(), 2)

        assert (await server.post()).status == 200


@pytest.mark.parametrize("status", [200, 413])
async def test_an_answer_may_come_before_the_body_is_written(status):
    async with answering(WHOLE.replace(b"200", b"%d" % status)) as server:
        answers = [await server.post(b"x" * 16_000_000), await server.post()]

    assert ([each.status for each in answers], len(server.writers)) == ([status] * 2, 2)


@pytest.mark.parametrize(("first", "second"), [(1, 1.5), (60, 0.2)])
async def test_each_request_on_a_connection_has_its_own_deadline(first, second):
    async def answer_once(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(WHOLE)
        await reader.read()

    async with listening(answer_once) as host:
        with closing(HttpClient(HttpSettings(type="any"))) as client:
            target = locate(f"http://{host}/")
            assert (await client.request(target, {}, deadline=time.monotonic() + first)).ok
            deadline = time.monotonic() + second
            result = await asyncio.wait_for(client.request(target, {}, deadline=deadline), 30)

    assert result == TIMED_OUT
    assert time.monotonic() > deadline - 0.01  # The loop's timers are whole milliseconds.


async def test_idle_connections_are_bounded():
    async with answering(WHOLE, concurrency=2) as server:
        for _ in range(2):
            await asyncio.gather(*(server.post() for _ in range(5)))

    assert len(server.writers) == 5 + 3


@pytest.mark.parametrize(
    "headers", [{"a": "1\r\nb: 2"}, {"a": "1\nb"}, {"a": "\0"}, {"a": "é"}, {"a: 1\r\nb": "2"}]
)
async def test_a_header_cannot_start_another(headers):
    async with answering(WHOLE) as server:
        assert (await server.post(headers=headers)).code == "invalid_header"
    assert server.writers == []


async def test_a_url_is_escaped_and_its_login_becomes_a_header():
    async with answering(WHOLE) as server:
        await server.post(url="http://ann:p%40ss@{}/a b\r\nX: 1?c d#e")

    lines = server.heads[0].split(b"\r\n")
    assert lines[0] == b"POST /a%20bX:%201?c%20d HTTP/1.1"
    assert b"authorization: Basic YW5uOnBAc3M=" in lines


@settings(max_examples=50, deadline=None, database=None)
@given(st.text())
def test_forms_are_as_the_standard_library_writes_them(text):
    assert encode_form({"a": text, "b": ""}).decode() == urlencode({"a": text, "b": ""})
    assert read_form(urlencode({"a": text, "b": ""})) == [("a", text), ("b", "")]


@pytest.mark.parametrize(
    ("new_fake", "call"),
    [(FakeTwilio, message(Channel.SMS, PHONE)), (FakeApns, message(Channel.PUSH, DEVICE))],
)
async def test_an_api_is_reached_through_the_proxy(build, authority, monkeypatch, new_fake, call):
    heads, replies = [], [b"407 Who", b"200 OK"]

    async def pipe(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)

    async def tunnel(reader, writer):
        heads.append(await reader.readuntil(b"\r\n\r\n"))
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", fake.port)
        writer.write(b"HTTP/1.1 %b\r\nContent-Length: 0\r\n\r\n" % replies.pop(0))
        with closing(far_writer):
            await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

    monkeypatch.setattr("providers.http.dialling.is_loopback", lambda host: False)
    async with new_fake(tls=authority.server("127.0.0.1")) as fake, listening(tunnel) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"http://ann:p%40ss@{proxy}")
        provider = build(fake.settings(ca_file=authority.file))
        refused, *tunnelled = [await provider.send(call) for _ in range(3)]
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        direct = await build(fake.settings(ca_file=authority.file)).send(call)

    assert (refused.code, [type(each) for each in (*tunnelled, direct)]) == (
        "proxy_failed",
        [Sent] * 3,
    )
    assert len(heads) == 2
    assert heads[1].startswith(b"CONNECT 127.0.0.1:%d HTTP/1.1\r\n" % fake.port)
    assert b"proxy-authorization: Basic YW5uOnBAc3M=" in heads[1]
