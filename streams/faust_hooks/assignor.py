"""Faust assigns the tables, and each input partition then goes to the owner of its table partition.

Faust itself keeps topics together only if they have the same number of partitions and the same
subscribers. A request topic need have neither.
"""

from collections.abc import Collection, Mapping
from typing import Any

from aiokafka.coordinator.protocol import (
    ConsumerProtocolMemberAssignment,
    ConsumerProtocolMemberMetadata,
)
from faust.assignor.client_assignment import ClientMetadata


class InputAssignor:
    """Wraps Faust's assignor. Input partition N belongs to table partition N modulo their count."""

    # The broker refuses a member whose assignor has another name, as 0.1.0's does.
    name = "notify-2"

    def __init__(self, faust: Any, changelogs: Collection[str], partitions: int) -> None:
        self._faust, self._changelogs, self._partitions = faust, changelogs, partitions

    def metadata(self, topics: set[str]) -> Any:
        return self._faust.metadata(topics)

    def assign(self, cluster: Any, members: Mapping[str, Any]) -> dict[str, Any]:
        tables_only = {
            name: ConsumerProtocolMemberMetadata(
                member.version, list(self._changelogs), member.user_data
            )
            for name, member in members.items()
        }
        return {
            name: self._with_inputs(assigned, members[name].subscription, cluster)
            for name, assigned in self._faust.assign(cluster, tables_only).items()
        }

    def on_assignment(self, assigned: Any) -> None:
        tables = [entry for entry in assigned.assignment if entry[0] in self._changelogs]
        self._faust.on_assignment(
            ConsumerProtocolMemberAssignment(assigned.version, tables, assigned.user_data)
        )

    def _with_inputs(self, assigned: Any, subscription: list[str], cluster: Any) -> Any:
        details: Any = ClientMetadata.loads(self._faust._decompress(assigned.user_data))
        owned = {place.partition for place in details.assignment.active_tps}
        inputs = [
            (topic, sorted(n for n in numbers if n % self._partitions in owned))
            for topic in subscription
            if topic not in self._changelogs and (numbers := cluster.partitions_for_topic(topic))
        ]
        return ConsumerProtocolMemberAssignment(
            assigned.version, [*assigned.assignment, *inputs], assigned.user_data
        )
