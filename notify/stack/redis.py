"""The local Redis."""

import socket
import subprocess
from pathlib import Path

from notify.stack.conda import REDIS, conda_prefix
from notify.stack.layout import Layout
from notify.stack.server import HOST, PROBE_SECONDS, Server


class RedisServer(Server):
    """Runs Redis, with an append-only file so that its data outlasts a restart."""

    def __init__(self, directory: Path, layout: Layout) -> None:
        super().__init__(directory)
        self._layout = layout

    def install(self) -> None:
        self._program = conda_prefix(REDIS) / "bin/redis-server"

    def answers(self) -> bool:
        try:
            with socket.create_connection((HOST, self._port), PROBE_SECONDS) as connection:
                connection.sendall(b"PING\r\n")
                return connection.recv(64) == b"+PONG\r\n"
        except OSError:
            return False

    @property
    def _port(self) -> int:
        return self._layout.ports["redis"]

    def _create_data(self, parent: Path) -> None:
        (parent / "data").mkdir()

    def _spawn_server(self) -> subprocess.Popen[bytes]:
        address = ["--bind", HOST, "--port", str(self._port)]
        persistence = ["--appendonly", "yes", "--save", ""]
        return self._spawn([str(self._program), *address, *persistence], self.directory / "data")
