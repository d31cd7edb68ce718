"""Redrive: an operator starts a new run of a failed notification."""

from datetime import datetime

from delivery.decision import Decision
from delivery.state import ARRIVALS, CallStatus, Notification
from schemas import events
from schemas.commands import Redrive
from schemas.vocabulary import Status, Wait


def redrive(decision: Decision, command: Redrive) -> str | None:
    """The reason, if it is refused."""
    state, now = decision.state, decision.context.now
    if (state.generation, state.run) != (command.generation, command.run):
        return "stale"
    if refusal := redrive_refusal(state, now, may_have_arrived=command.may_have_arrived):
        return refusal
    decision.record(
        events.Redriven(run=state.run + 1, command_id=command.command_id, actor=command.actor)
    )
    if state.request.send_at and state.request.send_at > (command.start_at or now):
        decision.record(events.Deferred(reason=Wait.SEND_AT, until=state.request.send_at))
    elif command.start_at and command.start_at > now:
        decision.record(events.Deferred(reason=Wait.REDRIVE_PACE, until=command.start_at))
    return None


def redrive_refusal(state: Notification, now: datetime, *, may_have_arrived: bool) -> str | None:
    expires_at = state.request.expires_at
    uncertain = state.status is Status.UNKNOWN_TIMEOUT or any(
        call.outstanding
        or call.status in (CallStatus.OPEN, CallStatus.ACCEPTED_IN_PART)
        or not ARRIVALS.isdisjoint(call.receipts)
        for call in state.calls
    )
    refusals = {
        "not_failed": not state.finished_at or state.status is Status.DELIVERED,
        "in_a_digest": state.digest_id,
        "content_gone": not state.has_content,
        "expired": expires_at and expires_at <= now,
        "may_have_arrived": uncertain and not may_have_arrived,
    }
    return next((name for name, holds in refusals.items() if holds), None)
