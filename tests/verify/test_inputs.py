import pytest
from msgspec.structs import replace

from delivery.answers import rejection
from notify.verify.report import Kind
from schemas.commands import Reconsider, Reject
from schemas.log import InputRepeated, InputReplaced, ListMemberRefused
from schemas.parked_record import ParkedRecord
from schemas.vocabulary import Error, Origin
from tests.delivery.story import HOUR, NOON, Story

ACCEPTED = Story().events[0]
OLD, NEW = Origin("requests", 3, 7), Origin("requests", 3, 7, epoch=1)
REPLACED = InputReplaced(tenant=None, at=NOON, topic="requests", partition=0, epoch=1)


def accepted(origin):
    return replace(ACCEPTED, request=replace(ACCEPTED.request, origin=origin))


def rejected(at, key="key"):
    return rejection(Reject(OLD, "code", "message", idempotency_key=key), at)


def conclude(rig, values, read=None):
    if read:
        row = (read.topic, read.partition, read.offset, read.epoch)
        rig.database.execute("INSERT INTO input VALUES (?, ?, ?, ?, 0)", row)
    rig.inputs.note(values)
    rig.inputs.conclude(None)
    return rig.report.counts


@pytest.mark.parametrize(
    ("account", "covers"),
    [
        (accepted(NEW), True),
        (rejected(NOON), True),
        (InputRepeated(tenant=None, at=NOON, origin=NEW), True),
        (Reconsider(0, ParkedRecord(NOON, "requests", 3, 7, 0, b"", epoch=1)), True),
        (accepted(OLD), False),
        (rejected(NOON - HOUR), False),
    ],
)
def test_only_an_account_from_its_own_epoch_covers_a_record(rig_for, account, covers):
    counts = conclude(rig_for(), [REPLACED, account], read=NEW)

    assert counts == ({} if covers else {Kind.INPUT_UNACCOUNTED: 1})


@pytest.mark.parametrize(
    ("values", "two"),
    [
        ([accepted(OLD), rejected(NOON, key=None)], True),
        ([REPLACED, accepted(NEW), rejected(NOON + HOUR)], True),
        ([REPLACED, accepted(OLD), rejected(NOON - HOUR)], True),
        (
            [
                accepted(Origin("list:a", 0, 2)),
                ListMemberRefused(tenant="acme", at=NOON, list_id="a", line=2, error=Error("", "")),
            ],
            True,
        ),
        ([REPLACED, accepted(NEW), rejected(NOON - HOUR)], False),
        ([REPLACED, accepted(OLD), rejected(NOON + HOUR)], False),
        ([REPLACED, accepted(NEW), rejected(NOON + HOUR, key="parked long ago")], False),
        ([accepted(OLD), Reject(OLD, "code", "It will be ignored.")], False),
    ],
)
def test_a_record_is_not_both_accepted_and_rejected(rig_for, values, two):
    assert conclude(rig_for(), values) == ({Kind.TWO_VERDICTS: 1} if two else {})
