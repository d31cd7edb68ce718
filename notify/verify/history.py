"""One notification's events, folded with the `evolve` that the workers use."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from delivery.evolve import BrokenHistory, evolve
from delivery.state import Notification
from schemas.events import Event, Forgotten
from schemas.log import decode_event

# Whether retention has removed the start of a generation's history.
Removed = Callable[[str], bool]


class FoldedEvent(NamedTuple):
    """An event, with its offset and the state after it."""

    offset: int
    event: Event
    state: Notification

    @property
    def row(self) -> Notification | None:
        """What the `notifications` table holds after it."""
        return None if type(self.event) is Forgotten else self.state


@dataclass(slots=True)
class History:
    steps: list[FoldedEvent] = field(default_factory=list)
    orphans: list[Event] = field(default_factory=list)  # Those before any that opens a history.
    broken: str | None = None


def fold(records: Iterable[tuple[int, bytes]]) -> History:
    history, state = History(), None
    for offset, value in records:
        event = decode_event(value)
        assert isinstance(event, Event)
        try:
            after = evolve(state, event)
            if state and after.seq == 1 and not state.finished_at:
                raise BrokenHistory("it was accepted again while it was still open")
        except BrokenHistory as error:
            if state is None:
                history.orphans.append(event)
                continue
            history.broken = f"at offset {offset}: {error}"
            break
        state = after
        history.steps.append(FoldedEvent(offset, event, state))
    return history
