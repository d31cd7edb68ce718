import os
import secrets
from datetime import UTC, datetime

from streams.store.local_state import LocalState, Shard
from streams.store.rows import Rows
from streams.table import Table

TABLE = Table(
    "t", str, lambda row: [(f"queue-{row[0]}", datetime.fromtimestamp(int(row[1:]), UTC))]
)


def commit(rows, **changes):
    for key, row in changes.items():
        rows.put(key, row)
    rows.end_commit(rows.begin_commit(), rows.shard.offset + 1, 0)


def test_queues_follow_their_rows_and_are_found_again_after_a_restart(tmp_path):
    state = LocalState(tmp_path)
    rows = Rows(TABLE, Shard(state, TABLE, 0), lambda: None)
    commit(rows, late="a30", early="a10", moved="a20", gone="b5")
    commit(rows, moved="c1", gone=None)
    Shard(state, TABLE, 1).apply([(b"other", b'"z1"', b"queue-z 000000000001", b"")], 0, 0)
    state.close()

    rows = Rows(TABLE, Shard(LocalState(tmp_path), TABLE, 0), lambda: None)
    rows.heads = rows.shard.heads()

    assert sorted(rows.heads) == ["queue-a", "queue-c"]
    assert [rows.take("queue-a", 1) for _ in range(3)] == [["early"], ["late"], []]


def test_deleted_content_leaves_the_disk_with_the_daily_compaction(tmp_path):
    secret = secrets.token_bytes(64)

    def on_disk():
        return any(secret[8:-8] in file.read_bytes() for file in tmp_path.iterdir())

    for value in (secret, None):
        state = LocalState(tmp_path)
        Shard(state, TABLE, 0).apply([(b"key", value, b"", b"")], 0, 0)
        state.close()
    assert on_disk()
    os.utime(tmp_path / "compacted", (0, 0))

    state = LocalState(tmp_path)
    state.compact_if_due()
    state.close()

    assert not on_disk()
