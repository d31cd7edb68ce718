"""Storing a list's chunks, sealing it, and turning its members into notifications."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from msgspec.structs import replace

from agents.core.dedup import first_time
from agents.core.environment import Environment
from agents.core.router import Router
from agents.tables import AUXILIARY, LISTS
from delivery.decision import Context
from delivery.identity import notification_id
from delivery.lists import Expansion
from schemas.auxiliary import ListChunk, SealedList
from schemas.commands import ListCommand, SealList, StoreChunk
from schemas.errors import BadInput, describe_bug
from schemas.log import ListMemberRefused, ListSealed
from schemas.vocabulary import Error
from streams.partition import CommitFuture, Partition
from streams.topics import RAW_RETENTION

_TURN = 48
_LONGEST_COURTESY = 20  # Milliseconds.


def chunk_key(list_id: str, index: int) -> str:
    return f"chunk/{list_id}/{index}"


class Lists:
    def __init__(
        self,
        environment: Environment,
        router: Router,
        spawn: Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]],
        give_way: Callable[[], bool],
    ) -> None:
        self._environment, self._router = environment, router
        self._spawn, self._give_way = spawn, give_way
        self._expanding: set[tuple[Partition, str]] = set()

    def apply(self, partition: Partition, command: ListCommand, context: Context) -> None:
        key = f"list/{notification_id(command.tenant, command.key)}"
        held = partition[AUXILIARY].get(key)
        sealed = held.seal if isinstance(held, SealedList) else None
        if isinstance(command, StoreChunk):
            if sealed is None:
                chunk = ListChunk(context.now + RAW_RETENTION, key, command.members)
                partition[AUXILIARY].put(chunk_key(command.list_id, command.index), chunk)
        elif first_time(partition, command.command_id, context):
            self._seal(partition, key, sealed, command, context)

    async def tick(self) -> None:
        for partition in list(self._environment.partitions.values()):
            for key in partition[AUXILIARY].take(LISTS, 100):
                if (partition, key) not in self._expanding:
                    self._expanding.add((partition, key))
                    self._spawn(self._expand(partition, key))

    def _seal(
        self,
        partition: Partition,
        key: str,
        first: SealList | None,
        seal: SealList,
        context: Context,
    ) -> None:
        notes, refusal = partition[AUXILIARY], None
        chunks = [chunk_key(seal.list_id, index) for index in range(seal.chunks)]
        if first:
            refusal = None if first.content_hash == seal.content_hash else "idempotency_conflict"
        elif not all(notes.shard.get(c.encode()) or notes.get(c) for c in chunks):
            refusal = "incomplete"
        else:
            notes.put(key, SealedList(seal))
        for chunk in chunks if first or refusal else ():
            notes.put(chunk, None)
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
        self._environment.log(partition, event)

    async def _expand(self, partition: Partition, key: str) -> None:
        """A chunk is struck off only when all its members are safe, and applying one twice is
        harmless. So a crash repeats nobody and skips nobody."""
        sealed = partition[AUXILIARY].get(key)
        if isinstance(sealed, SealedList) and not sealed.until:
            seal = sealed.seal
            expansion = Expansion(seal.list_id, seal.key, seal.message, seal.at)
            striking: asyncio.Task[None] | None = None
            for index in range(sealed.next_chunk, seal.chunks):
                handed, refused = await self._expand_chunk(partition, expansion, seal, index)
                if striking:
                    await striking
                if not partition.ready:
                    break
                striking = self._spawn(self._strike_off(partition, key, index, handed, refused))
            if striking:
                await striking
        self._expanding.discard((partition, key))

    async def _expand_chunk(
        self, partition: Partition, expansion: Expansion, seal: SealList, index: int
    ) -> tuple[set[CommitFuture], dict[int, Error]]:
        chunk = partition[AUXILIARY].get(chunk_key(seal.list_id, index))
        members = chunk.members if isinstance(chunk, ListChunk) else []
        handed, refused = set(), {}
        for start in range(0, len(members), _TURN):
            await self._take_turn()
            if not partition.ready:
                break
            context = self._environment.context()
            for member in members[start : start + _TURN]:
                try:
                    command = expansion.member(member, context.policy)
                except BadInput as bad:
                    refused[member.line] = Error(bad.code, bad.message)
                except Exception as error:
                    refused[member.line] = Error("internal_error", describe_bug(error))
                else:
                    handed.add(self._router.send(command, context))
        return handed, refused

    async def _take_turn(self) -> None:
        await asyncio.sleep(0)
        for _ in range(_LONGEST_COURTESY):
            if not self._give_way():
                break
            await asyncio.sleep(0.001)
        while self._router.congested:
            await asyncio.sleep(0.002)

    async def _strike_off(
        self,
        partition: Partition,
        key: str,
        index: int,
        handed: set[CommitFuture],
        refused: dict[int, Error],
    ) -> None:
        safe = all([await asyncio.shield(durable) for durable in handed])
        sealed = partition[AUXILIARY].get(key) if safe and partition.ready else None
        if not isinstance(sealed, SealedList) or sealed.next_chunk != index:
            return
        seal, context = sealed.seal, self._environment.context()
        for line, error in refused.items():
            event = ListMemberRefused(
                tenant=seal.tenant, at=context.now, list_id=seal.list_id, line=line, error=error
            )
            self._environment.log(partition, event)
        partition[AUXILIARY].put(chunk_key(seal.list_id, index), None)
        sealed = replace(sealed, next_chunk=index + 1)
        if sealed.next_chunk == seal.chunks:
            # Sending can outlast the window in which the first members' own keys stop a repeat.
            retention = context.policy.config.retention
            until = context.now + max(retention.history, retention.idempotency)
            sealed = replace(sealed, until=until, seal=replace(seal, message={}))
        partition[AUXILIARY].put(key, sealed)
