"""Cancelling one notification, or all that a rule matches."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from agents.core.dedup import first_time, take_cancelled
from agents.core.environment import Environment
from agents.core.lifecycle import Lifecycle
from agents.tables import AUXILIARY, NOTIFICATIONS
from delivery import decide, gates
from delivery.decision import Context
from delivery.schedule import DEADLINES, DIGESTS, DOUBTS, GIVE_UPS, LINE, WAITS
from schemas.auxiliary import EarlyCancel
from schemas.commands import Cancel, Sweep
from schemas.log import CancelAnswered, CancelSwept
from schemas.vocabulary import Status
from streams.partition import CommitFuture, Partition

_SWEEP_TURN = 50


class Cancels:
    def __init__(
        self,
        environment: Environment,
        lifecycle: Lifecycle,
        spawn: Callable[[Coroutine[Any, Any, bool]], asyncio.Task[bool]],
    ) -> None:
        self._environment, self._lifecycle, self._spawn = environment, lifecycle, spawn

    def cancel(self, partition: Partition, command: Cancel, context: Context) -> None:
        target = command.notification_id
        if not first_time(partition, f"{target}/{command.command_id}", context):
            return
        state = partition[NOTIFICATIONS].get(target)
        if state and command.tenant in (None, state.tenant):
            self._lifecycle.step(partition, state, context, decide.cancel, command.command_id)
            take_cancelled(partition, command.command_id)
            state = partition[NOTIFICATIONS].get(target)
        else:
            state = None
            self._leave_marker(partition, command, context)
        answer = CancelAnswered(
            tenant=state.tenant if state else command.tenant,
            at=context.now,
            command_id=command.command_id,
            actor=command.actor,
            target=target,
            cancelled=state is None or state.status is Status.CANCELLED,
            status=state.status if state else None,
        )
        self._environment.log(partition, answer)

    def sweep(self, partition: Partition, command: Sweep) -> CommitFuture:
        """The gate would stop them too, but only as each came to the head of its line."""
        return self._spawn(self._sweep(partition, command))

    def _leave_marker(self, partition: Partition, command: Cancel, context: Context) -> None:
        key = f"cancel/{command.notification_id}"
        note = partition[AUXILIARY].get(key)
        commands = note.commands if isinstance(note, EarlyCancel) else {}
        until = context.now + context.policy.config.retention.idempotency
        partition[AUXILIARY].put(
            key, EarlyCancel(until, commands | {command.tenant or "": command.command_id})
        )

    async def _sweep(self, partition: Partition, command: Sweep) -> bool:
        # From here on the gate knows the rule, and all that came before it is in the queues.
        await self._environment.consent.caught_up()
        if not await partition.committed(at_once=True):
            return False
        rows, rule = partition[NOTIFICATIONS], command.rule
        lines = [queue for queue in rows.shard.heads() if queue.startswith(f"{LINE}{rule.tenant}/")]
        keys = (
            key
            for queue in (DEADLINES, GIVE_UPS, DOUBTS, DIGESTS, WAITS, *lines)
            for key in rows.peek(queue)
        )
        too_late: set[str] = set()
        for index, key in enumerate(keys):
            if index % _SWEEP_TURN == 0:
                await (partition.committed(at_once=True) if partition.full else asyncio.sleep(0))
                if not partition.ready:
                    return False
                context = self._environment.context()
            state = rows.get(key)
            if state and not state.finished_at and gates.matches(rule, state):
                if state.unsent:
                    self._lifecycle.step(partition, state, context, decide.cancel, rule.id)
                    state = rows.get(key)
                if not state or state.status is not Status.CANCELLED:
                    too_late.add(key)
        context = self._environment.context()
        if partition.ready and first_time(partition, command.command_id, context):
            swept = CancelSwept(
                tenant=rule.tenant,
                at=context.now,
                command_id=command.command_id,
                actor=command.actor,
                cancelled=take_cancelled(partition, rule.id),
                too_late=len(too_late),
            )
            self._environment.log(partition, swept)
        return await partition.committed(at_once=True)
