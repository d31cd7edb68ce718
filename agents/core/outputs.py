"""Staging records for the log and for the topics that users consume."""

from dataclasses import dataclass

from schemas.answers import Answer, Rejection
from schemas.log import CommandResult, SideEvent, encode_event
from schemas.public_events import Encode
from streams.partition import Partition
from streams.topics import Topics


@dataclass(frozen=True, slots=True)
class Outputs:
    """Encodes what a partition publishes, and adds it to that partition's transaction."""

    topics: Topics
    encode_public: Encode

    def publish(
        self, partition: Partition, topic: str, key: bytes | None, event: Answer | Rejection
    ) -> None:
        partition.emit(topic, key, self.encode_public(topic, event))

    def log(self, partition: Partition, event: SideEvent) -> None:
        """For an event that is no part of a notification's history."""
        key = event.command_id.encode() if isinstance(event, CommandResult) else None
        partition.emit(self.topics.log, key, encode_event(event))
