"""The checks that reach beyond one notification, which both readings of Kafka feed."""

import sqlite3

from notify.verify import attempts, auxiliary, consent, groups, inputs, postgres_consent
from notify.verify.positions import StoredPositions
from notify.verify.report import Report
from schemas.config import Config
from streams.client.connection import KafkaRecord

SCHEMA = "".join(
    module.SCHEMA for module in (attempts, auxiliary, consent, groups, inputs, postgres_consent)
)


class Checks:
    """Wires those checks together, on one scratch file."""

    def __init__(self, config: Config, database: sqlite3.Connection, report: Report) -> None:
        partitions = config.kafka.partitions
        self.positions = StoredPositions(partitions)
        self.groups = groups.Groups(database)
        self.inputs = inputs.Inputs(config, database, report, self.positions)
        self.auxiliary = auxiliary.Auxiliary(database, partitions, self.inputs, self.groups)
        self.projected_consent = postgres_consent.ProjectedConsent(config, database)
        self.consent = consent.ConsentRecords(database, partitions, self.projected_consent)
        self.attempts = attempts.Attempts(config, database)

    def note_events(self, read: list[tuple[KafkaRecord, object]], *, judged: bool) -> None:
        events = [event for _, event in read]
        self.inputs.note(events)
        self.groups.note_events(events, judged=judged)
        self.auxiliary.note_events(events)
        self.consent.note_events(read)
