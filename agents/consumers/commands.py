"""The agent of the command topics: apply each command on its own partition."""

from collections.abc import Sequence

import msgspec

from agents.core.dedup import first_time
from agents.core.environment import Environment
from agents.core.lifecycle import Lifecycle
from agents.handlers.acceptance import Acceptance
from agents.handlers.cancels import Cancels
from agents.handlers.digests import Digests
from agents.handlers.lists import Lists
from agents.handlers.receipts import Receipts
from agents.handlers.repairs import Repairs
from agents.tables import CONSENT, NOTIFICATIONS
from delivery import consent, decide
from delivery.decision import Context
from delivery.partitioning import home_of
from schemas.commands import (
    AcceptRequest,
    ApplyReceipt,
    Cancel,
    Command,
    ConsentCommand,
    DigestCommand,
    EndCall,
    Erase,
    Redrive,
    Reject,
    SealList,
    StoreChunk,
    Sweep,
    decode_command,
)
from schemas.vocabulary import Origin
from streams.client.connection import KafkaRecord
from streams.partition import CommitFuture, Partition


class Commands:
    def __init__(
        self,
        environment: Environment,
        lifecycle: Lifecycle,
        cancels: Cancels,
        digests: Digests,
        lists: Lists,
    ) -> None:
        self._environment, self._lifecycle, self._cancels = environment, lifecycle, cancels
        self._digests, self._lists = digests, lists
        self._acceptance = Acceptance(environment, lifecycle)
        self._receipts = Receipts(environment, lifecycle)
        self._repairs = Repairs(environment, lifecycle)

    def __call__(self, partition: Partition, records: Sequence[KafkaRecord]) -> set[CommitFuture]:
        context = self._environment.context()
        results = (self.apply(partition, self._read(record), context) for record in records)
        return {durable for durable in results if durable}

    def apply(
        self, partition: Partition, command: Command, context: Context
    ) -> CommitFuture | None:
        """A future, if the command goes on after this returns."""
        lifecycle = self._lifecycle
        match command:
            case AcceptRequest():
                self._acceptance.accept(partition, command, context)
            case EndCall():
                state = partition[NOTIFICATIONS].get(command.notification_id)
                reference, outcome = command.reference, command.outcome
                lifecycle.step(partition, state, context, decide.end_call, reference, outcome)
            case ApplyReceipt():
                self._receipts.apply(partition, command, context)
            case Reject():
                self._acceptance.reject(partition, command, context)
            case Cancel():
                self._cancels.cancel(partition, command, context)
            case Sweep():
                return self._cancels.sweep(partition, command)
            case Redrive() | Erase():
                self._repairs.apply(partition, command, context)
            case StoreChunk() | SealList():
                self._lists.apply(partition, command, context)
            case _ if isinstance(command, DigestCommand):
                self._digests.apply(partition, command, context)
            case _:
                self._change_consent(partition, command, context)
        return None

    def _change_consent(
        self, partition: Partition, command: ConsentCommand, context: Context
    ) -> None:
        key = consent.key_of(command)
        if first_time(partition, consent.name_of(command), context):
            row, event = consent.change(partition[CONSENT].get(key), command, context.now)
            partition[CONSENT].put(key, row)
            self._environment.log(partition, event)

    def _read(self, record: KafkaRecord) -> Command:
        """Only we write these topics, but a stray record must not stop a partition."""
        try:
            command = decode_command(record.value or b"")
            partitions = self._environment.setup.config.kafka.partitions
            if home_of(command, partitions) == record.partition:
                return command
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            pass
        origin = Origin(record.topic, record.partition, record.offset)
        return Reject(origin, "invalid_command", "the record is not a command for this partition")
