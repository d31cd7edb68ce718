"""The agent of the command topics, which carry commands to their home partitions."""

from collections.abc import Sequence

import msgspec

from agents.core.context import NewContext
from agents.handlers.commands import CommandHandlers
from delivery.partitioning import home_of
from schemas.commands import Command, Reject, decode_command
from schemas.vocabulary import Origin
from streams.client.connection import KafkaRecord
from streams.partition import CommitFuture, Partition


class CommandsAgent:
    """Applies the commands of operators and of other workers."""

    def __init__(self, handlers: CommandHandlers, new_context: NewContext) -> None:
        self._handlers, self._new_context = handlers, new_context

    def __call__(self, partition: Partition, records: Sequence[KafkaRecord]) -> set[CommitFuture]:
        context = self._new_context()
        partitions = context.policy.config.kafka.partitions
        commands = (_read(record, partitions) for record in records)
        results = (self._handlers.apply(partition, command, context) for command in commands)
        return {future for future in results if future}


def _read(record: KafkaRecord, partitions: int) -> Command:
    """Only we write these topics, but a stray record must not stop a partition."""
    try:
        command = decode_command(record.value or b"")
        if home_of(command, partitions) == record.partition:
            return command
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        pass
    origin = Origin(record.topic, record.partition, record.offset)
    return Reject(origin, "invalid_command", "the record is not a command for this partition")
