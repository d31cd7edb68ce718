"""What `verify` found."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from schemas.vocabulary import Origin, Record
from streams.client.connection import KafkaRecord

EXAMPLES_PER_KIND = 20


class Kind(StrEnum):
    INPUT_UNACCOUNTED = "input_unaccounted"
    INPUT_LOST = "input_lost"
    ACCEPTED_TWICE = "accepted_twice"
    TWO_VERDICTS = "two_verdicts"
    MEMBER_UNACCOUNTED = "member_unaccounted"
    DIGEST_DIFFERS = "digest_differs"
    UNREADABLE = "unreadable"
    BROKEN_HISTORY = "broken_history"
    NO_NEXT_STEP = "no_next_step"
    ANSWER_MISSING = "answer_missing"
    ANSWER_REPEATED = "answer_repeated"
    ANSWER_UNFOUNDED = "answer_unfounded"
    TABLE_DIFFERS = "table_differs"
    CONTENT_DIFFERS = "content_differs"
    POSTGRES_DIFFERS = "postgres_differs"
    WORDS_KEPT = "words_kept"
    CONSENT_DIFFERS = "consent_differs"
    POSTGRES_CONSENT_DIFFERS = "postgres_consent_differs"
    ATTEMPT_FORBIDDEN = "attempt_forbidden"
    DIGEST_STRANDED = "digest_stranded"
    CHUNK_MISSING = "chunk_missing"
    ROW_MISPLACED = "row_misplaced"


Finding = tuple[Kind, str]


class Discrepancy(Record):
    kind: Kind
    subject: (
        str  # A notification's id, list:ID, a consent key, or a record's topic/partition/offset.
    )
    detail: str


def place_of(record: KafkaRecord) -> str:
    return str(Origin(record.topic, record.partition, record.offset))


@dataclass(slots=True)
class Report:
    """What was checked, what is pending or uncheckable, and each discrepancy."""

    checked: Counter[str] = field(default_factory=Counter)
    waiting: Counter[str] = field(default_factory=Counter)  # Work on its way is no discrepancy.
    uncheckable: Counter[str] = field(default_factory=Counter)
    counts: Counter[Kind] = field(default_factory=Counter)
    discrepancies: list[Discrepancy] = field(default_factory=list)  # The first of each kind.
    seconds: float = 0.0

    @property
    def ok(self) -> bool:
        return not self.counts

    def add(self, found: Discrepancy) -> None:
        self.counts[found.kind] += 1
        if self.counts[found.kind] <= EXAMPLES_PER_KIND:
            self.discrepancies.append(found)

    def as_json(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "checked": self.checked,
            "waiting": +self.waiting,
            "uncheckable": +self.uncheckable,
            "counts": {kind.value: count for kind, count in self.counts.items()},
            "discrepancies": self.discrepancies,
            "seconds": round(self.seconds, 3),
        }

    def lines(self) -> Iterator[str]:
        yield f"Checked in {self.seconds:.1f} s: {_listed(self.checked)}."
        if +self.waiting:
            yield f"Still on the way: {_listed(+self.waiting)}."
        if +self.uncheckable:
            yield f"Can no longer be checked: {_listed(+self.uncheckable)}."
        for kind, count in self.counts.items():
            yield f"{kind}: {count:,}"
            yield from (f"  {d.subject}: {d.detail}" for d in self.discrepancies if d.kind is kind)
            if count > EXAMPLES_PER_KIND:
                yield f"  and {count - EXAMPLES_PER_KIND:,} more"
        if self.ok:
            yield "No discrepancies."
        else:
            yield f"Discrepancies: {self.counts.total():,}. `notify replay ID` shows a history."


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items())
