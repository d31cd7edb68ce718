"""Closing each digest when its window ends."""

from collections.abc import Mapping

from agents.core.context import NewContext
from agents.core.held import HeldUntilReload
from agents.handlers.digests import close_digest
from agents.stores import OPEN_DIGESTS
from agents.tables import DIGEST_WINDOWS
from delivery.digests import can_be_written
from streams.partition import Partition
from streams.table import stamp_reached

_BATCH_SIZE = 200


class DigestWindows:
    """Closes the open digests that did not fill up in time."""

    def __init__(
        self, partitions: Mapping[int, Partition], held: HeldUntilReload, new_context: NewContext
    ) -> None:
        self._partitions, self._held, self._new_context = partitions, held, new_context

    async def tick(self) -> None:
        context = self._new_context()
        until = stamp_reached(context.now.timestamp())
        for partition in self._partitions.values():
            due = OPEN_DIGESTS.take(partition, DIGEST_WINDOWS, _BATCH_SIZE, until)
            for name in (*due, *self._held.release(partition, context)):
                digest = OPEN_DIGESTS.get(partition, name)
                if digest is None or digest.closes_at > context.now:
                    continue
                if can_be_written(digest.tenant, digest.terms, context.policy):
                    close_digest(partition, digest, context)
                else:
                    self._held.hold(partition, name, digest.tenant, context.policy.version, None)
