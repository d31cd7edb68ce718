"""One node of the local Kafka cluster: a broker and a KRaft controller in one process."""

import subprocess
from pathlib import Path

from notify.stack.files import write_private
from notify.stack.java import BROKER_OPTIONS, TOOL_OPTIONS, java_command
from notify.stack.kafka_probe import live_brokers
from notify.stack.kafka_security import KafkaSecurity
from notify.stack.layout import Layout
from notify.stack.server import Server

SETTINGS = {
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SECURE:SASL_SSL",
    # Relative, so that no character of the directory's name needs escaping.
    "log.dirs": "data",
    "auto.create.topics.enable": "false",
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "offsets.topic.num.partitions": 3,
    "transaction.state.log.num.partitions": 3,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
    # How long a killed node keeps its partitions, and is refused when it comes back.
    "broker.session.timeout.ms": 3000,
    "broker.heartbeat.interval.ms": 250,
    "log.cleaner.dedupe.buffer.size": 32 * 1024 * 1024,
    "num.network.threads": 2,
    "num.io.threads": 4,
}
SECURE_SETTINGS = {
    "sasl.enabled.mechanisms": "SCRAM-SHA-512",
    "listener.name.secure.scram-sha-512.sasl.jaas.config": (
        "org.apache.kafka.common.security.scram.ScramLoginModule required;"
    ),
    "ssl.keystore.type": "PEM",
    "ssl.keystore.location": "keystore.pem",
}


class KafkaServer(Server):
    """Formats, configures and runs one Kafka node."""

    def __init__(
        self, directory: Path, layout: Layout, node: int, secure: KafkaSecurity | None
    ) -> None:
        super().__init__(directory)
        self._layout = layout
        self._node = node
        self._secure = secure

    def install(self) -> None:
        self._java = java_command()

    def answers(self) -> bool:
        return self._node in self.live_brokers()

    def live_brokers(self) -> set[int]:
        return live_brokers(self._layout.ports[self.name])

    def _create_data(self, parent: Path) -> None:
        command = [*self._java, *TOOL_OPTIONS, "kafka.tools.StorageTool", "format"]
        command += ["--config", self._configure(parent), "--cluster-id", self._layout.cluster_id]
        if self._layout.scram_login:
            command += ["--add-scram", self._layout.scram_login]
        self._finish(self._spawn(command, parent))

    def _spawn_server(self) -> subprocess.Popen[bytes]:
        command = [*self._java, *BROKER_OPTIONS, "kafka.Kafka", self._configure(self.directory)]
        return self._spawn(command, self.directory)

    def _configure(self, folder: Path) -> str:
        settings = SETTINGS | self._cluster_settings()
        if self._secure:
            write_private(folder / "keystore.pem", self._secure.key_store())
            settings |= SECURE_SETTINGS
        path = folder / "server.properties"
        path.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        return path.name

    def _cluster_settings(self) -> dict[str, object]:
        address, brokers = self._layout.address, self._layout.brokers
        listeners = f"PLAINTEXT://{address(self.name)}"
        if self._secure:
            listeners += f",SECURE://{address(f'{self.name}-secure')}"
        voters = (f"{node}@{address(f'kafka-{node}-controller')}" for node in range(1, brokers + 1))
        replicas = min(brokers, 3)
        in_sync = max(replicas - 1, 1)
        return {
            "node.id": self._node,
            "listeners": f"{listeners},CONTROLLER://{address(f'{self.name}-controller')}",
            "advertised.listeners": listeners,
            "controller.quorum.voters": ",".join(voters),
            "default.replication.factor": replicas,
            "offsets.topic.replication.factor": replicas,
            "transaction.state.log.replication.factor": replicas,
            "min.insync.replicas": in_sync,
            "transaction.state.log.min.isr": in_sync,
        }
