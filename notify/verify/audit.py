"""The checks on one notification's source records.

Kafka's topics cannot be read at one instant. So the log's end is noted first (the floor), then the
tables and answers are read, and then the rest of the log. Each must agree with the fold at the
floor or at some step after it. On a quiet system there is no such step, and the check is exact.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from agents.tables import NOTIFICATIONS
from delivery.identity import new_generation
from delivery.schedule import next_steps
from delivery.state import Notification
from notify.verify.history import FoldedEvent, Removed, fold
from notify.verify.postgres import Snapshot
from notify.verify.report import Discrepancy, Finding, Kind
from notify.verify.source_records import WITH_WORDS, NotificationRecords, decode_answer
from schemas.events import Corrected, Verdict
from schemas.vocabulary import Origin, Status
from streams.topics import Topics

_Published = tuple[str, str, int, str]  # A topic, a generation, a run and a status.


@dataclass(slots=True)
class Result:
    discrepancies: list[Discrepancy]
    steps: list[FoldedEvent]
    generations: int = 0
    open: bool = False
    unprojected: bool = False
    history_removed: bool = False
    answers_removed: int = 0


class Audit:
    """Compares each notification's source records with the fold of its events, in one partition.

    `horizons` gives, for each topic that retention has cut, the latest time it may have cut.
    """

    def __init__(
        self,
        topics: Topics,
        partition: int,
        floor: int,
        horizons: dict[str, datetime],
        snapshot: Snapshot,
    ) -> None:
        self._topics, self._partition, self._floor = topics, partition, floor
        self._horizons, self._snapshot = horizons, snapshot
        cut = horizons.get(topics.log)
        # Generations sort by time.
        self._last_removed = new_generation(cut, Origin("", 0, -1)) if cut else ""

    def check(self, records: NotificationRecords) -> Result:
        history = fold(records.events)
        steps, result = history.steps, Result([], history.steps)
        complete = {step.state.generation for step in steps}

        def removed(generation: str) -> bool:
            gone = generation not in complete and "" < generation <= self._last_removed
            result.history_removed |= gone
            return gone

        found: list[Finding]
        if stray := [event for event in history.orphans if not removed(event.generation)]:
            found = [(Kind.BROKEN_HISTORY, f"the log lacks what came before event {stray[0].seq}")]
        elif history.broken:
            found = [(Kind.BROKEN_HISTORY, history.broken)]
        else:
            found = [
                *_invariants(steps, len(complete), self._topics),
                *self._table(records, steps, removed),
                *self._content(records, steps, removed),
                *self._words(records, steps),
                *self._answers(records, steps, removed, result),
                *self._snapshot.compare(self._partition, records, steps, removed),
            ]
        result.discrepancies = [Discrepancy(kind, records.id, detail) for kind, detail in found]
        if steps:
            offset, _, state = steps[-1]
            result.generations, result.open = len(complete), state.finished_at is None
            result.unprojected = offset >= self._snapshot.projected(self._partition, state.tenant)
        return result

    def _from_floor(self, steps: list[FoldedEvent]) -> list[FoldedEvent | None]:
        """None stands for the time before the first step."""
        index = len(steps)
        while index and steps[index - 1].offset >= self._floor:
            index -= 1
        return [*steps[index - 1 :]] if index else [None, *steps]

    def _table(
        self, records: NotificationRecords, steps: list[FoldedEvent], removed: Removed
    ) -> Iterator[Finding]:
        try:
            row = None if records.row is None else NOTIFICATIONS.decode(records.row)
        except ValueError:
            yield Kind.UNREADABLE, "its row in the notifications table cannot be decoded"
            return
        possible = [step and step.row for step in self._from_floor(steps)]
        if row in possible or (row and None in possible and removed(row.generation)):
            return
        expected = possible[0]
        if row and expected and (row.generation, row.seq) == (expected.generation, expected.seq):
            names = [n for n in row.__struct_fields__ if getattr(row, n) != getattr(expected, n)]
            yield Kind.TABLE_DIFFERS, f"its row differs from the log in {', '.join(names)}"
        else:
            yield Kind.TABLE_DIFFERS, f"the table has {_brief(row)}; the log has {_brief(expected)}"

    def _content(
        self, records: NotificationRecords, steps: list[FoldedEvent], removed: Removed
    ) -> Iterator[Finding]:
        held = {g for g, value in records.content.items() if value is not None and not removed(g)}
        possible = [
            {step.state.generation} if step and step.state.has_content else set()
            for step in self._from_floor(steps)
        ]
        if held in possible:
            return
        if held - possible[0]:
            yield Kind.CONTENT_DIFFERS, "the outbox holds content that the log says is not kept"
        else:
            yield Kind.CONTENT_DIFFERS, "the outbox lacks content that the log says is kept"

    def _words(self, records: NotificationRecords, steps: list[FoldedEvent]) -> Iterator[Finding]:
        step = self._from_floor(steps)[0]
        state = step and step.state
        # Content that should have gone whole is `content_differs`.
        deleted = state and state.has_content and not state.has_words
        if state and deleted and records.content.get(state.generation) == WITH_WORDS:
            yield Kind.WORDS_KEPT, "the outbox holds words that the log says are deleted"

    def _answers(
        self,
        records: NotificationRecords,
        steps: list[FoldedEvent],
        removed: Removed,
        result: Result,
    ) -> Iterator[Finding]:
        published: list[_Published] = []
        for topic, value in records.answers:
            answer = decode_answer(value)
            # Run 0 answers a rejected request, which has no history.
            if answer.run and not removed(answer.generation or ""):
                published.append((topic, answer.generation or "", answer.run, answer.status))
        verdicts = [(self._as_published(step), step) for step in steps if _is_published(step.event)]
        if published == [answer_key for answer_key, _ in verdicts]:
            return
        unmatched = Counter(published)
        for answer_key, step in reversed(verdicts):
            horizon = self._horizons.get(answer_key[0])
            if step.offset >= self._floor:
                continue
            if unmatched[answer_key]:
                unmatched[answer_key] -= 1
            elif horizon and step.event.at <= horizon:
                result.answers_removed += 1
            else:
                yield (
                    Kind.ANSWER_MISSING,
                    f"{answer_key[0]} lacks run {answer_key[2]}'s answer, {answer_key[3]}",
                )
        unmatched -= Counter(
            answer_key for answer_key, step in verdicts if step.offset >= self._floor
        )
        for answer_key in unmatched:
            topic, _, run, status = answer_key
            if any(answer_key == known for known, _ in verdicts):
                yield Kind.ANSWER_REPEATED, f"{topic} has run {run}'s answer more than once"
            else:
                yield Kind.ANSWER_UNFOUNDED, f"{topic} says {status} of run {run}; the log does not"

    def _as_published(self, step: FoldedEvent) -> _Published:
        topics, state = self._topics, step.state
        topic = topics.delivered if state.status is Status.DELIVERED else topics.failed
        if isinstance(step.event, Corrected):
            topic = topics.corrected
        return topic, state.generation, state.run, state.status


def _is_published(event: object) -> bool:
    return event.changes_answer if isinstance(event, Corrected) else isinstance(event, Verdict)


def _invariants(steps: list[FoldedEvent], generations: int, topics: Topics) -> Iterator[Finding]:
    if steps and not next_steps(last := steps[-1].state):
        yield Kind.NO_NEXT_STEP, f"it is {last.status}, and nothing is due"
    if generations > 1:
        origins = Counter(step.state.request.origin for step in steps if step.state.seq == 1)
        for origin, count in origins.items():
            if count > 1 and origin.topic in topics.request_topics:
                yield Kind.ACCEPTED_TWICE, f"the record {origin} was accepted {count} times"


def _brief(row: Notification | None) -> str:
    return f"{row.status} at event {row.seq} of generation {row.generation}" if row else "no row"
