"""A typed store for each kind of row in the auxiliary table. The key prefixes are stored."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from agents.tables import AUXILIARY
from schemas import auxiliary
from schemas.auxiliary import AuxiliaryRow
from schemas.parked_record import ParkedRecord
from streams.partition import Partition
from streams.table import END_OF_TIME

RowT = TypeVar("RowT", bound=AuxiliaryRow)


@dataclass(frozen=True, slots=True)
class Store(Generic[RowT]):
    """Reads and stages the rows of one kind, by name. A row's key is the prefix and its name."""

    row_type: type[RowT]
    prefix: str

    def key(self, name: str) -> str:
        return self.prefix + name

    def name(self, key: str) -> str:
        return key.removeprefix(self.prefix)

    def get(self, partition: Partition, name: str) -> RowT | None:
        row = partition[AUXILIARY].get(self.prefix + name)
        return row if isinstance(row, self.row_type) else None

    def has(self, partition: Partition, name: str) -> bool:
        """For large rows: it decodes none."""
        return partition[AUXILIARY].has(self.prefix + name)

    def put(self, partition: Partition, name: str, row: RowT) -> None:
        partition[AUXILIARY].put(self.prefix + name, row)

    def delete(self, partition: Partition, name: str) -> None:
        partition[AUXILIARY].put(self.prefix + name, None)

    def take(
        self, partition: Partition, queue: str, limit: int, until: str = END_OF_TIME
    ) -> list[str]:
        """The names of a queue's next rows, as `Rows.take` gives their keys."""
        return [self.name(key) for key in partition[AUXILIARY].take(queue, limit, until)]


SEEN_COMMANDS = Store(auxiliary.Seen, "seen/")
FORGOTTEN_KEYS = Store(auxiliary.KeysForgotten, "forgotten")  # One row, with an empty name.
EARLY_CANCELS = Store(auxiliary.EarlyCancel, "cancel/")
EARLY_ERASURES = Store(auxiliary.Seen, "erase/")
CANCEL_COUNTS = Store(auxiliary.CancelledSoFar, "cancelled/")
DAILY_COUNTS = Store(auxiliary.DailyCount, "")  # Named by its key in Redis, `tenant:…`.
UNMATCHED_RECEIPTS = Store(auxiliary.UnmatchedReceipt, "receipt/")
PENDING_COMMANDS = Store(auxiliary.PendingCommand, "errand/")
PARKED_RECORDS = Store(ParkedRecord, "parked/")
OPEN_DIGESTS = Store(auxiliary.OpenDigest, "digest/")
CLOSED_DIGESTS = Store(auxiliary.ClosedDigest, "")  # Named by its idempotency key, `digest:…`.
LIST_CHUNKS = Store(auxiliary.ListChunk, "chunk/")
SEALED_LISTS = Store(auxiliary.StoredList, "list/")
