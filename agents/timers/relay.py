"""Commands that one partition owes another.

Writing to another partition inside a transaction would let one dead worker stall the rest. So an
errand commits as a row beside its cause, is sent after that, and is deleted once it has arrived.
"""

import asyncio
import uuid
from functools import partial

from agents.core.environment import Environment
from agents.core.router import Router
from agents.tables import AUXILIARY, ERRANDS
from delivery.decision import Context
from schemas.auxiliary import PendingCommand
from schemas.commands import Command
from streams.partition import CommitFuture, Partition

_TURN = 48


def leave_errand(partition: Partition, command: Command, context: Context) -> None:
    partition[AUXILIARY].put(f"errand/{uuid.uuid4().hex}", PendingCommand(context.now, command))


class Errands:
    def __init__(self, environment: Environment, router: Router) -> None:
        self._environment, self._router = environment, router

    async def tick(self) -> None:
        for partition in list(self._environment.partitions.values()):
            while partition.ready and (keys := partition[AUXILIARY].take(ERRANDS, _TURN)):
                context = self._environment.context()
                for key in keys:
                    if isinstance(errand := partition[AUXILIARY].get(key), PendingCommand):
                        sent = self._router.send(errand.command, context)
                        sent.add_done_callback(partial(_arrived, partition, key))
                await asyncio.sleep(0)


def _arrived(partition: Partition, key: str, sent: CommitFuture) -> None:
    # If it has not, this partition is about to be recovered, and will find the errand again.
    if sent.result() and partition.ready:
        partition[AUXILIARY].put(key, None)
