import asyncio
import inspect
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from tempfile import TemporaryFile

TIMEOUT = float(os.environ.get("NOTIFY_TEST_TIMEOUT", 60))


async def eventually(condition, timeout=TIMEOUT, every=0.05):
    """The condition's first true value."""
    deadline = time.monotonic() + timeout
    while True:
        asked_at = time.monotonic()
        value = condition()
        value = await value if inspect.isawaitable(value) else value
        if value:
            return value
        assert time.monotonic() < deadline, f"not true within {timeout} s"
        # A costly check must not take the cores from the work that it waits for.
        await asyncio.sleep(max(every, min(2 * (time.monotonic() - asked_at), 0.5)))


def spawn(command, stdin, stdout, stderr, env=None, forks=None):
    """In a process group of its own. Given a fork server, a Python program is forked from it."""
    if forks and command[0] == sys.executable:
        files = {0: stdin.fileno(), 1: stdout.fileno(), 2: stderr.fileno()}
        return forks.popen(command, files, env)
    return subprocess.Popen(
        [str(word) for word in command],
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        env={**os.environ, **(env or {})},
        start_new_session=True,
    )


async def run_to_end(command, stdin=b"", forks=None):
    """Its exit status, standard output and standard error."""
    with TemporaryFile() as given, TemporaryFile() as output, TemporaryFile() as error:
        given.write(stdin)
        given.seek(0)
        process = spawn(command, given, output, error, forks=forks)
        try:
            while process.poll() is None:
                await asyncio.sleep(0.02)
        finally:
            process.send_signal(signal.SIGKILL)
        output.seek(0)
        error.seek(0)
        return process.returncode, output.read().decode(), error.read().decode()


class Process:
    """A program in a process group of its own, with its output in a file."""

    def __init__(self, command, output, env=None, forks=None):
        self.output = output
        with open(os.devnull) as nothing, output.open("wb") as file:
            self.popen = spawn(command, nothing, file, file, env, forks)

    @property
    def running(self):
        return self.popen.poll() is None

    @property
    def text(self):
        return self.output.read_text()

    def lines(self, event):
        lines = self.text.split("\n")[:-1]
        return [json.loads(line) for line in lines if f'"event":"{event}"' in line]

    def signal(self, number):
        with suppress(ProcessLookupError):
            os.killpg(self.popen.pid, number)

    def kill(self):
        self.signal(signal.SIGKILL)
        self.popen.wait()

    async def stop(self):
        self.popen.terminate()
        await eventually(lambda: not self.running)
        assert self.popen.returncode == 0, self.text[-2000:]
