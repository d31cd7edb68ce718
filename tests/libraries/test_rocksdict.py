"""What rocksdict does that its type stubs and documentation do not promise."""

import pytest
from rocksdict import WriteOptions

from streams.store.local_state import LocalState, Shard
from streams.table import Table


@pytest.fixture
def state(tmp_path):
    state = LocalState(tmp_path)
    yield state
    state.close()


def test_setting_disable_wal_keeps_writes_out_of_the_log(state, tmp_path):
    def logged():
        state.db.flush_wal(False)
        return sum(file.stat().st_size for file in tmp_path.glob("*.log"))

    state.db.put(b"key", b"value", state.unlogged)
    assert logged() == 0
    state.db.put(b"key", b"value", WriteOptions())
    assert logged() > 0


def test_a_scan_keeps_its_upper_bound_while_memory_is_reused(state):
    shards = [Shard(state, Table("rows", int), number) for number in range(2)]
    for shard in shards:
        shard.apply([(b"%03d" % number, b"1", b"", b"") for number in range(100)], 0, 0)

    keys, litter = [], []
    for key, _ in shards[0].rows():
        keys.append(key)
        litter += [b"\xff" * size for size in range(2, 32)]

    assert keys == [b"%03d" % number for number in range(100)]
