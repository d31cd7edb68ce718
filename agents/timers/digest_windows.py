"""Closing each digest when its window ends."""

from collections.abc import Mapping

from agents.core.context import NewContext
from agents.handlers.digests import close_digest
from agents.stores import OPEN_DIGESTS
from agents.tables import DIGEST_WINDOWS
from streams.partition import Partition
from streams.table import stamp_reached

_BATCH_SIZE = 200


class DigestWindows:
    """Closes the open digests that did not fill up in time."""

    def __init__(self, partitions: Mapping[int, Partition], new_context: NewContext) -> None:
        self._partitions, self._new_context = partitions, new_context

    async def tick(self) -> None:
        context = self._new_context()
        until = stamp_reached(context.now.timestamp())
        for partition in self._partitions.values():
            for name in OPEN_DIGESTS.take(partition, DIGEST_WINDOWS, _BATCH_SIZE, until):
                digest = OPEN_DIGESTS.get(partition, name)
                if digest and digest.closes_at <= context.now:
                    close_digest(partition, digest, context)
