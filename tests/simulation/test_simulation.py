from collections import Counter
from datetime import timedelta

import pytest
from msgspec.structs import replace

from delivery import (
    decide,
    decision,
    digests,
    fallback_chain,
    gates,
    lists,
    redrive,
    schedule,
    settle,
)
from delivery.policy import Policy
from delivery.state import FINAL
from delivery.templates import Templates
from schemas import events
from schemas.outcomes import Failed, Fault, Unknown
from schemas.vocabulary import Status
from tests.simulation import judge, worker
from tests.simulation.world import simulate

SEEDS = 200
FEATURES = {
    *("template_retried", "stopped_by_a_preference", "sent_despite_another_opt_out"),
    *("fell_back_in_time", "fell_back_on_failure", "later_step_sent", "cascade_ended"),
    *("digest_of_several_sent", "item_corrected", "member_sent", "duplicate_member"),
    *("later_run_sent", "redrive_stale", "redrive_may_have_arrived", "redrive_in_a_digest"),
    *("redrive_content_gone", "stopped_by_erasure", "digest_left"),
}


def test_the_promises_hold_and_every_fault_and_ending_is_met():
    seen = Counter()
    for seed in range(SEEDS):
        seen.update(simulate(seed).clock.seen)

    assert [name for name, count in seen.items() if not count] == []
    assert seen.keys() >= {f"ends_{status}" for status in FINAL}
    assert seen.keys() >= {"corrected", "doubted", "reconciliation_due", "cancel_refused"}
    assert FEATURES - seen.keys() == set()


def test_a_seed_always_tells_the_same_story():
    assert simulate(7).judge.log == simulate(7).judge.log != simulate(8).judge.log


def doubt_is_taken_for_failure(end_call):
    failed = Failed(Fault.PROVIDER, "timeout", "")
    return lambda d, call, news: end_call(d, call, failed if isinstance(news, Unknown) else news)


def providers_are_thought_to_keep_keys_for_ever(can):
    def trusting(*arguments):
        able = can(*arguments)
        return replace(able, idempotent_for=able.idempotent_for and timedelta(days=999))

    return trusting


def the_key_window_is_ignored(accept):
    return lambda known, *rest: accept(None if known and known.finished_at else known, *rest)


def retries_skip_the_gates(check):
    return lambda state, context: None if state.backoffs else check(state, context)


def expiry_is_a_minute_late(withdrawn):
    minute = timedelta(minutes=1)
    return lambda state, context: withdrawn(state, replace(context, now=context.now - minute))


def cancels_are_dropped(cancel):
    return lambda decision, command_id: None


def a_crashed_call_has_no_deadline(next_steps):
    return lambda state: [step for step in next_steps(state) if step[0] != schedule.DEADLINES]


def taken_counts_as_delivered(verdict):
    def hopeful(state):
        taken = [call for call in state.calls if call.taken]
        return (Status.DELIVERED, taken[0]) if taken else verdict(state)

    return hopeful


def the_row_holds_more_than_the_log(evolve):
    def drifting(state, event):
        after = evolve(state, event)
        return replace(after, backoffs=0) if isinstance(event, events.RetryDue) else after

    return drifting


def everyone_shares_a_line(line_of):
    return lambda state: schedule.LINE


def a_retry_is_reworded(content_of):
    def reworded(partition, state):
        content = content_of(partition, state)
        if content and state.attempts > 1:
            return replace(content, body=content.body.replace("old", "new"))
        return content

    return reworded


def the_locale_is_ignored(variant):
    return lambda templates, name, channel, locale: variant(templates, name, channel, None)


def no_category_is_optional(category):
    return lambda *arguments: category(*arguments).model_copy(update={"optional": False})


def an_opt_out_binds_every_category(suppressed):
    return lambda row, request, context: (
        suppressed(row, request, context)
        or suppressed(row, replace(request, category="news"), context)
    )


def silence_falls_back(fire_timer):
    def impatient(decision):
        if decision.state.status is Status.SENT and decision.state.next_step:
            return fallback_chain.move_on(decision)
        return fire_timer(decision)

    return impatient


def an_opt_out_is_taken_for_a_dead_address(suppressed):
    return lambda *arguments: (stop := suppressed(*arguments)) and stop._replace(may_fall_back=True)


def every_digest_gets_the_item(claim):
    return lambda decision, command: claim(decision, command) or True


def items_hear_no_corrections(reports):
    return lambda state, verdict: reports(state, verdict) * isinstance(verdict, events.Finished)


def a_digest_outlives_its_items(assemble):
    def lasting(name, parts, context):
        for item, part in parts.items():
            parts[item] = replace(part, request=replace(part.request, expires_at=None))
        return assemble(name, parts, context)

    return lasting


def members_are_told_apart_by_line(member):
    def by_line(expansion, row, policy):
        command = member(expansion, row, policy)
        return replace(command, notification_id=f"{row.line}{command.notification_id[1:]}")

    return by_line


def a_redrive_takes_any_risk(refusal):
    return lambda state, now, may_have_arrived: refusal(state, now, may_have_arrived=True)


def a_redrive_is_never_stale(rule):
    return lambda decision, command: rule(decision, replace(command, run=decision.state.run))


def erasure_spares_what_is_unsent(erase):
    return lambda decision: decision.state.unsent or erase(decision)


@pytest.mark.parametrize(
    ("module", "name", "mutate", "promise"),
    [
        (schedule, "next_steps", a_crashed_call_has_no_deadline, judge.LOST),
        (decide, "end_call", doubt_is_taken_for_failure, judge.TWICE),
        (Policy, "can", providers_are_thought_to_keep_keys_for_ever, judge.TWICE),
        (decide, "accept", the_key_window_is_ignored, judge.TWICE),
        (settle, "_verdict", taken_counts_as_delivered, judge.ONE_ANSWER),
        (gates, "check", retries_skip_the_gates, judge.NO),
        (gates, "withdrawn", expiry_is_a_minute_late, judge.NO),
        (decide, "cancel", cancels_are_dropped, judge.NO),
        (decision, "evolve", the_row_holds_more_than_the_log, judge.LOG),
        (schedule, "line_of", everyone_shares_a_line, judge.FAIR),
        (worker, "content_of", a_retry_is_reworded, judge.WORDS),
        (Templates, "variant", the_locale_is_ignored, judge.WORDS),
        (Policy, "category", no_category_is_optional, judge.NO),
        (gates, "_suppressed", an_opt_out_binds_every_category, judge.ONLY_NO),
        (decide, "fire_timer", silence_falls_back, judge.TWICE),
        (gates, "_suppressed", an_opt_out_is_taken_for_a_dead_address, judge.NO),
        (digests, "claim", every_digest_gets_the_item, judge.TWICE),
        (digests, "reports", items_hear_no_corrections, judge.ONE_ANSWER),
        (digests, "assemble", a_digest_outlives_its_items, judge.NO),
        (lists.Expansion, "member", members_are_told_apart_by_line, judge.TWICE),
        (redrive, "redrive_refusal", a_redrive_takes_any_risk, judge.TWICE),
        (redrive, "redrive", a_redrive_is_never_stale, judge.TWICE),
        (decide, "erase", erasure_spares_what_is_unsent, judge.NO),
    ],
)
def test_a_fault_planted_in_the_rules_is_caught(monkeypatch, module, name, mutate, promise):
    monkeypatch.setattr(module, name, mutate(getattr(module, name)))

    for seed in range(SEEDS):
        try:
            simulate(seed)
        except judge.BrokenPromise as broken:
            if broken.promise == promise:
                assert f"python -m tests.simulation {seed}" in broken.__notes__[0]
                return
    pytest.fail(f"no seed broke the promise that {promise}")
