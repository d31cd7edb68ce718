"""Ctrl-C, and the signals that mean the same, must never strand a detached server."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


def stop_as_on_ctrl_c() -> None:
    """Being terminated, or losing the terminal, must stop the servers too."""
    # A script's background job starts with SIGINT ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, _interrupt)
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # As under nohup.
        signal.signal(signal.SIGHUP, _interrupt)


def _interrupt(*frame: object) -> None:
    signal.raise_signal(signal.SIGINT)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Holds Ctrl-C back until the block ends. A signal mask would be inherited by the servers."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    held: list[int] = []
    before = signal.signal(signal.SIGINT, lambda number, frame: held.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
        if held:
            signal.raise_signal(signal.SIGINT)
