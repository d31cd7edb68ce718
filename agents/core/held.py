"""Rows whose work this worker's configuration cannot do, such as a removed tenant's list."""

from datetime import datetime
from typing import NamedTuple
from weakref import WeakKeyDictionary

from delivery.decision import Context
from streams.partition import Partition


class _Held(NamedTuple):
    tenant: str
    version: str  # Of the configuration that could not serve it.
    until: datetime | None


class HeldUntilReload:
    """Remembers rows that a timer has taken from their queue and could not move on.

    Nothing is written: the partition's next owner finds them in the queue again.
    """

    def __init__(self) -> None:
        self._held: WeakKeyDictionary[Partition, dict[str, _Held]] = WeakKeyDictionary()

    def hold(
        self, partition: Partition, name: str, tenant: str, version: str, until: datetime | None
    ) -> None:
        self._held.setdefault(partition, {})[name] = _Held(tenant, version, until)

    def release(self, partition: Partition, context: Context) -> list[str]:
        """Those that were held under another configuration, or for long enough."""
        held = self._held.get(partition, {})
        names = [
            name
            for name, (_, version, until) in held.items()
            if version != context.policy.version or (until and until <= context.now)
        ]
        for name in names:
            del held[name]
        return names

    @property
    def tenants(self) -> set[str]:
        rows = (held for partition, held in self._held.items() if partition.ready)
        return {each.tenant for held in rows for each in held.values()}
