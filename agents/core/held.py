"""Rows whose work this worker's configuration cannot do, such as a removed tenant's list."""

from weakref import WeakKeyDictionary

from agents.core.context import LiveSetup
from streams.partition import Partition


class HeldUntilReload:
    """Remembers rows that a timer has taken from their queue and could not move on.

    Nothing is written: the partition's next owner finds them in the queue again.
    """

    def __init__(self, setup: LiveSetup) -> None:
        self._setup = setup
        # By row: its tenant, and the version of the configuration that could not serve it.
        self._held: WeakKeyDictionary[Partition, dict[str, tuple[str, str]]] = WeakKeyDictionary()

    def hold(self, partition: Partition, name: str, tenant: str, version: str) -> None:
        self._held.setdefault(partition, {})[name] = tenant, version

    def release(self, partition: Partition) -> list[str]:
        """Those that were held under another configuration than the one in force."""
        held, version = self._held.get(partition, {}), self._setup.current.policy.version
        names = [name for name, (_, under) in held.items() if under != version]
        for name in names:
            del held[name]
        return names

    @property
    def tenants(self) -> set[str]:
        rows = (held for partition, held in self._held.items() if partition.ready)
        return {tenant for held in rows for tenant, _ in held.values()}
