"""What every agent of a worker shares."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime

from agents.core.consent_view import ConsentView
from configuration.setup import Setup
from delivery.decision import Context
from schemas.answers import Answer, Rejection
from schemas.log import CommandResult, SideEvent, encode_event
from schemas.public_events import Encode, encode_json
from streams.partition import Partition


@dataclass(slots=True)
class Environment:
    setup: Setup
    consent: ConsentView
    partitions: dict[int, Partition]  # Those that this worker owns and has recovered.
    # By tenant and provider: the first send that no receipt has followed, on the monotonic clock.
    unanswered_since: dict[tuple[str, str], float] = field(default_factory=dict)
    encode_public: Encode = encode_json
    capped: Callable[[str], bool] = field(default=lambda tenant: False)

    def context(self) -> Context:
        return Context(
            datetime.now(UTC), self.setup.policy, self.consent, random.random, self.capped
        )

    def publish(
        self, partition: Partition, topic: str, key: bytes | None, event: Answer | Rejection
    ) -> None:
        partition.emit(topic, key, self.encode_public(topic, event))

    def log(self, partition: Partition, event: SideEvent) -> None:
        key = event.command_id.encode() if isinstance(event, CommandResult) else None
        partition.emit(self.setup.topics.log, key, encode_event(event))
