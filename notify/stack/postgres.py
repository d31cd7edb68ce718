"""The local Postgres.

Postgres refuses to run as root, so root runs it as `nobody`, who may be unable to enter the stack's
directory or the cache. No permission of the user's is loosened for that: the programs go to a
system folder that only root can write, and the data is reached through an inherited descriptor.
"""

import os
import pwd
import signal
import stat
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from notify.stack.cache import cache_directory
from notify.stack.conda import POSTGRES, conda_prefix
from notify.stack.files import write_private
from notify.stack.layout import Layout
from notify.stack.server import HOST, PROBE_SECONDS, Server
from schemas.errors import NotifyError

SYSTEM_CACHE = Path("/var/cache/notify")
SETTINGS = {
    "listen_addresses": HOST,
    "unix_socket_directories": "",
    "shared_buffers": "256MB",
    "max_wal_size": "4GB",
}


class PostgresServer(Server):
    """Runs Postgres, with one database and one user, both named `notify`."""

    stop_signal = signal.SIGINT  # On SIGTERM it would wait for every client to leave.

    def __init__(self, directory: Path, layout: Layout) -> None:
        super().__init__(directory)
        self._layout = layout
        self._stand_in = pwd.getpwnam("nobody") if os.geteuid() == 0 else None

    @property
    def url(self) -> str:
        password, address = self._layout.postgres_password, self._layout.address("postgres")
        return f"postgresql://notify:{password}@{address}/notify"

    def install(self) -> None:
        hidden = self._stand_in and not _anyone_can_enter(cache_directory())
        self._programs = conda_prefix(POSTGRES, SYSTEM_CACHE if hidden else None) / "bin"

    def answers(self) -> bool:
        import psycopg  # Slow to import, and Kafka's tools do not need it.

        try:
            psycopg.connect(self.url, connect_timeout=PROBE_SECONDS, sslmode="disable").close()
        except psycopg.OperationalError:
            return False
        return True

    def _create_data(self, parent: Path) -> None:
        (parent / "data").mkdir(0o700)
        write_private(parent / "password", self._layout.postgres_password)
        if self._stand_in:
            for name in ("data", "password"):
                os.chown(parent / name, self._stand_in.pw_uid, self._stand_in.pw_gid)
        login = ["--username=notify", "--pwfile=password", "--auth=scram-sha-256"]
        self._finish(self._run("initdb", [*login, "--encoding=UTF8", "--locale=C"], parent))
        single_user = ["--single", "-c", "exit_on_error=on", "postgres"]
        self._finish(
            self._run("postgres", single_user, parent, stdin=subprocess.PIPE),
            b"CREATE DATABASE notify\n",
        )

    def _spawn_server(self) -> subprocess.Popen[bytes]:
        self._drop_lock_of_zombie()
        settings = SETTINGS | {"port": str(self._layout.ports["postgres"])}
        arguments = [f"--{name}={value}" for name, value in settings.items()]
        return self._run("postgres", arguments, self.directory)

    def _drop_lock_of_zombie(self) -> None:
        """Postgres takes a killed server for a live one until it is reaped, which may be never."""
        lock = self.directory / "data/postmaster.pid"
        with suppress(FileNotFoundError, ValueError, psutil.Error):
            holder = psutil.Process(int(lock.read_text().partition("\n")[0]))
            if holder.status() == psutil.STATUS_ZOMBIE:
                lock.unlink()

    def _run(
        self, program: str, arguments: list[str], parent: Path, **options: Any
    ) -> subprocess.Popen[bytes]:
        """Starts a Postgres program on the `data` folder in `parent`."""
        descriptor = os.open(parent, os.O_RDONLY)
        try:
            if user := self._stand_in:
                parent.chmod(0o711)
                options |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
            data = f"{_path_for_stand_in(parent, descriptor) if user else parent}/data"
            return self._spawn(
                [str(self._programs / program), *arguments],
                parent,
                # The user's own PG* variables are for another server. macOS needs a locale.
                env={"PGDATA": data, "LC_ALL": "C", "PATH": os.defpath},
                pass_fds=[descriptor] if user else [],
                **options,
            )
        finally:
            os.close(descriptor)


def _path_for_stand_in(folder: Path, descriptor: int) -> Path:
    if sys.platform == "linux":
        # Opening this checks the folder's own permissions, and none of those above it.
        return Path(f"/proc/self/fd/{descriptor}")
    if _anyone_can_enter(folder):
        return folder
    raise NotifyError(
        f"Postgres does not run as root, and no other user can reach {folder}.",
        "Run without sudo.",
    )


def _anyone_can_enter(folder: Path) -> bool:
    existing = (path for path in (folder, *folder.parents) if path.exists())
    return all(path.stat().st_mode & stat.S_IXOTH for path in existing)
