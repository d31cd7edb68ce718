"""Deciding a run's next step from everything known about its calls.

The verdict depends on the set of facts and not on their order, so early, late and repeated receipts
converge.
"""

from delivery.backoff import THROTTLE_MARGIN, backoff
from delivery.decision import Decision
from delivery.doubt import first_poll, plan_doubt
from delivery.fallback_chain import fail
from delivery.state import Call, CallStatus, Notification
from schemas import events
from schemas.outcomes import OPT_OUT_FAULTS, Failed, Fault, NotSent, Outcome, Throttled
from schemas.vocabulary import Error, Status, Wait

ALL_FAILED = "notify-route-all-providers-failed"
_PERMANENT = frozenset({Fault.MESSAGE, Fault.RECIPIENT, *OPT_OUT_FAULTS})
_NEVER_STARTED = Error("not_sent", "The call was never made.")
_STILL_UNKNOWN = Error("outcome_unknown", "One attempt bounced, and another is unaccounted for.")


def settle(decision: Decision, outcome: Outcome | NotSent | None) -> None:
    """Take the next step after a call's outcome or, if `outcome` is None, after a receipt."""
    state = decision.state
    status, call = _verdict(state)
    if state.finished_at:
        _correct(decision, status, call)
    elif status is Status.DELIVERED:
        decision.finish(status, None, call)
    elif call and status:
        # The person may have read a part, and did not consent to a second message.
        ends = call.opted_out or call.status is CallStatus.ACCEPTED_IN_PART
        fail(decision, status, call.error, call, may_fall_back=not ends)
    elif any(call.status is CallStatus.OPEN for call in state.step_calls):
        return
    elif taken := [call for call in state.step_calls if call.taken and not call.lost]:
        _await_receipt(decision, taken[-1])
    elif any(call.doubtful for call in state.step_calls):
        _stay_in_doubt(decision, outcome)
    elif isinstance(outcome, Failed):
        _after_failure(decision, outcome.fault)
    elif isinstance(outcome, Throttled):
        until = decision.context.now + outcome.retry_after + THROTTLE_MARGIN
        decision.record(events.Deferred(reason=Wait.THROTTLED, until=until))
    elif outcome:
        decision.record(events.WaitEnded())


def _verdict(state: Notification) -> tuple[Status | None, Call | None]:
    for call in state.calls:
        if call.arrived:
            return Status.DELIVERED, call
    possible = [
        call for call in state.step_calls if call.receipts or call.status is not CallStatus.FAILED
    ]
    if possible and all(call.lost for call in possible):
        return Status.UNDELIVERED, possible[-1]
    return None, None


def _correct(decision: Decision, status: Status | None, call: Call | None) -> None:
    state = decision.state
    if status is Status.UNDELIVERED and any(other.outstanding for other in state.calls):
        status = call = None  # Another step of its fallback chain may yet arrive.
    error = call.error if call and status is Status.UNDELIVERED else None
    if status is None:
        if state.status is Status.DELIVERED:
            status, error = Status.UNKNOWN_TIMEOUT, _STILL_UNKNOWN
        elif state.status is Status.UNKNOWN_TIMEOUT and _nothing_was_sent(state):
            status, error = Status.DEAD, state.calls[-1].error if state.calls else _NEVER_STARTED
        else:
            return
    if status is not state.status:
        source = decision.source(call)
        decision.record(
            events.Corrected(status=status, previous_status=state.status, error=error, **source)
        )


def _nothing_was_sent(state: Notification) -> bool:
    return not any(call.outstanding or call.status is CallStatus.OPEN for call in state.calls)


def _await_receipt(decision: Decision, call: Call) -> None:
    state, context = decision.state, decision.context
    if state.status is not Status.SENT:
        give_up_at = context.now + context.policy.config.reconcile.give_up
        poll_at = first_poll(state, call, context)
        decision.record(events.ReceiptAwaited(give_up_at=give_up_at, poll_at=poll_at))


def _stay_in_doubt(decision: Decision, outcome: Outcome | NotSent | None) -> None:
    # Only the call in flight renews the plan. An older call must not revive a stopped repeat.
    if decision.state.status is not Status.SENDING:
        return
    if isinstance(outcome, Throttled):
        plan_doubt(decision, may_repeat=True, wait=outcome.retry_after + THROTTLE_MARGIN)
    else:
        permanent = isinstance(outcome, Failed) and outcome.fault in {*_PERMANENT, Fault.REFUSED}
        plan_doubt(decision, may_repeat=not permanent)


def _after_failure(decision: Decision, fault: Fault) -> None:
    state, context = decision.state, decision.context
    retry = context.policy.config.retry
    willing = [name for name in state.route if name not in state.refused]
    if fault in OPT_OUT_FAULTS:
        fail(decision, Status.SUPPRESSED, state.error, may_fall_back=False)
    elif fault in _PERMANENT:
        fail(decision, Status.DEAD, state.error)
    elif not willing or len(state.step_calls) >= retry.max_attempts:
        fail(decision, Status.DEAD, _last_error(state))
    else:
        untried = any(name not in state.tried for name in willing)
        decision.record(
            events.RetryScheduled(
                due_at=context.now + backoff(state.backoffs + 1, retry, context.random()),
                failover=untried and fault is not Fault.TEMPORARY,
            )
        )


def _last_error(state: Notification) -> Error | None:
    providers = list(dict.fromkeys(call.provider for call in state.step_calls))
    if len(providers) < 2 or state.error is None:
        return state.error
    last = f"{state.error.code}: {state.error.message}"
    return Error(ALL_FAILED, f"Tried {', '.join(providers)}. Last error: {last}")
