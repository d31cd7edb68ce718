"""How far the workers had read each input topic, as their tables say."""

from collections.abc import Mapping

from streams.client.reader import Offsets, Place
from streams.client.topic_ids import TopicIdentity
from streams.positions import InputTopic, decode_inputs, decode_positions, source_name
from streams.table import POSITIONS_KEY


class StoredPositions:
    """Each partition's input positions, with the topics that they are positions in."""

    def __init__(self, partitions: int) -> None:
        self._partitions = partitions
        self._offsets: dict[int, dict[str, int]] = {}
        self._topics: dict[int, dict[str, InputTopic]] = {}

    def note(self, partition: int, key: bytes, value: bytes) -> None:
        if key == POSITIONS_KEY:
            self._offsets[partition] = decode_positions(value)
        else:
            self._topics[partition] = decode_inputs(value)

    def epoch(self, place: Place) -> int:
        return self._topic(place).epoch

    def valid(self, identities: Mapping[str, TopicIdentity], ends: Offsets) -> Offsets:
        """Without the places whose topic has been replaced since their owners last looked."""
        replaced = {
            (place[0], place[1] % self._partitions)
            for place, end in ends.items()
            if self._offset(place) > end or self._is_another(place, identities[place[0]].id)
        }
        return {
            place: self._offset(place)
            for place in ends
            if (place[0], place[1] % self._partitions) not in replaced
        }

    def _is_another(self, place: Place, found: str) -> bool:
        return bool(found) and self._topic(place).id not in ("", found)

    def _topic(self, place: Place) -> InputTopic:
        return self._topics.get(place[1] % self._partitions, {}).get(place[0], InputTopic())

    def _offset(self, place: Place) -> int:
        owner = place[1] % self._partitions
        return self._offsets.get(owner, {}).get(source_name(*place, owner), 0)
