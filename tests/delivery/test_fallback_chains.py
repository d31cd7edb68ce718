import pytest

from delivery import decide
from delivery.redrive import redrive
from schemas.commands import Redrive
from schemas.consent import CancelRule, Switch
from schemas.outcomes import Failed, Fault, Sent, Unknown
from schemas.vocabulary import Channel, Wait
from tests.delivery.story import DAY, MINUTE, NOON, PLAIN, RECEIPTS, Story, admitted, policy_with
from tests.harness import request

ROUTES = {
    "whatsapp": ["chat"],
    "sms": ["text"],
    "email": ["text"],
    "webhook": ["text"],
    "push": ["text"],
}
POLICY = policy_with(
    {"chat": RECEIPTS, "text": PLAIN}, {"routes": ROUTES}, reconcile={"every": "1h"}
)
ADA = "+14155550123"
REFUSED = Failed(Fault.MESSAGE, "refused", "refused")


def whatsapp_then_sms(**step):
    return Story(
        POLICY, to=ADA, channel="whatsapp", fallback=[{"channel": "sms", "to": ADA, **step}]
    )


@pytest.mark.parametrize("failure", ["refused", "undelivered"])
def test_a_failed_step_goes_on_to_the_next_and_there_is_one_answer(failure):
    story = whatsapp_then_sms()
    reference = story.attempt(REFUSED if failure == "refused" else Sent("id"))
    if failure == "undelivered":
        story.receipt(reference, "undelivered")

    story.attempt(Sent())

    assert (story.answers, story.state.request.channel, story.state.provider) == (
        ["delivered"],
        "sms",
        "text",
    )


def test_without_after_neither_silence_nor_doubt_sends_a_second_message():
    for outcome in (Sent("id"), Unknown("timeout", "")):
        story = whatsapp_then_sms()
        story.attempt(outcome)
        story.wait_for_the_answer()

        assert (story.answers, story.state.attempts) == (["unknown_timeout"], 1)


def test_after_moves_on_in_time_and_a_late_delivery_still_ends_the_chain():
    story = whatsapp_then_sms(after="10m")
    reference = story.attempt(Sent("id"))
    assert (story.wait(), story.state.request.channel) == (10 * MINUTE, "sms")

    story.receipt(reference, "delivered")

    assert not story.start()
    assert (story.answers, story.state.request.channel) == (["delivered"], "whatsapp")


@pytest.mark.parametrize("receipt", ["delivered", "undelivered"])
def test_when_the_last_step_fails_an_earlier_one_still_out_decides(receipt):
    story = whatsapp_then_sms(after="10m")
    reference = story.attempt(Sent("id"))
    story.wait()
    story.attempt(REFUSED)
    assert (story.status, story.answers) == ("sent", [])

    story.receipt(reference, receipt)

    assert (story.answers, story.corrections) == ([receipt], [])


def test_an_opt_out_ends_the_chain_however_we_learn_of_it():
    told, listed, meanwhile = (
        whatsapp_then_sms(),
        whatsapp_then_sms(),
        whatsapp_then_sms(after="10m"),
    )
    told.attempt(Failed(Fault.OPT_OUT, "stop", "stop"))
    listed.suppress(Channel.WHATSAPP)
    assert not listed.start()
    meanwhile.attempt(Sent("id"))
    meanwhile.suppress(Channel.WHATSAPP)
    meanwhile.wait_for_the_answer()

    assert [story.answers for story in (told, listed, meanwhile)] == [
        ["suppressed"],
        ["suppressed"],
        ["unknown_timeout"],
    ]
    assert meanwhile.state.attempts == 1


def test_an_opt_out_ends_the_chain_even_after_the_next_step_is_queued():
    story = whatsapp_then_sms(after="10m")
    story.attempt(Sent("id"))
    story.wait()
    story.suppress(Channel.WHATSAPP)

    assert not story.start()


def test_a_cancel_that_is_too_late_for_one_step_stops_the_next():
    story = whatsapp_then_sms(after="10m")
    story.attempt(Sent("id"))
    story.apply(decide.cancel, "command")
    story.wait_for_the_answer()

    assert (story.answers, story.state.attempts) == (["unknown_timeout"], 1)


@pytest.mark.parametrize(
    ("switches", "channel"),
    [
        ([Switch()], "whatsapp"),
        ([Switch(provider="chat"), Switch(provider="text")], "whatsapp"),
        ([Switch(channel=Channel.WHATSAPP)], "sms"),
        ([Switch(provider="chat")], "sms"),
    ],
)
def test_a_pause_of_both_steps_does_not_use_up_the_firsts_time(switches, channel):
    story = whatsapp_then_sms(after="10m")
    story.consent.paused += switches
    story.wait()
    story.consent.paused.clear()

    story.attempt(Sent("id"))

    assert story.state.request.channel == channel
    assert story.state.fall_back_at == (story.now + 10 * MINUTE if channel == "whatsapp" else None)


@pytest.mark.parametrize(
    ("label", "capped", "step"), [(Wait.RATE_LIMITED, True, 0), (Wait.DAILY_CAP, False, 1)]
)
def test_the_cap_holds_both_steps_whatever_the_wait_was_last_said_to_be(label, capped, step):
    story = whatsapp_then_sms(after="10m")
    story.apply(decide.hold, label, 1.0)
    story.capped = capped

    story.wait()

    assert story.state.step == step


def test_a_lost_workers_late_failure_settles_a_chain_that_had_ended_in_doubt():
    story = whatsapp_then_sms(after="10m")
    reference = story.start()
    story.wait()
    story.suppress(Channel.WHATSAPP)
    story.wait()

    story.end(reference, REFUSED)

    assert story.answers == ["dead"]


def test_each_step_passes_the_gates_itself():
    story = whatsapp_then_sms()
    story.attempt(REFUSED)
    story.suppress(Channel.SMS)

    assert not story.start()
    assert story.answers == ["suppressed"]


@pytest.mark.parametrize(
    ("step", "field"), [({"after": "1m"}, "fallback.0.after"), ({"to": "nobody"}, "fallback.0.to")]
)
def test_a_bad_step_is_rejected_by_its_path(step, field):
    fallback = [{"channel": "email", "to": "ada@example.com", **step}]

    assert admitted(request("k", ADA, fallback=fallback), POLICY).field == field


def redriven(story, run=1, **options):
    command = Redrive(
        "id", "test", story.now, story.state.id, story.state.generation, run, **options
    )
    return story.apply(redrive, command)


def test_a_redrive_is_a_new_run_from_the_first_step_and_a_second_is_stale():
    story = whatsapp_then_sms()
    story.attempt(REFUSED)
    story.attempt(REFUSED)

    assert (redriven(story), redriven(story)) == (None, "stale")

    story.receipt(story.attempt(Sent("id")), "delivered")
    assert (story.answers, story.state.run, story.state.request.channel) == (
        ["dead", "delivered"],
        2,
        "whatsapp",
    )


def test_a_redrive_refuses_what_is_open_gone_expired_or_may_have_arrived():
    still_open, erased, unknown = Story(), Story(), Story()
    expired = Story(expires_at=(NOON + MINUTE).isoformat())
    erased.apply(decide.erase)
    expired.wait()
    unknown.attempt(Unknown("timeout", ""))
    unknown.wait()

    refusals = [redriven(story) for story in (still_open, erased, expired, unknown)]

    assert refusals == ["not_failed", "content_gone", "expired", "may_have_arrived"]
    assert redriven(unknown, may_have_arrived=True, start_at=NOON + DAY) is None
    assert unknown.state.waiting_for == "redrive_pace"


@pytest.mark.parametrize(("erase", "sent"), [(False, True), (True, False)])
def test_a_redrive_overrules_an_earlier_cancel_but_not_an_erasure_still_under_way(erase, sent):
    story = Story()
    story.attempt(REFUSED)
    story.consent.rules.append(CancelRule("r", "acme", NOON, NOON + DAY, erase=erase))
    story.now += MINUTE

    assert redriven(story) is None
    assert bool(story.start()) is sent


def test_erasing_a_call_under_way_stops_its_retry():
    story = Story()
    reference = story.start()
    story.apply(decide.erase)
    story.end(reference, Failed(Fault.PROVIDER, "http_503", ""))
    story.wait()

    assert (story.answers, story.state.error.code) == (["cancelled"], "erased")


def test_a_step_whose_receipt_overtook_its_lost_answer_does_not_hold_up_the_next():
    story = whatsapp_then_sms()
    story.receipt(story.start(), "undelivered")

    story.attempt(REFUSED)

    assert story.answers == ["dead"]


def test_a_bounce_is_not_final_while_an_earlier_step_may_yet_arrive():
    story = whatsapp_then_sms(after="10m")
    first = story.attempt(Sent("id"))
    story.wait()
    story.receipt(story.attempt(Sent()), "bounced")
    assert (story.answers, story.corrections) == (["delivered"], ["unknown_timeout"])

    story.receipt(first, "undelivered")

    assert story.corrections == ["unknown_timeout", "undelivered"]
