"""We write the message through aiosmtplib's protocol object, to know when it has been written."""

import asyncio
import socket

import pytest
from aiosmtplib import SMTP, SMTPServerDisconnected

from providers.adapters.smtp.pool import abort, hang_up


@pytest.fixture
async def ends():
    """A greeted client, and the reader and writer at the other end of its socket."""
    ours, theirs = socket.socketpair()
    reader, writer = await asyncio.open_connection(sock=theirs)
    writer.write(b"220 ready\r\n")
    client = SMTP(hostname=None, sock=ours, start_tls=False, local_hostname="test", timeout=10)
    await client.connect()
    yield client, reader, writer
    client.close()
    writer.close()


async def test_the_protocol_writes_bytes_unchanged_and_reads_the_reply_to_them(ends):
    client, reader, writer = ends
    writer.write(b"354 go on\r\n")
    assert (await client.execute_command(b"DATA")).code == 354

    client.protocol.write(b"..dot\r\n.\r\n")
    writer.write(b"250 queued\r\n")
    reply = await client.protocol.read_response()

    assert await reader.readuntil(b"\r\n.\r\n") == b"DATA\r\n..dot\r\n.\r\n"
    assert (reply.code, reply.message) == (250, "queued")


async def test_a_lost_connection_ends_the_wait_for_a_reply(ends):
    client, _, writer = ends
    writer.close()

    with pytest.raises(SMTPServerDisconnected):
        await client.protocol.read_response()


@pytest.mark.parametrize(("end", "last_words"), [(hang_up, b"QUIT\r\n"), (abort, b"")])
async def test_a_connection_can_be_ended_without_waiting(ends, end, last_words):
    client, reader, _ = ends

    end(client)

    assert await reader.read() == last_words
    assert not client.is_connected
