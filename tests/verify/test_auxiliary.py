import pytest
from msgspec.structs import replace

from notify.verify.report import Kind
from schemas.auxiliary import ClosedDigest, ListChunk, OpenDigest, PendingCommand, Seen, StoredList
from schemas.commands import ClaimItem, GiveItem, JoinDigest, Member, SealList
from schemas.events import DigestJoined
from tests.delivery.story import NOON, Story

ITEM = Story(digest={"key": "news", "window": "1m"}).state
TERMS = ITEM.request.digest
OPEN = f"digest/{TERMS.key}", OpenDigest(NOON, "digest:a", "acme", TERMS, (ITEM.id,))
CLOSED = "digest:a", ClosedDigest(frozenset([ITEM.id]), {})
JOIN, CLAIM = JoinDigest(ITEM.id, "acme", TERMS), ClaimItem(ITEM.id, TERMS.key, "digest:a")
SEAL = SealList("command", "ops", NOON, "acme", "news", "abc", 2, 2, "hash", {})
CHUNK = ListChunk(NOON, "list/name", [Member(1, {"to": "ada@example.com"})])


def pending(command):
    return "errand/1", PendingCommand(NOON, command)


def conclude(rig, rows, later_rows=(), later=()):
    for row in rows:
        rig.auxiliary.note_rows([rig.record(*row)])
    rig.auxiliary.note_later_rows([rig.record(*row) for row in later_rows])
    rig.auxiliary.note_later(later)
    rig.auxiliary.note_events(later)
    rig.auxiliary.conclude(rig.report)
    return rig.report.counts


@pytest.mark.parametrize(
    ("found", "stranded"),
    [
        ({"rows": [OPEN]}, False),
        ({"rows": [pending(JOIN)]}, False),
        ({"rows": [CLOSED, pending(CLAIM)]}, False),
        ({"rows": [CLOSED], "later": [GiveItem(ITEM.id, TERMS.key, "digest:a", None)]}, False),
        ({"rows": [CLOSED], "later_rows": [("digest:a", None)]}, False),
        ({"rows": [], "later": [JOIN]}, False),
        ({"rows": [], "later_rows": [OPEN, (OPEN[0], None)]}, False),
        ({"rows": [], "later": [DigestJoined(notification_id=ITEM.id, digest_id="a")]}, False),
        ({"rows": []}, True),
        ({"rows": [OPEN, (OPEN[0], None)]}, True),
        ({"rows": [CLOSED]}, True),
    ],
)
def test_an_item_that_awaits_a_digest_is_somewhere_on_its_way(rig_for, found, stranded):
    rig = rig_for()
    rig.auxiliary.note_state(ITEM)

    assert conclude(rig, **found) == ({Kind.DIGEST_STRANDED: 1} if stranded else {})


def test_an_item_is_carried_by_its_digest_only_until_that_has_finished(rig_for):
    digest = replace(Story().state, id="digest", items=(ITEM.id,))
    for state, counts in (
        (digest, {}),
        (replace(digest, finished_at=NOON), {"digest_stranded": 1}),
    ):
        rig = rig_for()
        rig.auxiliary.note_state(ITEM)
        rig.auxiliary.note_state(state)

        assert conclude(rig, []) == counts


def test_an_unfinished_list_has_its_remaining_chunks(rig_for):
    rig, last = rig_for(), ("chunk/abc/1", CHUNK)

    assert not conclude(rig, [last, ("list/name", StoredList(SEAL, next_chunk=1))])
    assert b"example.com" not in rig.database.serialize()
    assert conclude(rig_for(), [last, ("list/name", StoredList(SEAL))]) == {Kind.CHUNK_MISSING: 1}


def test_a_row_must_be_readable_and_under_its_own_key(rig_for):
    rows = [("seen/a", b"{"), ("chunk/a", Seen(NOON)), ("seen/b", b"{"), ("seen/b", Seen(NOON))]

    assert conclude(rig_for(), rows) == {Kind.UNREADABLE: 1, Kind.ROW_MISPLACED: 1}
