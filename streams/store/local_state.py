"""The local copy of the tables, in one RocksDB. It only ever holds what Kafka has committed."""

import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from rocksdict import (
    BlockBasedOptions,
    Cache,
    DBCompressionType,
    Options,
    Rdict,
    ReadOptions,
    WriteBatch,
    WriteOptions,
)

from schemas.errors import NotifyError
from streams.client.connection import KafkaRecord
from streams.table import BARRIER_KEY, Table, is_row
from streams.topics import TOMBSTONE_LIFETIME

_MB = 1024 * 1024
_COMPACT_EVERY = 86400
_AFTER_ALL = b"\xff"
# A row's key, its value or None to delete it, and its queue entries now and before.
Change = tuple[bytes, bytes | None, bytes, bytes]


class LocalState:
    """The RocksDB that a worker's shards share."""

    def __init__(self, directory: Path) -> None:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            self.db: Any = Rdict(str(directory), _options())
        except Exception as error:  # rocksdict raises nothing more specific.
            raise NotifyError(
                f"state_dir: cannot open {directory}: {error}",
                "It is only a cache: if no other worker is using it, delete it.",
            ) from error
        self._background = ThreadPoolExecutor(1)
        self._compacted = directory / "compacted"
        self._compacted.open("a").close()
        # The changelog is our write-ahead log. A crash loses the latest writes whole, offsets
        # included, and recovery reads them again.
        self.unlogged = WriteOptions()
        self.unlogged.disable_wal = True  # type: ignore[assignment, method-assign]

    def compact_if_due(self) -> None:
        """Deleted content stays in RocksDB's files until they are rewritten, so do that daily."""
        if time.time() - self._compacted.stat().st_mtime > _COMPACT_EVERY:
            self._compacted.touch()
            self._background.submit(self.db.compact_range, None, None)

    def close(self) -> None:
        self.db.flush()
        self._background.shutdown()
        self.db.close()


def _options() -> Options:
    blocks = BlockBasedOptions()
    blocks.set_bloom_filter(10, False)
    blocks.set_block_cache(Cache(32 * _MB))
    options = Options(raw_mode=True)
    options.set_block_based_table_factory(blocks)
    options.set_write_buffer_size(16 * _MB)
    options.set_memtable_prefix_bloom_ratio(0.05)
    options.set_memtable_whole_key_filtering(True)
    options.set_compression_type(DBCompressionType.lz4())
    options.set_keep_log_file_num(2)
    return options


class Shard:
    """One partition of one table: rows, queue entries, and the changelog offset that they reach."""

    def __init__(self, state: LocalState, table: Table[Any], number: int, kind: str = "") -> None:
        self._db, self._unlogged = state.db, state.unlogged
        self.table = table
        self._prefix = f"{table.name}{kind}/{number}/".encode()
        self._rows, self._queues, self._mark = (self._prefix + part for part in (b"r", b"q", b"m"))
        self.offset, self._written_at = map(int, (self._db.get(self._mark) or b"-1 0").split())

    def get(self, key: bytes) -> bytes | None:
        stored: bytes | None = self._db.get(self._rows + key)
        return stored and stored[stored.index(b"\n") + 1 :]

    def load(self, key: bytes) -> tuple[bytes, bytes]:
        """A row's queue entries and its value. Both are empty if there is no row."""
        stored: bytes = self._db.get(self._rows + key) or b""
        entries, _, value = stored.partition(b"\n")
        return entries, value

    def apply(self, changes: Iterable[Change], offset: int, written_at: float) -> None:
        """One write batch, so the rows, their queue entries and the offset always agree."""
        batch = WriteBatch(raw_mode=True)
        put, delete, rows, queues = batch.put, batch.delete, self._rows, self._queues
        for key, value, entries, old_entries in changes:
            if entries != old_entries:
                for entry in old_entries.split(b"\t") if old_entries else ():
                    delete(queues + entry + key)
                for entry in entries.split(b"\t") if entries else ():
                    put(queues + entry + key, b"")
            if value is None:
                delete(rows + key)
            else:
                # The value follows its queue entries, so that replacing it needs no decoding.
                put(rows + key, b"%b\n%b" % (entries, value))
        self.offset, self._written_at = offset, int(written_at)
        put(self._mark, b"%d %d" % (offset, self._written_at))
        self._db.write(batch, self._unlogged)

    def replay(self, records: Sequence[KafkaRecord]) -> None:
        """Apply changelog records, other than those that it already has."""
        if records[-1].offset <= self.offset:
            return
        table = self.table
        latest = {record.key: record.value for record in records if record.offset > self.offset}
        latest.pop(BARRIER_KEY, None)
        changes: list[Change] = []
        for key, value in latest.items():
            if key and table.queues and is_row(key):
                entries = table.entries(table.decode(value)) if value else b""
                changes.append((key, value, entries, self.load(key)[0]))
            elif key:
                changes.append((key, value, b"", b""))
        self.apply(changes, records[-1].offset, records[-1].timestamp / 1000)

    def clear(self) -> None:
        self._db.delete_range(self._prefix, self._prefix + _AFTER_ALL, self._unlogged)
        self.offset, self._written_at = -1, 0

    def clear_if_stale(self) -> None:
        """Its changelog may have forgotten deletions that it never saw."""
        if self.offset >= 0 and time.time() - self._written_at > TOMBSTONE_LIFETIME.total_seconds():
            self.clear()

    def rows(self, prefix: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        for cursor in self._scan(self._rows + prefix):
            key, stored = cursor.key()[len(self._rows) :], cursor.value()
            if is_row(key):
                yield key, stored[stored.index(b"\n") + 1 :]
            cursor.next()

    def entries(self, queue: str, start: str = "") -> Iterable[str]:
        """A queue's entries in order, each a time stamp and a key."""
        prefix = b"%b%b " % (self._queues, queue.encode())
        for cursor in self._scan(prefix, start.encode()):
            yield cursor.key()[len(prefix) :].decode()
            cursor.next()

    def heads(self) -> dict[str, str]:
        """The first entry of every queue, at the cost of one seek each."""
        heads: dict[str, str] = {}
        for cursor in self._scan(self._queues):
            queue, _, entry = cursor.key()[len(self._queues) :].partition(b" ")
            heads[queue.decode()] = entry.decode()
            cursor.seek(self._queues + queue + b"!")
        return heads

    def _scan(self, prefix: bytes, start: bytes = b"") -> Iterator[Any]:
        """A cursor, for as long as the caller keeps moving it within the prefix."""
        # RocksDB only points at the bound, so this frame must keep it alive for the whole scan.
        bound = prefix + _AFTER_ALL
        options = ReadOptions()
        options.set_iterate_upper_bound(bound)
        cursor = self._db.iter(options)
        cursor.seek(prefix + start)
        while cursor.valid():
            yield cursor
        cursor.status()  # A read error also ends the loop.
