"""This worker's copy of the whole consent table, and whether it is fresh enough to send by.

It also follows the commands and callbacks that feed the table. What Kafka has taken and no owner
has applied yet holds only the messages that it concerns, so a dead owner stops nobody else.
"""

import asyncio
from collections.abc import Callable, Collection, Iterable, Sequence

import msgspec

from agents.core.callbacks import subjects_in_callback
from agents.core.context import LiveSetup
from agents.core.unapplied import Subject, Unapplied, subject_of
from delivery.consent import RULE_PREFIX
from delivery.identity import home_partition
from schemas.commands import decode_command
from schemas.consent import CancelRule, ConsentRow, OwnerRow, PauseRow, RecipientRow, Switch
from streams.client.connection import KafkaRecord
from streams.clock import Clock
from streams.replica import Replica

MAX_AGE = 2.0
_MOST_UNLISTED = 10_000
_RULE_KEY = RULE_PREFIX.encode()


class ConsentView:
    """Answers the gates' questions from a replica of the consent table."""

    def __init__(
        self,
        replica: Replica[ConsentRow],
        setup: LiveSetup,
        clock: Clock,
        *,
        on_rules: Callable[[], None],
        on_fresh: Callable[[], None],
    ) -> None:
        self._replica, self._setup, self._clock = replica, setup, clock
        self._on_rules, self._on_fresh = on_rules, on_fresh
        self._topics = setup.current.topics
        self._partitions = setup.current.config.kafka.partitions
        self._unapplied = Unapplied()
        self._switches: list[Switch] = []
        self._cancel_rules: dict[str, list[CancelRule]] = {}
        self.versions: dict[int, str] = {}  # Of the configuration of each partition's owner.
        self._unlisted: set[str] = set()
        self._checked = asyncio.Event()

    def recipient(self, key: str) -> RecipientRow | None:
        # The gates ask three times for each send, and nearly everyone has no row.
        if key in self._unlisted:
            return None
        row = self._replica.get(home_partition(key, self._partitions), key)
        if isinstance(row, RecipientRow):
            return row
        if len(self._unlisted) > _MOST_UNLISTED:
            self._unlisted.clear()
        self._unlisted.add(key)
        return None

    def switches(self) -> list[Switch]:
        return self._switches

    def cancel_rules(self, tenant: str) -> Iterable[CancelRule]:
        return self._cancel_rules.get(tenant, ())

    def changing(self) -> Collection[str]:
        return self._unapplied.keys

    @property
    def fresh(self) -> bool:
        return self._clock.monotonic() - self._replica.complete_as_of < MAX_AGE

    async def caught_up(self) -> None:
        """Wait until it holds everything that has committed by now."""
        now = self._clock.monotonic()
        while self._replica.complete_as_of < now:
            self._checked.clear()
            await self._checked.wait()

    async def follow(self) -> None:
        self._load_rules()
        await self._replica.follow(self)

    # What the replica tells us.

    def rows_changed(self, records: Sequence[KafkaRecord]) -> None:
        self._unlisted.clear()
        rules_changed = any(r.key and r.key.startswith(_RULE_KEY) for r in records)
        self._drop_applied([self._topics.control], rules_changed)

    def inputs_arrived(self, records: Sequence[KafkaRecord]) -> None:
        place, rules = (records[0].topic, records[0].partition), len(self._unapplied.rules)
        commands, applied = place[0] == self._topics.control, self._replica.applied(*place)
        subjects_in = _subjects_in_command if commands else self._subjects_in_callback
        for record in records:
            for subject in subjects_in(record) if record.offset >= applied else ():
                self._unapplied.add(place, record.offset, subject)
        if len(self._unapplied.rules) != rules:
            self._load_rules()

    def inputs_forgotten(self) -> None:
        self._unapplied = Unapplied()
        self._load_rules()

    def completed(self) -> None:
        # Only now for callbacks: their commands go to other partitions, which may be read later.
        self._drop_applied([self._topics.control, self._topics.webhooks], rules_changed=False)
        self._checked.set()
        self._on_fresh()

    def _drop_applied(self, topics: list[str], rules_changed: bool) -> None:
        rules = len(self._unapplied.rules)
        self._unapplied.drop(topics, self._replica.applied)
        if rules_changed or len(self._unapplied.rules) != rules:
            self._load_rules()

    def _subjects_in_callback(self, record: KafkaRecord) -> list[Subject]:
        return subjects_in_callback(self._setup.current, record.value)

    def _load_rules(self) -> None:
        self._switches, self._cancel_rules = [], {}
        for row in (*self._replica.rows(RULE_PREFIX), *self._unapplied.rules):
            if isinstance(row, PauseRow | Switch):
                self._switches.append(row.switch if isinstance(row, PauseRow) else row)
            elif isinstance(row, CancelRule):
                self._cancel_rules.setdefault(row.tenant, []).append(row)
            elif isinstance(row, OwnerRow):
                self.versions[row.partition] = row.config
        self._on_rules()


def _subjects_in_command(record: KafkaRecord) -> list[Subject]:
    try:
        subject = subject_of(decode_command(record.value or b""))
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return []
    return [subject] if subject else []
