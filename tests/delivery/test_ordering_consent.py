"""Which of two changes of consent wins, when clocks disagree and callbacks come late."""

import pytest

from delivery import consent
from schemas.commands import Suppress, Unsuppress
from schemas.vocabulary import Channel, Dated, SuppressionReason
from tests.delivery.story import HOUR, NOON, SECOND

OURS, PROVIDERS, OTHER = Dated.ON_ARRIVAL, Dated.BY_PROVIDER, Dated.ELSEWHERE


def scopes_in_force(*changes):
    row = None
    for kind, seconds, dated, scope in changes:
        source = "api" if dated is OURS else "provider:main"
        at, reason = NOON + seconds * SECOND, SuppressionReason.OPT_OUT
        command = kind("id", source, at, "acme", "hash", "+1", reason, scope, dated=dated)
        row, _ = consent.change(row, command, NOON + HOUR)
    return {entry.scope for entry in row.suppressions if consent.in_force(entry, NOON + HOUR)}


@pytest.mark.parametrize(
    ("lift", "stop", "suppressed"),
    [
        ((5, OURS), (3, OURS), True),
        ((900, OURS), (3, OURS), True),
        ((5, OURS), (3, PROVIDERS), True),
        ((5, OTHER), (3, OTHER), True),
        ((5, PROVIDERS), (3, PROVIDERS), False),
        ((900, OURS), (3, PROVIDERS), False),
    ],
)
def test_an_opt_out_loses_only_to_a_lift_that_certainly_came_later(lift, stop, suppressed):
    changes = [(Unsuppress, *lift, Channel.SMS), (Suppress, *stop, Channel.SMS)]

    assert bool(scopes_in_force(*changes)) is suppressed


@pytest.mark.parametrize(
    ("stop", "lift", "suppressed"),
    [
        ((3, OURS), (5, OTHER), True),
        ((3, OURS), (5, PROVIDERS), True),
        ((3, OURS), (60, OTHER), False),
        ((3, OTHER), (5, OTHER), False),
    ],
)
def test_a_late_lift_undoes_another_sources_opt_out_only_if_certainly_later(stop, lift, suppressed):
    changes = [(Suppress, *stop, Channel.SMS), (Unsuppress, *lift, Channel.SMS)]

    assert bool(scopes_in_force(*changes)) is suppressed


def test_a_lift_through_a_slow_server_still_follows_the_opt_out_before_it():
    assert not scopes_in_force((Suppress, 5, OURS, Channel.SMS), (Unsuppress, 3, OURS, Channel.SMS))


@pytest.mark.parametrize("lifts", [1, 2])
def test_lifting_an_entry_for_all_channels_leaves_the_persons_own_stop(lifts):
    held = [(Suppress, 0, OURS, Channel.SMS), (Suppress, 1, OURS, None)]

    assert scopes_in_force(*held, *[(Unsuppress, 2, OURS, None)] * lifts) == {Channel.SMS}


def test_a_stop_that_stands_alone_is_lifted_by_its_reason():
    assert not scopes_in_force((Suppress, 0, OURS, Channel.SMS), (Unsuppress, 2, OURS, None))
