"""Finding the notification of each receipt that carries only the provider's id."""

from collections.abc import Awaitable, Callable, Mapping
from datetime import timedelta

from msgspec.structs import replace

from agents.core.context import NewContext
from agents.core.outputs import Outputs
from agents.core.router import Router
from agents.handlers.receipts import log_unmatched
from agents.stores import UNMATCHED_RECEIPTS
from agents.tables import TO_MATCH
from projections.queries import ProviderId
from schemas.commands import ApplyReceipt
from streams.partition import Partition
from streams.table import stamp_reached

# Gives the notification id of each that it knows. In a worker, it asks Postgres.
MatchProviderIds = Callable[[list[ProviderId]], Awaitable[dict[ProviderId, str]]]
_SHORTEST_WAIT = timedelta(milliseconds=500)
_LONGEST_WAIT = timedelta(minutes=30)
_BATCH_SIZE = 250


class UnmatchedReceipts:
    """Tries to match each stored receipt, less and less often, and routes those that match."""

    def __init__(
        self,
        partitions: Mapping[int, Partition],
        router: Router,
        outputs: Outputs,
        match: MatchProviderIds,
        new_context: NewContext,
    ) -> None:
        self._partitions, self._router, self._outputs = partitions, router, outputs
        self._match, self._new_context = match, new_context

    async def tick(self) -> None:
        for partition in list(self._partitions.values()):
            while partition.ready and (due := self._take_due(partition)):
                await self._route_matches(partition, due)

    def _take_due(self, partition: Partition) -> dict[str, ApplyReceipt]:
        """Each one's next try is scheduled now, so that a failure after this loses none."""
        context, due = self._new_context(), {}
        until = stamp_reached(context.now.timestamp())
        for name in UNMATCHED_RECEIPTS.take(partition, TO_MATCH, _BATCH_SIZE, until):
            row = UNMATCHED_RECEIPTS.get(partition, name)
            if row is None:
                continue
            if row.until <= context.now:
                log_unmatched(partition, row.command, context, self._outputs)
                UNMATCHED_RECEIPTS.delete(partition, name)
            else:
                wait = min(max((context.now - row.since) / 2, _SHORTEST_WAIT), _LONGEST_WAIT)
                UNMATCHED_RECEIPTS.put(partition, name, replace(row, retry_at=context.now + wait))
                due[name] = row.command
        return due

    async def _route_matches(self, partition: Partition, due: dict[str, ApplyReceipt]) -> None:
        names_of = self._new_context().policy.renames.provider_names
        wanted = [
            (name, (command.tenant, provider, command.receipt.provider_message_id or ""))
            for name, command in due.items()
            for provider in names_of(command.tenant, command.provider)
        ]
        found = await self._match([each for _, each in wanted])
        context = self._new_context()
        routed = {
            name: self._router.route(replace(due[name], notification_id=found[each]), context)
            for name, each in wanted
            if each in found
        }
        for name, committed in routed.items():
            if await committed and partition.ready:
                UNMATCHED_RECEIPTS.delete(partition, name)
