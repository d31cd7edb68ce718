"""The agent of the command topics, which carry commands to their home partitions."""

from collections.abc import Sequence

import msgspec

from agents.core.context import NewContext
from agents.handlers.commands import CommandHandlers
from delivery.identity import record_fingerprint
from delivery.partitioning import home_of
from schemas.commands import Command, Reject, decode_command
from streams.client.connection import KafkaRecord
from streams.partition import Partition
from streams.positions import CommitFuture


class CommandsAgent:
    """Applies the commands of operators and of other workers."""

    def __init__(self, handlers: CommandHandlers, new_context: NewContext) -> None:
        self._handlers, self._new_context = handlers, new_context

    def __call__(self, partition: Partition, records: Sequence[KafkaRecord]) -> set[CommitFuture]:
        context = self._new_context()
        partitions = context.policy.config.kafka.partitions
        commands = (_read(partition, record, partitions) for record in records)
        results = (self._handlers.apply(partition, command, context) for command in commands)
        return {future for future in results if future}


def _read(partition: Partition, record: KafkaRecord, partitions: int) -> Command:
    """Only we write these topics, but a stray record must not stop a partition."""
    try:
        command = decode_command(record.value or b"")
        if home_of(command, partitions) == record.partition:
            return command
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        pass
    cause = "the record is not a command for this partition"
    fingerprint = record_fingerprint(record.timestamp, record.value)
    return Reject(partition.origin_of(record), "invalid_command", cause, fingerprint=fingerprint)
