"""A detached process, remembered in a file so that a later command can find it again."""

import json
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from notify.stack.files import write_private
from notify.stack.interrupts import uninterrupted

POLL_SECONDS = 0.02
KILL_SECONDS = 10


class RecordedProcess:
    """Finds, signals and kills a process by its recorded pid and start time."""

    def __init__(self, record: Path) -> None:
        self._record = record
        self._child: subprocess.Popen[bytes] | None = None

    def remember(self, child: subprocess.Popen[bytes]) -> None:
        self._child = child
        started = _start_time(psutil.Process(child.pid))
        write_private(self._record, json.dumps({"pid": child.pid, "started": started}))

    def find(self) -> psutil.Process | None:
        """The process, if it lives. A stranger that has since been given its pid is not it."""
        if self._child:
            self._child.poll()  # Reaps it, if it has ended.
        with suppress(FileNotFoundError, psutil.NoSuchProcess, psutil.AccessDenied):
            recorded = json.loads(self._record.read_text())
            process = psutil.Process(recorded["pid"])
            if _start_time(process) == recorded["started"] and _lives(process):
                return process
        return None

    def send(self, number: signal.Signals) -> None:
        if process := self.find():
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def kill(self) -> None:
        if process := self.find():
            kill_family(process.pid)
        if self._child:
            self._child.poll()


@uninterrupted()
def kill_family(pid: int) -> None:
    family = []
    with suppress(psutil.NoSuchProcess):
        family.append(parent := psutil.Process(pid))
        parent.suspend()  # Or it could fork a child that we miss.
        family += parent.children(recursive=True)
    for member in family:
        with suppress(psutil.NoSuchProcess):
            member.kill()
    wait_until(lambda: not any(map(_lives, family)), KILL_SECONDS)


def wait_until(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(POLL_SECONDS)
    return True


def _lives(process: psutil.Process) -> bool:
    try:
        # A JVM shows as a zombie while its other threads still hold its ports and file locks.
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.NoSuchProcess:
        return False


def _start_time(process: psutil.Process) -> str:
    if sys.platform != "linux":
        return str(process.create_time())
    # Linux counts from boot, and its idea of when that was moves whenever the clock is set.
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{boot}+{process.create_time() - psutil.boot_time():.2f}"
