"""The commands that Kafka has taken, that can stop a send, and that no owner has applied yet."""

from collections import Counter, deque
from collections.abc import Callable, Container
from typing import NamedTuple, TypeVar

from schemas.commands import (
    AddCancelRule,
    ApplyReceipt,
    Cancel,
    Command,
    Erase,
    SetSwitch,
    Suppress,
    Unsuppress,
)
from schemas.consent import CancelRule, Switch
from streams.client.reader import Place

Key = TypeVar("Key")
_Binding = Suppress | Unsuppress | SetSwitch | AddCancelRule | Cancel | Erase | ApplyReceipt


class _Entry(NamedTuple):
    offset: int
    subject: str | Switch | CancelRule | None  # A recipient's key; None for one notification.
    absent_at: float  # A time on the monotonic clock at which Kafka did not have it yet.


def binds_sends(command: Command) -> bool:
    if isinstance(command, ApplyReceipt):
        return command.says_no
    return command.paused if isinstance(command, SetSwitch) else isinstance(command, _Binding)


class Unapplied:
    """Only says what must wait. What a command comes to is for its owner to decide."""

    def __init__(self) -> None:
        self._entries: dict[Place, deque[_Entry]] = {}
        self._by_id: dict[Place, deque[_Entry]] = {}
        self.recipients: Counter[str] = Counter()
        self.rules: Counter[Switch | CancelRule] = Counter()

    def add(self, place: Place, offset: int, command: Command, absent_at: float) -> None:
        subject: str | Switch | CancelRule | None = None
        if isinstance(command, Suppress | Unsuppress):
            self.recipients[subject := command.recipient] += 1
        elif isinstance(command, SetSwitch | AddCancelRule):
            subject = command.switch if isinstance(command, SetSwitch) else command.rule
            self.rules[subject] += 1
        entries = self._by_id if subject is None else self._entries
        entries.setdefault(place, deque()).append(_Entry(offset, subject, absent_at))

    def drop(self, topics: Container[str], applied: Callable[[str, int], int]) -> None:
        for by_place in (self._entries, self._by_id):
            for place, entries in list(by_place.items()):
                position = applied(*place) if place[0] in topics else 0
                while entries and entries[0].offset < position:
                    subject = entries.popleft().subject
                    if isinstance(subject, str):
                        _count_down(self.recipients, subject)
                    elif subject is not None:
                        _count_down(self.rules, subject)
                if not entries:
                    del by_place[place]

    def applied_until(self, topic: str, owned: Container[int]) -> float:
        """Every command about one notification of these partitions, up to this time, is applied."""
        if not self._by_id:
            return float("inf")
        waiting = (e[0] for (name, n), e in self._by_id.items() if name == topic and n in owned)
        return min((entry.absent_at for entry in waiting), default=float("inf"))


def _count_down(counts: Counter[Key], key: Key) -> None:
    counts[key] -= 1
    if not counts[key]:
        del counts[key]
