"""This worker's copy of the whole consent table, and whether it is fresh enough to send by."""

import asyncio
from collections.abc import Callable, Iterable

from delivery.consent import RULE_PREFIX
from delivery.identity import home_partition
from schemas.consent import CancelRule, ConsentRow, PauseRow, RecipientRow, Switch
from streams.client.connection import KafkaRecord
from streams.clock import Clock
from streams.replica import Replica

MAX_AGE = 2.0
_MOST_UNLISTED = 10_000
_RULE_KEY = RULE_PREFIX.encode()


class ConsentView:
    """Answers the gates' questions from a replica of the consent table."""

    def __init__(self, replica: Replica[ConsentRow], partitions: int, clock: Clock) -> None:
        self._replica, self._partitions, self._clock = replica, partitions, clock
        self._switches: list[Switch] = []
        self._cancel_rules: dict[str, list[CancelRule]] = {}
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

    @property
    def fresh(self) -> bool:
        return self._clock.monotonic() - self._replica.complete_as_of < MAX_AGE

    async def caught_up(self) -> None:
        """Wait until it holds everything that has committed by now."""
        now = self._clock.monotonic()
        while self._replica.complete_as_of < now:
            self._checked.clear()
            await self._checked.wait()

    async def follow(self, on_rules: Callable[[], None], on_fresh: Callable[[], None]) -> None:
        def reload_rules() -> None:
            self._load_rules()
            on_rules()

        def on_records(records: list[KafkaRecord]) -> None:
            self._unlisted.clear()
            if any(record.key and record.key.startswith(_RULE_KEY) for record in records):
                reload_rules()

        def on_complete() -> None:
            self._checked.set()
            on_fresh()

        reload_rules()
        await self._replica.follow(on_records, on_complete)

    def _load_rules(self) -> None:
        self._switches, self._cancel_rules = [], {}
        for row in self._replica.rows(RULE_PREFIX):
            if isinstance(row, PauseRow):
                self._switches.append(row.switch)
            elif isinstance(row, CancelRule):
                self._cancel_rules.setdefault(row.tenant, []).append(row)
