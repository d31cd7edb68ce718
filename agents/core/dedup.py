"""De-duplication records: what keeps a command that comes again from taking effect again."""

from datetime import datetime, timedelta

from agents.stores import FORGOTTEN_KEYS, SEEN_COMMANDS
from delivery import lists
from delivery.decision import Context
from delivery.state import Notification
from schemas.auxiliary import KeysForgotten, Seen
from schemas.commands import AcceptRequest, Reject
from schemas.vocabulary import Origin
from streams.partition import Partition
from streams.topics import RAW_RETENTION

# A command can come again for as long as its topic keeps it.
COMMAND_LIFETIME = RAW_RETENTION + timedelta(days=2)


def first_time(partition: Partition, name: str, context: Context) -> bool:
    """Remember a command that would otherwise take effect each time it is applied."""
    if SEEN_COMMANDS.get(partition, name):
        return False
    SEEN_COMMANDS.put(partition, name, Seen(context.now + COMMAND_LIFETIME))
    return True


def has_verdict(partition: Partition, origin: Origin) -> bool:
    """For a record that opened no notification, and may be read again under other settings."""
    return SEEN_COMMANDS.has(partition, str(origin))


def remember_rejection(partition: Partition, command: Reject, context: Context) -> None:
    if command.fingerprint:
        name = _fingerprint_name(command.origin, command.origin.epoch, command.fingerprint)
        SEEN_COMMANDS.put(partition, name, Seen(context.now + COMMAND_LIFETIME))


def rejected_in_a_replaced_topic(partition: Partition, origin: Origin, fingerprint: str) -> bool:
    names = (_fingerprint_name(origin, epoch, fingerprint) for epoch in range(origin.epoch))
    return any(SEEN_COMMANDS.has(partition, name) for name in names)


def _fingerprint_name(origin: Origin, epoch: int, fingerprint: str) -> str:
    return f"rejected/{origin.topic}/{epoch}/{fingerprint}"


def record_forgotten_key(partition: Partition, state: Notification, context: Context) -> None:
    held_until = state.keep_key_until
    # A row that goes sooner has been replaced by a new use of its key, which catches repeats.
    if not (held_until and state.forget_at and state.forget_at <= context.now):
        return
    forgotten = FORGOTTEN_KEYS.get(partition, "")
    if forgotten is None or forgotten.held_until < held_until:
        until = context.now + context.policy.config.retention.history
        FORGOTTEN_KEYS.put(partition, "", KeysForgotten(until, held_until))


def may_repeat_a_forgotten_key(partition: Partition, command: AcceptRequest) -> bool:
    """It was admitted in time, and then waited: for its schema, or in a command topic."""
    return may_be_forgotten(partition, command.request.requested_at) and not (
        command.items or lists.list_of(command.request.origin)
    )


def may_be_forgotten(partition: Partition, asked_at: datetime) -> bool:
    """Whether a notification that was asked for then may have finished, and lost its row."""
    forgotten = FORGOTTEN_KEYS.get(partition, "")
    return forgotten is not None and asked_at < forgotten.held_until
