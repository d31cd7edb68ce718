"""The rows of the auxiliary table, whose topic is named `notes`: small things that a
partition must remember for a while."""

from datetime import datetime

from schemas.commands import ApplyReceipt, Command, Member, Part, SealList
from schemas.events import DigestTerms
from schemas.parked_record import ParkedRecord
from schemas.vocabulary import Record


class Seen(Record, tag="seen"):
    """A command that leaves no other trace of having been applied."""

    until: datetime


class EarlyCancel(Record, tag="early_cancel"):
    """Cancels that overtook their request: the command's id, by the tenant it was limited to."""

    until: datetime
    commands: dict[str, str]


class CancelledSoFar(Record, tag="cancel_count"):
    """How many a command has ended, until its sweep reports them."""

    until: datetime
    count: int


class KeysForgotten(Record, tag="keys_forgotten"):
    """A request from before `held_until` may repeat a notification whose row has gone."""

    until: datetime
    held_until: datetime


class DailyCount(Record, tag="daily_count"):
    until: datetime
    count: int


class UnmatchedReceipt(Record, tag="unmatched_receipt"):
    until: datetime
    since: datetime
    retry_at: datetime
    command: ApplyReceipt


class PendingCommand(Record, tag="errand"):
    """A command for another partition. It commits with its cause, and is sent afterwards."""

    since: datetime
    command: Command


class OpenDigest(Record, tag="open_digest"):
    closes_at: datetime
    name: str
    tenant: str
    terms: DigestTerms
    items: tuple[str, ...]


class ClosedDigest(Record, tag="closed_digest"):
    """It has asked each item for its content, and is waiting for the last of them."""

    awaited: frozenset[str]
    parts: dict[str, Part]


class ListChunk(Record, tag="chunk"):
    until: datetime  # When it is dropped, unless its list has been sealed.
    key: str  # Of its list's row.
    members: list[Member]


class StoredList(Record, tag="sealed_list"):
    seal: SealList
    next_chunk: int = 0
    until: datetime | None = None  # Set once every chunk is expanded.


AuxiliaryRow = (
    Seen
    | EarlyCancel
    | CancelledSoFar
    | KeysForgotten
    | DailyCount
    | UnmatchedReceipt
    | PendingCommand
    | ParkedRecord
    | OpenDigest
    | ClosedDigest
    | ListChunk
    | StoredList
)
