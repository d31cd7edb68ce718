"""Cancels and erasures that arrive before their notification. They are applied when it does."""

from agents.core.dedup import COMMAND_LIFETIME
from agents.stores import EARLY_CANCELS, EARLY_ERASURES
from delivery.decision import Context
from schemas.auxiliary import EarlyCancel, Seen
from schemas.commands import AcceptRequest, Cancel, Erase
from streams.partition import Partition

_ANY_TENANT = ""


def cancel_on_arrival(partition: Partition, command: Cancel, context: Context) -> None:
    earlier = EARLY_CANCELS.get(partition, command.notification_id)
    by_tenant = dict(earlier.commands) if earlier else {}
    by_tenant[command.tenant or _ANY_TENANT] = command.command_id
    until = context.now + context.policy.config.retention.idempotency
    EARLY_CANCELS.put(partition, command.notification_id, EarlyCancel(until, by_tenant))


def cancelled_by(early: EarlyCancel, tenant: str) -> str | None:
    """The id of the command that cancels this tenant's notification, if one does."""
    return early.commands.get(tenant) or early.commands.get(_ANY_TENANT)


def erase_on_arrival(partition: Partition, command: Erase, context: Context) -> None:
    """For a digest that has claimed its items, and is not a notification yet."""
    name = f"{command.tenant or _ANY_TENANT}/{command.notification_id}"
    EARLY_ERASURES.put(partition, name, Seen(context.now + COMMAND_LIFETIME))


def erased_already(partition: Partition, command: AcceptRequest) -> bool:
    return any(
        EARLY_ERASURES.get(partition, f"{tenant}/{command.notification_id}")
        for tenant in (command.tenant, _ANY_TENANT)
    )
