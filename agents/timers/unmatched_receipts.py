"""Receipts that carry only the provider's id: kept, and matched through Postgres."""

import time
from datetime import timedelta

from msgspec.structs import replace

from agents.core.environment import Environment
from agents.core.lifecycle import Lifecycle
from agents.core.router import Router
from agents.handlers.receipts import Receipts
from agents.tables import AUXILIARY, MATCHING
from delivery.decision import Context
from delivery.redaction import redact_receipt
from projections.database import Databases
from projections.queries import match_provider_ids
from schemas.auxiliary import UnmatchedReceipt
from schemas.commands import ApplyReceipt
from streams.partition import Partition
from streams.table import stamp_reached

KEEP_FOR = timedelta(hours=72)
_SHORTEST_WAIT = timedelta(milliseconds=500)
_LONGEST_WAIT = timedelta(minutes=30)
_BATCH = 250


def keep_unmatched(partition: Partition, command: ApplyReceipt, context: Context) -> None:
    receipt, now = command.receipt, context.now
    name = f"{command.provider}/{receipt.provider_message_id}/{receipt.status}"
    key = f"receipt/{context.policy.hasher.of(command.tenant, name)}"
    if partition[AUXILIARY].get(key) is None:
        command = replace(command, receipt=redact_receipt(receipt, None))
        # With no id at all, it can never match.
        until = now + KEEP_FOR if receipt.provider_message_id else now
        partition[AUXILIARY].put(key, UnmatchedReceipt(until, now, now, command))


class Matcher:
    def __init__(
        self, environment: Environment, lifecycle: Lifecycle, router: Router, databases: Databases
    ) -> None:
        self._environment, self._router = environment, router
        self._receipts = Receipts(environment, lifecycle)
        self._databases = databases

    async def tick(self) -> None:
        for partition in list(self._environment.partitions.values()):
            while partition.ready and (due := self._take_due(partition)):
                await self._match(partition, due)

    def _take_due(self, partition: Partition) -> dict[str, ApplyReceipt]:
        """Each is booked for its next try now, so that whatever fails below loses none."""
        notes, context = partition[AUXILIARY], self._environment.context()
        due = {}
        for key in notes.take(MATCHING, _BATCH, stamp_reached(time.time())):
            note = notes.get(key)
            if not isinstance(note, UnmatchedReceipt):
                continue
            if note.until <= context.now:
                self._receipts.log_unmatched(partition, note.command, context)
                notes.put(key, None)
            else:
                wait = min(max((context.now - note.since) / 2, _SHORTEST_WAIT), _LONGEST_WAIT)
                notes.put(key, replace(note, retry_at=context.now + wait))
                due[key] = note.command
        return due

    async def _match(self, partition: Partition, due: dict[str, ApplyReceipt]) -> None:
        names = {
            key: (command.tenant, command.provider, command.receipt.provider_message_id or "")
            for key, command in due.items()
        }
        found = await match_provider_ids(self._databases, list(names.values()))
        context = self._environment.context()
        handed = {
            key: self._router.send(replace(due[key], notification_id=found[name]), context)
            for key, name in names.items()
            if name in found
        }
        for key, durable in handed.items():
            if await durable and partition.ready:
                partition[AUXILIARY].put(key, None)
