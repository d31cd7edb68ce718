import asyncio
import time
from datetime import timedelta
from email.utils import formatdate

import pytest

from notify.testing.rig import message
from providers.http import pool
from providers.http.status import retry_after
from schemas.outcomes import Fault, Sent
from schemas.vocabulary import Channel
from tests.fakes import FakeTwilio

TEXT = message(Channel.SMS, "+12025550123")


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        *(("120", 120), ("1.5", 1.5), ("0", 1), ("9" * 19, 3600)),
        *((None, 5), ("-3", 5), ("nan", 5), ("soon", 5), ("1 Jan 99999999999 00:00 GMT", 5)),
        ("Sun, 06 Nov 1994 08:49:37 GMT", 1),
    ],
)
def test_retry_after_is_bounded(header, seconds):
    assert retry_after(header) == timedelta(seconds=seconds)


def test_retry_after_may_be_a_date():
    assert 88 < retry_after(formatdate(time.time() + 90, usegmt=True)).total_seconds() <= 90


async def test_a_certificate_must_come_from_a_trusted_authority(build, authority):
    async with FakeTwilio(tls=authority.server("127.0.0.1")) as twilio:
        untrusted = await build(twilio.settings()).send(TEXT)
        trusted = await build(twilio.settings(ca_file=authority.file)).send(TEXT)

    assert (untrusted.fault, untrusted.code) == (Fault.PROVIDER, "tls_failed")
    assert isinstance(trusted, Sent)
    assert twilio.requests == 1


async def test_a_handshake_that_stalls_is_a_failure_and_not_doubt(build, twilio):
    held = []
    silent = await asyncio.start_server(lambda _, writer: held.append(writer), "127.0.0.1", 0)
    url = f"https://127.0.0.1:{silent.sockets[0].getsockname()[1]}"

    outcome = await build(twilio.settings(base_url=url, timeout="600ms")).send(TEXT)

    for each in (*held, silent):
        each.close()
    assert (outcome.fault, outcome.code) == (Fault.PROVIDER, "connect_timeout")


async def test_an_idle_connection_is_closed_from_our_side(build, twilio, monkeypatch):
    monkeypatch.setattr(pool, "IDLE_SECONDS", 0.05)
    closed = asyncio.Event()

    async def serve(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 201 Created\r\nContent-Length: 2\r\n\r\n{}")
        await reader.read()
        writer.close()
        closed.set()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        await build(twilio.settings(base_url=url)).send(TEXT)

        assert await asyncio.wait_for(closed.wait(), 3)
