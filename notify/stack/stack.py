"""Kafka, Postgres and Redis, started and stopped together, with their data in one directory."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from notify.stack.files import locked
from notify.stack.interrupts import uninterrupted
from notify.stack.kafka import KafkaServer
from notify.stack.kafka_security import KafkaSecurity
from notify.stack.layout import Layout
from notify.stack.postgres import PostgresServer
from notify.stack.process import wait_until
from notify.stack.redis import RedisServer
from notify.stack.server import START_SECONDS, Server, kill_all, stop_all, wait_until_ready
from schemas.errors import NotifyError


@dataclass(frozen=True)
class Endpoints:
    kafka: str
    postgres: str
    redis: str
    kafka_secure: str | None = None


class Stack:
    """Starts and stops detached servers. Any later `Stack` on the same directory finds them."""

    def __init__(
        self, directory: Path, *, brokers: int = 1, secure: KafkaSecurity | None = None
    ) -> None:
        if brokers < 1:
            raise ValueError("a stack needs at least one broker")
        self.directory = directory.resolve()
        self._secure = secure
        self._wanted = Layout(brokers, secure.scram_login() if secure else None)
        self._adopt(Layout.load(self.directory) or self._wanted)

    def up(self) -> Endpoints:
        """Starts whatever is not running, and returns when every server answers."""
        with locked(self.directory, mode=0o700):
            self._refresh()
            self._require_same_shape()
            try:
                self._start()
            except BaseException:
                kill_all(list(self.servers.values()))
                raise
        return Endpoints(
            kafka=self._layout.bootstrap(),
            postgres=self._postgres.url,
            redis=f"redis://{self._layout.address('redis')}",
            kafka_secure=self._layout.bootstrap("-secure") if self._secure else None,
        )

    def down(self) -> None:
        """Stops every server. The data stays."""
        if Layout.load(self.directory) is None:
            return
        with locked(self.directory, mode=0o700):
            self._refresh()
            stop_all(list(self.servers.values()))

    def _refresh(self) -> None:
        """Another process may have made this stack, or moved its ports, since we last looked."""
        saved = Layout.load(self.directory)
        if saved and saved != self._layout:
            self._adopt(saved)

    def _adopt(self, layout: Layout) -> None:
        self._layout = layout
        self._postgres = PostgresServer(self.directory / "postgres", layout)
        self._brokers = [
            KafkaServer(self.directory / f"kafka-{node}", layout, node, self._secure)
            for node in range(1, layout.brokers + 1)
        ]
        servers = [self._postgres, RedisServer(self.directory / "redis", layout), *self._brokers]
        self.servers: dict[str, Server] = {server.name: server for server in servers}

    def _require_same_shape(self) -> None:
        made, wanted = self._layout, self._wanted
        if (made.brokers, made.scram_login) != (wanted.brokers, wanted.scram_login):
            raise NotifyError(
                f"The stack in {self.directory} was made with other brokers or another login.",
                "Choose another directory, or stop that stack and delete its directory.",
            )

    def _start(self) -> None:
        stopped = [server for server in self.servers.values() if not server.running]
        if len(stopped) == len(self.servers):
            self._layout.choose_ports()
            self._layout.save(self.directory)
        for server in stopped:
            server.install()
        with uninterrupted(), ThreadPoolExecutor() as pool:
            list(pool.map(Server.prepare, stopped))
        # On this thread, so that nothing can be launched after Ctrl-C has cleaned up.
        for server in stopped:
            server.launch()
        wait_until_ready(list(self.servers.values()))
        if not wait_until(self._brokers_know_each_other, START_SECONDS):
            raise self._brokers[0].failure("did not form a cluster with the other brokers")

    def _brokers_know_each_other(self) -> bool:
        return all(len(broker.live_brokers()) == len(self._brokers) for broker in self._brokers)


def running_bootstrap(directory: Path) -> str | None:
    """The Kafka address of the stack in this directory, if a broker of it is running."""
    layout = Layout.load(directory)
    if layout and any(broker.running for broker in Stack(directory)._brokers):
        return layout.bootstrap()
    return None
