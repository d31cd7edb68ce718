"""A local stack, a configuration for it, and the service running on both."""

import asyncio
import os
import secrets
import socket
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import aiohttp
import yaml

from notify.stack import Endpoints, Stack, running_bootstrap
from notify.stack.files import write_private
from notify.stack.interrupts import uninterrupted
from notify.stack.process import kill_family
from schemas.errors import NotifyError

_LOOPBACK = "http://127.0.0.1:"
_START_TIMEOUT, _STOP_TIMEOUT = 90, 10


@contextmanager
def local_stack(directory: Path) -> Iterator[Endpoints]:
    """It stops the servers afterwards, unless they were running before."""
    stack = Stack(directory)
    was_running = running_bootstrap(directory)
    try:
        yield stack.up()
    finally:
        if not was_running:
            with uninterrupted():
                stack.down()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def require_free(port: int) -> None:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        raise NotifyError(
            f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}.",
            "Stop what is using it, or choose another with -p.",
        ) from None


@contextmanager
def scratch_directory() -> Iterator[Path]:
    folder = TemporaryDirectory(prefix="notify-demo-")
    try:
        yield Path(folder.name)
    finally:
        with uninterrupted():
            folder.cleanup()


def write_config(path: Path, endpoints: Endpoints, port: int, settings: dict[str, Any]) -> None:
    """Write `settings` with the local servers' addresses. If that changes nothing, skip it."""
    document = {"hash_key": secrets.token_urlsafe(32), "state_dir": "./state", **settings}
    if (document.get("domain") or _LOOPBACK).startswith(_LOOPBACK):
        document["domain"] = f"{_LOOPBACK}{port}"
    kafka, pools = document.get("kafka") or {}, document.get("dbpools") or {}
    document["kafka"] = {"partitions": 4, **kafka, "bootstrap": endpoints.kafka}
    document["redis"] = {"url": endpoints.redis}
    document["dbpools"] = {**pools, "main": endpoints.postgres}
    if document != settings:
        write_private(path, yaml.safe_dump(document, sort_keys=False))


@asynccontextmanager
async def running_service(
    config: Path, port: int, log: Path, *options: str
) -> AsyncIterator[asyncio.subprocess.Process]:
    with log.open("ab") as output:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "notify", "run", "-f", str(config), "-p", str(port)),
            *options,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    try:
        await _until_ready(process, port, log)
        yield process
    finally:
        await _stop(process)


async def _stop(process: asyncio.subprocess.Process) -> None:
    """By force after a while, or on another Ctrl-C: left alone, it would wait long for Kafka."""
    try:
        with suppress(ProcessLookupError, TimeoutError):
            process.terminate()
            await asyncio.wait_for(process.wait(), _STOP_TIMEOUT)
    finally:
        if process.returncode is None:
            kill_family(process.pid)


async def _until_ready(process: asyncio.subprocess.Process, port: int, log: Path) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(_START_TIMEOUT), aiohttp.ClientSession() as session:
            while process.returncode is None:
                # Before this log line, another program may hold the port, and never answer.
                if "service.started" in log.read_text():
                    with suppress(aiohttp.ClientError):
                        async with session.get(f"{_LOOPBACK}{port}/health/ready") as response:
                            if response.ok:
                                return
                await asyncio.sleep(0.1)
    ending = "\n".join(log.read_text().splitlines()[-5:])
    raise NotifyError(f"The service did not start:\n{ending}", f"Its log is {log}.")
