"""Storing a list's chunks, and sealing it. A timer then expands it into notifications."""

from agents.core.dedup import first_time
from agents.core.outputs import Outputs
from agents.stores import LIST_CHUNKS, SEALED_LISTS
from delivery.decision import Context
from delivery.identity import notification_id
from delivery.lists import can_be_expanded
from schemas.auxiliary import ListChunk, StoredList
from schemas.commands import ListCommand, SealList, StoreChunk
from schemas.log import ListSealed
from streams.partition import Partition
from streams.topics import RAW_RETENTION


def chunk_name(list_id: str, index: int) -> str:
    return f"{list_id}/{index}"


class Lists:
    """Handles the commands that submit a list."""

    def __init__(self, outputs: Outputs) -> None:
        self._outputs = outputs

    def apply(self, partition: Partition, command: ListCommand, context: Context) -> None:
        name = notification_id(command.tenant, command.key)
        sealed = SEALED_LISTS.get(partition, name)
        if isinstance(command, StoreChunk):
            if sealed is None:
                until = context.now + RAW_RETENTION
                chunk = ListChunk(until, SEALED_LISTS.key(name), command.members)
                LIST_CHUNKS.put(partition, chunk_name(command.list_id, command.index), chunk)
        elif first_time(partition, command.command_id, context):
            self._seal(partition, name, sealed.seal if sealed else None, command, context)

    def _seal(
        self,
        partition: Partition,
        name: str,
        first: SealList | None,
        seal: SealList,
        context: Context,
    ) -> None:
        """`first` is the seal of an earlier list with the same key."""
        refusal = None
        chunks = [chunk_name(seal.list_id, index) for index in range(seal.chunks)]
        if first:
            refusal = None if first.content_hash == seal.content_hash else "idempotency_conflict"
        elif not all(LIST_CHUNKS.has(partition, chunk) for chunk in chunks):
            refusal = "incomplete"
        elif not can_be_expanded(seal, context.policy):
            refusal, chunks = "not_configured", []  # They are kept: the client tries again.
        else:
            SEALED_LISTS.put(partition, name, StoredList(seal))
        for chunk in chunks if first or refusal else ():
            LIST_CHUNKS.delete(partition, chunk)
        event = ListSealed(
            tenant=seal.tenant,
            at=context.now,
            command_id=seal.command_id,
            actor=seal.actor,
            changed=not (first or refusal),
            list_id=(first or seal).list_id,
            key=seal.key,
            members=(first or seal).members,
            refusal=refusal,
        )
        self._outputs.log(partition, event)
