"""What the three servers share: a folder, a first-time setup, a log, and a life cycle."""

import re
import shutil
import signal
import subprocess
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from notify.stack.files import make_empty
from notify.stack.interrupts import uninterrupted
from notify.stack.process import RecordedProcess, wait_until
from schemas.errors import NotifyError

HOST = "127.0.0.1"
START_SECONDS = 90
STOP_SECONDS = 20
PROBE_SECONDS = 2
_ERROR_LINE = re.compile(r"FATAL|PANIC|ERROR|[Ee]rror:|Exception|Failed|Could not|Can't|Bad ")


class Server(ABC):
    """One detached server: installs, starts, probes and stops it."""

    stop_signal = signal.SIGTERM

    def __init__(self, directory: Path) -> None:
        self.name = directory.name
        self.directory = directory
        self.log = directory / "server.log"
        self._process = RecordedProcess(directory / "process.json")
        self._log_start = 0

    @property
    def running(self) -> bool:
        return self.pid is not None

    @property
    def pid(self) -> int | None:
        process = self._process.find()
        return process.pid if process else None

    def start(self) -> None:
        """Returns once the server answers. One node of a cluster needs a quorum for that."""
        try:
            if not self.running:
                self.install()
                self.prepare()
                self.launch()
            wait_until_ready([self])
        except BaseException:
            self.kill()
            raise

    def stop(self) -> None:
        """Stops gracefully, or by force if that takes too long."""
        stop_all([self])

    def kill(self) -> None:
        self._process.kill()

    @abstractmethod
    def install(self) -> None:
        """Finds the programs, downloading them if need be."""

    @abstractmethod
    def answers(self) -> bool:
        """Whether a client would be served now."""

    @abstractmethod
    def _create_data(self, parent: Path) -> None:
        """Makes a new `data` folder in `parent`."""

    @abstractmethod
    def _spawn_server(self) -> subprocess.Popen[bytes]: ...

    def prepare(self) -> None:
        """Creates the data folder on the side, so that a half-made one is never used."""
        self.directory.mkdir(exist_ok=True)
        self.log.touch(0o600)
        self._log_start = self.log.stat().st_size
        if not (self.directory / "data").exists():
            draft = self.directory / "draft"
            make_empty(draft)
            self._create_data(draft)
            (draft / "data").rename(self.directory / "data")
            shutil.rmtree(draft)

    @uninterrupted()  # A server that runs and is not yet recorded could never be found.
    def launch(self) -> None:
        self._process.remember(self._spawn_server())

    def ask_to_stop(self) -> None:
        self._process.send(self.stop_signal)
        self._process.send(signal.SIGCONT)  # A frozen server could not obey.

    def failure(self, what: str) -> NotifyError:
        with self.log.open(errors="replace") as log:
            log.seek(self._log_start)
            lines = [line.strip() for line in log if line.strip()]
        telling = [line for line in lines if _ERROR_LINE.search(line)] or lines
        quoted = "".join(f"\n  {line[:300]}" for line in telling[-3:])
        return NotifyError(f"{self.name} {what}.{quoted}", f"Its log is {self.log}")

    def _spawn(self, command: list[str], cwd: Path, **options: Any) -> subprocess.Popen[bytes]:
        options.setdefault("stdin", subprocess.DEVNULL)
        with self.log.open("ab") as log:
            try:
                return subprocess.Popen(
                    command, cwd=cwd, stdout=log, stderr=log, start_new_session=True, **options
                )
            except OSError as error:
                raise NotifyError(
                    f"{self.name} could not run {command[0]}: {error.strerror}.",
                    "Delete that program's folder from the cache, to have it downloaded again.",
                ) from error

    def _finish(self, setup: subprocess.Popen[bytes], stdin: bytes | None = None) -> None:
        setup.communicate(stdin)
        if setup.returncode:
            raise self.failure("could not create its data folder")


def wait_until_ready(servers: list[Server]) -> None:
    waiting = list(servers)

    def all_answer() -> bool:
        for server in servers:
            if not server.running:
                raise server.failure("stopped while starting")
        waiting[:] = [server for server in waiting if not server.answers()]
        return not waiting

    if not wait_until(all_answer, START_SECONDS):
        raise waiting[0].failure(f"did not answer within {START_SECONDS} s")


def stop_all(servers: list[Server]) -> None:
    try:
        for server in servers:
            server.ask_to_stop()
        wait_until(lambda: not any(server.running for server in servers), STOP_SECONDS)
    finally:
        kill_all(servers)


@uninterrupted()
def kill_all(servers: list[Server]) -> None:
    for server in servers:
        server.kill()
