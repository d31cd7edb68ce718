"""Where a notification waits for its next step: in a line, or on timers."""

from datetime import datetime

from delivery.state import Notification
from schemas.vocabulary import Status, Wait

LINE = "line/"
POLL = "poll/"
WAITS = "timer/wait"
DEADLINES = "timer/deadline"
GIVE_UPS = "timer/give_up"
DOUBTS = "timer/doubt"
CLEAN_UPS = "timer/clean_up"
TIMERS = (WAITS, DEADLINES, GIVE_UPS, DOUBTS, CLEAN_UPS)
DIGESTS = "digest"  # Nothing takes from it: the digest comes to the item.


def line_of(state: Notification) -> str:
    """Whatever holds the first message of a line holds all of them, so none waits for another."""
    request = state.request
    providers = ""
    if state.repeat_to or state.tried or state.refused:
        providers = ";".join(map(",".join, ((state.repeat_to or "",), state.tried, state.refused)))
    alone = state.waiting_for is Wait.RECIPIENT_RATE
    return (
        f"{LINE}{state.tenant}/{request.priority}/{request.channel}/{request.rule}/"
        f"{request.sender}/{providers}/{request.recipient if alone else request.destination}"
    )


def polls_of(tenant: str, provider: str | None) -> str:
    return f"{POLL}{tenant}/{provider}"


def next_steps(state: Notification) -> list[tuple[str, datetime]]:
    """Each queue that it stands in, and from when. Never empty."""
    if state.keep_content_until and (
        due := state.keep_content_until if state.has_content else state.forget_at
    ):
        return [(CLEAN_UPS, due)]
    if state.status is Status.SENDING and state.due_at:
        return [(DEADLINES, state.due_at)]
    steps = []
    if state.ready_at:
        steps.append((line_of(state), state.ready_at))
    expires_at = state.request.expires_at if state.unsent else None
    if state.due_at or expires_at or state.fall_back_at:
        steps.append((WAITS, min(filter(None, (state.due_at, expires_at, state.fall_back_at)))))
    if state.waiting_for is Wait.DIGEST:
        steps.append((DIGESTS, state.accepted_at))
    if state.poll_at:
        steps.append((polls_of(state.tenant, state.provider), state.poll_at))
    if state.give_up_at:
        steps.append((DOUBTS if state.status is Status.IN_DOUBT else GIVE_UPS, state.give_up_at))
    return steps
