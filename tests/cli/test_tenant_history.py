"""What the record of a deployment's tenants keeps, when processes have different files."""

from pathlib import Path

import yaml

from configuration.file import parse_config
from configuration.setup import build_setup
from configuration.tenant_history import describe, fingerprint, present, updated, without_dbpool

SANDBOX = {"providers": {"main": {"type": "sandbox"}}}


def setup_of(**tenants):
    pools = {name: f"postgresql://127.0.0.1/{name}" for name in ("main", "own")}
    document = {"hash_key": "k", "dbpools": pools, "default": {"dbpool": "main"}}
    document["tenants"] = {name: SANDBOX | settings for name, settings in tenants.items()}
    return build_setup(parse_config(yaml.safe_dump(document).encode(), "test", Path()))


def after(*setups):
    """The history once processes have started with these, in turn."""
    held, seen = {}, set()
    for setup in setups:
        held = updated(held, describe(setup), {}, may_be_behind=fingerprint(setup) in seen)
        seen.add(fingerprint(setup))
    return held


OLD = setup_of(acme={})
NEW = setup_of(acme={"categories": {"news": {"optional": True}}}, beta={})


def test_a_process_with_an_older_file_erases_nothing():
    assert after(OLD, NEW, OLD) == after(OLD, NEW)
    assert after(OLD, NEW)["beta"].present


def test_a_new_file_or_a_reload_records_a_removal():
    reverted = updated(after(OLD, NEW), describe(OLD), describe(NEW), may_be_behind=True)

    for held in (after(NEW, OLD), reverted):
        assert not held["beta"].present
        assert not present(held["acme"].categories)
        assert held["beta"].dbpool == "main"


def test_records_written_at_the_same_moment_merge_to_both_changes():
    start = after(NEW)
    added = setup_of(acme={"categories": {"news": {"optional": True}, "tips": {}}})
    one, other = (
        updated(start, describe(each), {}, may_be_behind=False)["acme"] for each in (OLD, added)
    )

    assert one.merged(other) == other.merged(one)
    assert list(present(one.merged(other).categories)) == ["tips"]


def test_every_dbpool_is_kept_and_an_older_file_makes_the_last_one_unknown():
    moved = setup_of(acme={"dbpool": "own"})
    history = after(OLD, moved)["acme"]

    assert (history.dbpool, set(history.dbpools)) == ("own", {"main", "own"})
    assert after(OLD, moved, OLD)["acme"].dbpool is None
    forgotten = without_dbpool(history, "main")
    assert (forgotten.dbpool, set(present(forgotten.dbpools))) == ("own", {"own"})
    assert without_dbpool(history, "own").dbpool is None
