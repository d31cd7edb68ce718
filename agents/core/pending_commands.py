"""Commands for other partitions, sent through a transactional outbox.

Writing to another partition inside a transaction would let one dead worker stall the rest. So the
command is stored as a row in the same transaction as its cause, and the relay sends it afterwards.
"""

from agents.stores import PENDING_COMMANDS
from delivery.decision import Context
from schemas.auxiliary import PendingCommand
from schemas.commands import Command
from streams.partition import Partition


def send_after_commit(partition: Partition, command: Command, context: Context) -> None:
    name = "".join(f"{int(context.random() * 2**48):012x}" for _ in range(2))
    PENDING_COMMANDS.put(partition, name, PendingCommand(context.now, command))
