"""Small notes that one command leaves on its partition for a later one."""

from datetime import datetime, timedelta

from agents.tables import AUXILIARY
from delivery import gates, lists
from delivery.decision import Context
from delivery.state import Notification
from schemas.auxiliary import CancelledSoFar, KeysForgotten, Seen
from schemas.commands import AcceptRequest, Erase
from schemas.vocabulary import Error
from streams.partition import Partition
from streams.topics import RAW_RETENTION

# A command can come again for as long as its topic keeps it.
_SEEN_FOR = RAW_RETENTION + timedelta(days=2)
_FORGOTTEN = "forgotten"


def first_time(partition: Partition, name: str, context: Context) -> bool:
    """Remember a command that would otherwise take effect each time it is applied."""
    notes, key = partition[AUXILIARY], f"seen/{name}"
    if notes.get(key):
        return False
    notes.put(key, Seen(context.now + _SEEN_FOR))
    return True


def erase_on_arrival(partition: Partition, command: Erase, context: Context) -> None:
    """For a digest that has claimed its items, and is not a notification yet."""
    key = _erasure_key(command.tenant, command.notification_id)
    partition[AUXILIARY].put(key, Seen(context.now + _SEEN_FOR))


def take_cancelled(partition: Partition, command_id: str) -> int:
    """How many the command has ended here. A gate often gets to them before the sweep does."""
    key = _count_key(gates.cancellation(command_id))
    if count := _count(partition, key):
        partition[AUXILIARY].put(key, None)
    return count


def count_cancelled(partition: Partition, cancellation: Error, now: datetime) -> None:
    key = _count_key(cancellation)
    partition[AUXILIARY].put(key, CancelledSoFar(now + _SEEN_FOR, _count(partition, key) + 1))


def erased_already(partition: Partition, command: AcceptRequest) -> bool:
    keys = (_erasure_key(tenant, command.notification_id) for tenant in (command.tenant, None))
    return any(map(partition[AUXILIARY].get, keys))


def note_forgotten(partition: Partition, state: Notification, context: Context) -> None:
    held_until, note = state.keep_key_until, partition[AUXILIARY].get(_FORGOTTEN)
    # A row that goes sooner has given way to a new use of its key, which stands in for it.
    if not (held_until and state.forget_at and state.forget_at <= context.now):
        return
    if not isinstance(note, KeysForgotten) or note.held_until < held_until:
        until = context.now + context.policy.config.retention.history
        partition[AUXILIARY].put(_FORGOTTEN, KeysForgotten(until, held_until))


def may_be_forgotten(partition: Partition, command: AcceptRequest) -> bool:
    """It was admitted in time, and then waited: for its schema, or in a command topic."""
    note = partition[AUXILIARY].get(_FORGOTTEN)
    return (
        type(note) is KeysForgotten
        and command.request.requested_at < note.held_until
        and not (command.items or lists.list_of(command.request.origin))
    )


def _count(partition: Partition, key: str) -> int:
    note = partition[AUXILIARY].get(key)
    return note.count if isinstance(note, CancelledSoFar) else 0


def _count_key(cancellation: Error) -> str:
    return f"cancelled/{cancellation.message}"  # It names the command.


def _erasure_key(tenant: str | None, notification_id: str) -> str:
    return f"erase/{tenant or ''}/{notification_id}"
