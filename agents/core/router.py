"""Getting a command to the partition that it belongs to."""

from collections.abc import Callable

from agents.core.environment import Environment
from delivery import consent
from delivery.answers import claimed_id
from delivery.decision import Context
from delivery.identity import home_partition, notification_id
from schemas.commands import (
    Accept,
    AddCancelRule,
    Command,
    EndCall,
    GiveItem,
    JoinDigest,
    Reject,
    SealList,
    SetSwitch,
    StoreChunk,
    Suppress,
    Sweep,
    Unsuppress,
    encode_command,
)
from streams.client.publisher import Publisher
from streams.partition import Durable, Partition

Apply = Callable[[Partition, Command, Context], Durable | None]


def home_of(command: Command, partitions: int) -> int:
    if type(command) is Accept or type(command) is EndCall:
        key: str | None = command.notification_id
    elif isinstance(command, Reject):
        key = claimed_id(command)
        if key is None:
            return command.origin.partition
    elif isinstance(command, Suppress | Unsuppress | SetSwitch | AddCancelRule):
        key = consent.key_of(command)
    elif isinstance(command, Sweep):
        return command.partition
    elif isinstance(command, JoinDigest):
        key = command.terms.key
    elif isinstance(command, GiveItem):
        key = command.digest_key
    elif isinstance(command, StoreChunk | SealList):
        key = notification_id(command.tenant, command.key)
    else:
        key = command.notification_id
    return home_partition(key or "", partitions)


class Router:
    """A partition that this worker owns gets the command directly; any other, through Kafka."""

    apply: Apply

    def __init__(self, environment: Environment, publisher: Publisher) -> None:
        self._environment = environment
        self._publisher = publisher
        self._unconfirmed: dict[Durable, list[Command]] = {}

    def send(self, command: Command, context: Context) -> Durable:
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

    def _confirm(self, durable: Durable) -> None:
        commands = self._unconfirmed.pop(durable)
        if not durable.result():
            for command in commands:
                self.deliver(command, self._environment.context())

    def _forward(self, command: Command, home: int) -> Durable:
        topics = self._environment.setup.topics
        lane = topics.lanes[command.request.priority] if isinstance(command, Accept) else None
        return self._publisher.publish(lane or topics.control, home, None, encode_command(command))
