"""Which partition a command belongs to: its home."""

from delivery import consent
from delivery.answers import claimed_id
from delivery.identity import home_partition, notification_id
from schemas.commands import (
    AcceptRequest,
    AddCancelRule,
    ApplyReceipt,
    Command,
    EndCall,
    GiveItem,
    JoinDigest,
    Reconsider,
    Reject,
    SealList,
    SetSwitch,
    StoreChunk,
    Suppress,
    Sweep,
    Unsuppress,
)


def home_of(command: Command, partitions: int) -> int:
    if type(command) is AcceptRequest or type(command) is EndCall:
        key: str | None = command.notification_id
    elif isinstance(command, Reject):
        key = claimed_id(command)
        if key is None:
            return command.origin.partition % partitions
    elif isinstance(command, Suppress | Unsuppress | SetSwitch | AddCancelRule):
        key = consent.key_of(command)
    elif isinstance(command, Sweep | Reconsider):
        return command.partition
    elif isinstance(command, JoinDigest):
        key = command.terms.key
    elif isinstance(command, GiveItem):
        key = command.digest_key
    elif isinstance(command, StoreChunk | SealList):
        key = notification_id(command.tenant, command.key)
    elif isinstance(command, ApplyReceipt):
        key = command.notification_id or command.receipt.provider_message_id
    else:
        key = command.notification_id
    return home_partition(key or "", partitions)
