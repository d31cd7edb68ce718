from datetime import UTC, datetime
from itertools import permutations

import pytest
from msgspec.structs import replace

from delivery import consent, decide
from delivery.local_time import next_midnight
from schemas.commands import Suppress, Unsuppress
from schemas.consent import CancelRule, RecipientRow, SuppressionEntry, Switch
from schemas.outcomes import Failed, Fault, Sent
from schemas.vocabulary import Channel, Dated, SuppressionReason
from tests.delivery.story import DAY, HOUR, MINUTE, NOON, SECOND, Story, policy_with

OUTAGE = Failed(Fault.PROVIDER, "http_503", "unavailable")
STOP, BOUNCE = SuppressionReason.OPT_OUT, SuppressionReason.HARD_BOUNCE


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def test_a_retry_that_is_already_scheduled_obeys_a_later_suppression():
    story = Story()
    story.attempt(OUTAGE)
    story.suppress()
    story.wait()

    assert not story.start()
    assert (story.answers, story.state.error.code) == (["suppressed"], "opt_out")


@pytest.mark.parametrize("narrowed", [{"scope": Channel.SMS}, {"expires_at": NOON}])
def test_a_suppression_binds_only_its_scope_and_its_time(narrowed):
    story = Story()
    story.suppress(**narrowed)

    assert story.start()


@pytest.mark.parametrize(
    ("switch", "held"),
    [
        (Switch(), True),
        (Switch("acme"), True),
        (Switch(channel=Channel.EMAIL), True),
        (Switch("acme", provider="main"), True),
        (Switch("other"), False),
        (Switch("acme", Channel.SMS), False),
    ],
)
def test_a_pause_holds_what_it_names_and_drops_nothing(switch, held):
    story = Story()
    story.consent.paused.append(switch)

    assert bool(story.start()) is not held
    assert not story.answers


def test_a_categorys_ttl_expires_a_message_that_is_still_queued():
    story = Story(policy_with(tenant={"categories": {"code": {"ttl": "10m"}}}), category="code")

    assert (story.wait(), story.answers) == (10 * MINUTE, ["expired"])


def test_a_retry_is_not_made_after_expiry():
    story = Story(expires_at=(NOON + 5 * SECOND).isoformat())
    story.attempt(OUTAGE)

    assert (story.wait(), story.answers) == (5 * SECOND, ["expired"])


def test_a_country_that_is_not_allowed_is_never_texted():
    policy = policy_with(tenant={"allowed_countries": ["US"]})
    home, abroad = Story(policy, to="+14155550123"), Story(policy, to="+2250700001234")

    assert home.start()
    assert not abroad.start()
    assert abroad.state.error.code == "country_not_allowed"


@pytest.mark.parametrize(
    ("start", "end", "now", "released"),
    [
        ("21:00", "08:00", "2027-11-06T05:00", "2027-11-06T13:00"),
        ("21:00", "08:00", "2027-11-07T03:00", "2027-11-07T14:00"),
        ("21:00", "8:00", "2027-03-14T03:00", "2027-03-14T13:00"),
        ("21:00", "02:30", "2027-03-14T05:00", "2027-03-14T08:30"),  # 02:30 is skipped.
        ("21:00", "01:30", "2027-11-07T07:10", "2027-11-07T07:30"),  # The second 01:10.
        ("12:00", "14:00", "2027-07-01T17:00", "2027-07-01T19:00"),
    ],
)
def test_quiet_hours_end_on_the_recipients_clock(start, end, now, released):
    policy = policy_with(tenant={"quiet_hours": {"start": start, "end": end}})
    story = Story(policy, at(now), timezone="America/Chicago")

    assert not story.start()
    story.wait()

    assert story.now == at(released)
    assert story.start()


@pytest.mark.parametrize(
    "fields", [{"priority": "critical"}, {"to": "https://example.com/"}, {"category": "loud"}]
)
def test_quiet_hours_spare_critical_messages_machines_and_exempt_categories(fields):
    hours = {"quiet_hours": {"start": "11:00", "end": "13:00"}}
    policy = policy_with(tenant=hours | {"categories": {"loud": {"quiet_hours": "none"}}})

    assert not Story(policy).start()
    assert Story(policy, **fields).start()


def test_midnight_is_the_tenants_own():
    assert next_midnight("America/Chicago", at("2027-11-07T06:00")) == at("2027-11-08T06:00")


def test_a_cancel_is_definite():
    waiting, sending = Story(), Story()
    reference = sending.start()

    for story in (waiting, sending):
        story.apply(decide.cancel, "command")
    assert (waiting.answers, sending.last) == (["cancelled"], "cancel_refused")

    sending.end(reference, Sent())
    assert sending.answers == ["delivered"]


@pytest.mark.parametrize(
    ("rule", "cancelled"),
    [
        ({}, True),
        ({"key_prefix": "ke"}, True),
        ({"cutoff": NOON - SECOND}, False),
        ({"channel": Channel.SMS}, False),
    ],
)
def test_a_cancel_rule_stops_what_matches_and_came_before_it(rule, cancelled):
    story = Story()
    story.consent.rules.append(
        CancelRule(**{"id": "r", "tenant": "acme", "cutoff": NOON, "keep_until": NOON + DAY} | rule)
    )

    assert bool(story.start()) is not cancelled
    assert story.answers == ["cancelled"] * cancelled


def reasons_after(*signals):
    row = None
    for kind, reason, minute in signals:
        command = kind(
            "id", "test", NOON + minute * MINUTE, "acme", "hash", "+1", reason, Channel.SMS
        )
        command = replace(command, dated=Dated.BY_PROVIDER)
        row, _ = consent.change(row, command, NOON + HOUR)
    return {entry.reason for entry in row.suppressions if consent.in_force(entry, NOON + HOUR)}


@pytest.mark.parametrize(("last", "reasons"), [(Suppress, {STOP}), (Unsuppress, set())])
def test_the_latest_of_stop_and_start_wins_in_any_order(last, reasons):
    for order in permutations([(Suppress, STOP, 1), (Unsuppress, STOP, 2), (last, STOP, 3)]):
        assert reasons_after(*order) == reasons


def test_start_lifts_only_the_opt_out():
    assert reasons_after((Suppress, BOUNCE, 1), (Suppress, STOP, 2), (Unsuppress, STOP, 3)) == {
        BOUNCE
    }


def test_an_opt_out_or_complaint_is_lifted_only_by_name():
    held = [(Suppress, reason, 1) for reason in SuppressionReason if reason != "preference"]

    assert reasons_after(*held, (Unsuppress, None, 2)) == {STOP, SuppressionReason.COMPLAINT}


@pytest.mark.parametrize("longest", [None, NOON + 9 * DAY])
def test_a_suppression_never_shortens_another(longest):
    for ends in permutations([longest, NOON + DAY, NOON - DAY]):
        row = None
        for second, end in enumerate(ends):
            command = Suppress(
                "id", "test", NOON + second * SECOND, "acme", "", "", STOP, None, end
            )
            row, _ = consent.change(row, command, NOON + MINUTE)
        assert [entry.expires_at for entry in row.suppressions] == [longest]


@pytest.mark.parametrize(
    ("categories", "sent"),
    [({"news": {"optional": True}}, False), ({}, False), ({"news": {}}, True)],
)
def test_a_preference_binds_unless_its_category_is_declared_mandatory(categories, sent):
    story = Story(policy_with(tenant={"categories": categories}), category="news")
    entry = SuppressionEntry(SuppressionReason.PREFERENCE, None, "test", NOON, category="news")
    story.consent.recipients[story.state.request.recipient] = RecipientRow("acme", "", (entry,))

    assert bool(story.start()) is sent
