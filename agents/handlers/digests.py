"""Carrying out the steps of a digest, each on its own partition."""

import time

from msgspec.structs import replace

from agents.core.environment import Environment
from agents.core.lifecycle import Lifecycle, content_of
from agents.core.relay import leave_errand
from agents.tables import AUXILIARY, DIGEST_WINDOWS, NOTIFICATIONS
from delivery import digests
from delivery.decision import Context
from schemas.auxiliary import ClosedDigest, OpenDigest
from schemas.commands import ClaimItem, DigestCommand, GiveItem, JoinDigest, Part, ReportDigest
from streams.partition import Partition
from streams.table import stamp_reached

_TURN = 200


class Digests:
    def __init__(self, environment: Environment, lifecycle: Lifecycle) -> None:
        self._environment, self._lifecycle = environment, lifecycle

    def apply(self, partition: Partition, command: DigestCommand, context: Context) -> None:
        match command:
            case JoinDigest():
                key = f"digest/{command.terms.key}"
                held = partition[AUXILIARY].get(key)
                digest = digests.join(
                    held if isinstance(held, OpenDigest) else None, command, context
                )
                partition[AUXILIARY].put(key, digest)
                if len(digest.items) >= digest.terms.max:
                    _close(partition, key, digest, context)
            case ClaimItem():
                self._claim(partition, command, context)
            case GiveItem():
                _receive(partition, command, context)
            case ReportDigest():
                state = partition[NOTIFICATIONS].get(command.notification_id)
                self._lifecycle.step(partition, state, context, digests.take_report, command)

    async def tick(self) -> None:
        for partition in list(self._environment.partitions.values()):
            for key in partition[AUXILIARY].take(DIGEST_WINDOWS, _TURN, stamp_reached(time.time())):
                digest, context = partition[AUXILIARY].get(key), self._environment.context()
                if isinstance(digest, OpenDigest) and digest.closes_at <= context.now:
                    _close(partition, key, digest, context)

    def _claim(self, partition: Partition, command: ClaimItem, context: Context) -> None:
        state = partition[NOTIFICATIONS].get(command.notification_id)
        claimed = self._lifecycle.step(partition, state, context, digests.claim, command)
        if claimed and state and state.digest_id:
            return  # The claim has come again, and its reply is already on its way.
        content = content_of(partition, state) if claimed and state else None
        part = Part(state.request, replace(content, metadata=None)) if state and content else None
        reply = GiveItem(command.notification_id, command.digest_key, command.digest, part)
        leave_errand(partition, reply, context)


def _close(partition: Partition, key: str, digest: OpenDigest, context: Context) -> None:
    partition[AUXILIARY].put(key, None)
    partition[AUXILIARY].put(digest.name, ClosedDigest(frozenset(digest.items), {}))
    for item in digest.items:
        leave_errand(partition, ClaimItem(item, digest.terms.key, digest.name), context)


def _receive(partition: Partition, command: GiveItem, context: Context) -> None:
    digest = partition[AUXILIARY].get(command.digest)
    if not isinstance(digest, ClosedDigest) or command.item not in digest.awaited:
        return
    parts = digest.parts | ({command.item: command.part} if command.part else {})
    awaited = digest.awaited - {command.item}
    partition[AUXILIARY].put(command.digest, ClosedDigest(awaited, parts) if awaited else None)
    if parts and not awaited:
        for following in digests.assemble(command.digest, parts, context):
            leave_errand(partition, following, context)
