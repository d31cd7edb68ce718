import pytest
from msgspec.structs import replace

from notify.verify import checks
from notify.verify.report import Kind, Report
from notify.verify.scratch import scratch
from schemas import events
from schemas.auxiliary import StoredList
from schemas.commands import Reject, SealList
from schemas.log import ListMemberRefused
from schemas.vocabulary import Error, Origin, Status
from tests.delivery.story import DAY, NOON, Story, policy_with

ACCEPTED = Story().events[0]
SEAL = SealList("command", "ops", NOON, "acme", "news", "abc", 1, 2, "hash", {})


def member(line):
    return replace(ACCEPTED, request=replace(ACCEPTED.request, origin=Origin("list:abc", 0, line)))


def refused(line):
    return ListMemberRefused(tenant="acme", at=NOON, list_id="abc", line=line, error=Error("", ""))


def joined(digest, generation="1"):
    return events.DigestJoined(
        notification_id="item", generation=generation, at=NOON, digest_id=digest
    )


def left(digest):
    return events.DigestLeft(notification_id="item", generation="1", digest_id=digest, window=5)


def names(digest, item="item", generation="1"):
    return replace(ACCEPTED, notification_id=digest, generation=generation, items=(item,))


def answered(digest_seq=4):
    keep = {"keep_content_until": NOON, "keep_key_until": NOON}
    return events.Finished(
        notification_id="item", generation="1", status=Status.DEAD, digest_seq=digest_seq, **keep
    )


def check(log, sealed=None, later=(), horizon=None):
    report = Report()
    with scratch(checks.SCHEMA) as database:
        wired = checks.Checks(policy_with().config, database, report)
        spanning = wired.groups
        wired.inputs.note(log)
        if sealed:
            spanning.note_list(sealed)
        spanning.note_events(log, judged=True)
        spanning.note_events(later, judged=False)
        spanning.conclude(report, horizon)
    return report


def test_a_list_must_account_for_every_member_once_it_is_expanded():
    expanded = StoredList(SEAL, 1, NOON + DAY)

    assert check([member(1), refused(2)], expanded).ok
    assert check([member(1), Reject(Origin("list:abc", 0, 2), "", "")], expanded).ok
    assert check([member(1)], StoredList(SEAL)).ok
    assert check([member(1), refused(1)], expanded).counts == {Kind.MEMBER_UNACCOUNTED: 1}
    assert check([member(1)], expanded, horizon=NOON).uncheckable == {"lists": 1}


@pytest.mark.parametrize(
    ("log", "later"),
    [
        ([joined("a"), names("a"), answered()], []),
        ([joined("a")], []),
        ([joined("a"), names("a"), left("a"), joined("b"), names("b"), answered()], []),
        ([joined("a"), left("a"), joined("b"), names("b"), answered()], []),
        ([joined("a"), answered(digest_seq=1)], []),
        ([joined("a"), names("a"), joined("b", generation="2"), names("b")], []),
        ([joined("a"), answered()], [names("a")]),
        ([names("a")], [joined("a")]),
        ([], [names("a")]),
    ],
)
def test_a_digest_at_any_stage_raises_no_alarm(log, later):
    assert check(log, later=later).discrepancies == []


@pytest.mark.parametrize(
    ("log", "detail"),
    [
        ([joined("a"), names("a", "other"), answered()], "digest a, which does not name it"),
        ([joined("a"), names("a"), names("b")], "digest b names it"),
        ([joined("a"), names("a"), names("a", generation="2")], "accepted more than once"),
        ([joined("a"), left("a"), joined("b"), joined("c")], "more than one digest"),
        ([joined("a"), joined("b")], "more than one digest"),
    ],
)
def test_an_item_in_no_digest_or_in_two_is_named(log, detail):
    (found,) = [each for each in check(log).discrepancies if each.subject == "item"]

    assert found.kind is Kind.DIGEST_DIFFERS
    assert detail in found.detail


def test_a_join_that_retention_may_have_removed_is_uncheckable():
    report = check([names("a")], horizon=NOON)

    assert (report.ok, report.uncheckable) == (True, {"digest_items": 1})
