"""The service's own log: one JSON object a line, on standard output."""

import asyncio
import atexit
import logging
import os
import select
import stat
import sys
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import msgspec
import structlog

_FLUSH_AFTER = 0.05
_encode = msgspec.json.Encoder(enc_hook=repr).encode


class _BufferedOutput:
    """Buffers log lines, so that a busy worker makes one system call for many."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._waiting = bytearray()
        # Processes share the output, and writes to a pipe interleave if they are larger.
        is_file = stat.S_ISREG(os.fstat(descriptor).st_mode)
        self._largest = 64 * 1024 if is_file else select.PIPE_BUF

    def write(self, line: bytes) -> None:
        if len(self._waiting) + len(line) >= self._largest:
            self.flush()
        first = not self._waiting
        self._waiting += line + b"\n"
        if first:
            try:
                asyncio.get_running_loop().call_later(_FLUSH_AFTER, self.flush)
            except RuntimeError:
                self.flush()

    debug = info = warning = error = critical = write

    def flush(self) -> None:
        waiting, self._waiting = self._waiting, bytearray()
        with suppress(OSError):  # A full disk or a closed pipe must not stop delivery.
            while waiting:
                del waiting[: os.write(self._descriptor, waiting)]


class _LibraryHandler(logging.Handler):
    """Passes libraries' errors to our log, without their arguments."""

    def emit(self, record: logging.LogRecord) -> None:
        # The template alone: a library's arguments can be records or requests.
        error = record.exc_info[1] if record.exc_info else None
        structlog.get_logger().error(
            "library.error",
            logger=record.name,
            message=str(record.msg).splitlines()[0][:200],
            error=type(error).__name__ if error else None,
        )


def configure_logging(labels: dict[str, str] | None = None, *, quiet: bool = False) -> None:
    """`quiet` is for commands, which keep standard output for their results."""
    lines = _BufferedOutput((sys.stderr if quiet else sys.stdout).fileno())
    atexit.register(lines.flush)
    labels = labels or {}

    def render(logger: object, level: str, fields: Any) -> bytes:
        return _encode({"at": datetime.now(UTC), "level": level, **labels, **fields})

    structlog.configure(
        processors=[render],
        wrapper_class=structlog.make_filtering_bound_logger("error" if quiet else "info"),
        logger_factory=lambda *names: lines,
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(level=logging.ERROR, handlers=[_LibraryHandler()], force=True)
    # It reports every retry of a connection. We report the outage, once.
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
