"""How many notifications each cancel command has ended on a partition.

A gate often ends them before the command's sweep does, so the sweep cannot do the counting.
"""

from datetime import datetime

from agents.core.dedup import COMMAND_LIFETIME
from agents.stores import CANCEL_COUNTS
from delivery import gates
from schemas.auxiliary import CancelledSoFar
from schemas.vocabulary import Error
from streams.partition import Partition


def count_cancelled(partition: Partition, cancellation: Error, now: datetime) -> None:
    name = cancellation.message  # It names the command.
    so_far = CANCEL_COUNTS.get(partition, name)
    count = so_far.count + 1 if so_far else 1
    CANCEL_COUNTS.put(partition, name, CancelledSoFar(now + COMMAND_LIFETIME, count))


def take_cancelled(partition: Partition, command_id: str) -> int:
    name = gates.cancellation(command_id).message
    so_far = CANCEL_COUNTS.get(partition, name)
    if so_far is None:
        return 0
    CANCEL_COUNTS.delete(partition, name)
    return so_far.count
