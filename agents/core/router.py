"""Getting a command to the partition that it belongs to."""

from collections.abc import Callable

from agents.core.environment import Environment
from delivery.decision import Context
from delivery.partitioning import home_of
from schemas.commands import (
    AcceptRequest,
    Command,
    encode_command,
)
from streams.client.publisher import Publisher
from streams.partition import CommitFuture, Partition

Apply = Callable[[Partition, Command, Context], CommitFuture | None]


class Router:
    """A partition that this worker owns gets the command directly; any other, through Kafka."""

    apply: Apply

    def __init__(self, environment: Environment, publisher: Publisher) -> None:
        self._environment = environment
        self._publisher = publisher
        self._unconfirmed: dict[CommitFuture, list[Command]] = {}

    def send(self, command: Command, context: Context) -> CommitFuture:
        """For a command made from an input record, which is read again if this comes to nothing."""
        home = home_of(command, self._environment.setup.config.kafka.partitions)
        partition = self._environment.partitions.get(home)
        if partition is None:
            return self._forward(command, home)
        return self.apply(partition, command, context) or partition.committed()

    def deliver(self, command: Command, context: Context) -> None:
        """For news that exists nowhere else. It is kept until Kafka has it."""
        durable = self.send(command, context)
        if durable not in self._unconfirmed:
            self._unconfirmed[durable] = []
            durable.add_done_callback(self._confirm)
        self._unconfirmed[durable].append(command)

    @property
    def settled(self) -> bool:
        return not self._unconfirmed

    @property
    def unconfirmed(self) -> list[Command]:
        return [command for commands in self._unconfirmed.values() for command in commands]

    @property
    def congested(self) -> bool:
        partitions = self._environment.partitions.values()
        return self._publisher.full or any(partition.full for partition in partitions)

    def _confirm(self, durable: CommitFuture) -> None:
        commands = self._unconfirmed.pop(durable)
        if not durable.result():
            for command in commands:
                self.deliver(command, self._environment.context())

    def _forward(self, command: Command, home: int) -> CommitFuture:
        topics = self._environment.setup.topics
        lane = (
            topics.lanes[command.request.priority] if isinstance(command, AcceptRequest) else None
        )
        return self._publisher.publish(lane or topics.control, home, None, encode_command(command))
