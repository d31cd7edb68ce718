"""Reconciliation: asking providers, at a measured pace, about messages they have not reported."""

import asyncio
from collections import Counter
from collections.abc import Mapping
from typing import Any

import structlog
from msgspec.structs import replace

from agents.core.context import LiveSetup, NewContext
from agents.core.lifecycle import Lifecycle, content_of
from agents.core.router import Router
from agents.tables import NOTIFICATIONS
from delivery import decide
from delivery.doubt import call_to_poll
from delivery.schedule import polls_of
from delivery.signals import recipient_fault, suppression_for
from delivery.state import Call, Notification
from providers.base import LookUpFailed, Provider
from schemas.commands import ApplyReceipt
from schemas.errors import describe_bug
from schemas.outcomes import Receipt
from schemas.vocabulary import Evidence
from streams.partition import Partition
from streams.processor import Spawn
from streams.table import stamp_reached

log = structlog.get_logger()
TICK = 0.2
# Polls take none of the sends' slots or tokens. This bounds what they ask of a slow provider.
_MAX_IN_FLIGHT = 32


class Reconciliation:
    """Polls providers about the notifications whose receipt, or whose doubt, is still open."""

    def __init__(
        self,
        partitions: Mapping[int, Partition],
        setup: LiveSetup,
        lifecycle: Lifecycle,
        router: Router,
        new_context: NewContext,
        spawn: Spawn,
    ) -> None:
        self._partitions, self._setup, self._lifecycle = partitions, setup, lifecycle
        self._router, self._new_context, self._spawn = router, new_context, spawn
        self._in_flight: Counter[tuple[str, str]] = Counter()
        self._credit: dict[tuple[str, str], float] = {}

    async def tick(self) -> None:
        setup = self._setup.current
        earned = setup.config.reconcile.polls_per_second * TICK
        until = stamp_reached(self._new_context().now.timestamp())
        for key, can in setup.policy.capabilities.items():
            if can.look_up_by_id or can.look_up_by_reference:
                credit = min(self._credit.get(key, 0) + earned, max(earned, 1))
                self._credit[key] = credit - self._start_polls(key, int(credit), until)

    def _start_polls(self, key: tuple[str, str], allowed: int, until: str) -> int:
        queue, started = polls_of(*key), 0
        allowed = min(allowed, _MAX_IN_FLIGHT - self._in_flight[key])
        waiting = [p for p in self._partitions.values() if queue in p[NOTIFICATIONS].heads]
        for partition in sorted(waiting, key=lambda p: p[NOTIFICATIONS].heads[queue]):
            rows = partition[NOTIFICATIONS]
            for notification_id in rows.take(queue, allowed - started, until):
                state = rows.get(notification_id)
                context = self._new_context()
                due = self._lifecycle.step(partition, state, context, decide.start_poll)
                if state and due and (call := call_to_poll(state)):
                    started += 1
                    self._in_flight[key] += 1
                    self._spawn(self._poll(key, partition, state, call))
        return started

    async def _poll(
        self, key: tuple[str, str], partition: Partition, state: Notification, call: Call
    ) -> None:
        try:
            provider = self._setup.current.provider(state.tenant, call.provider)
            receipt = await _look_up(provider, state, call) if provider else None
        finally:
            self._in_flight[key] -= 1
        if receipt is None:
            return
        context = self._new_context()
        fault = recipient_fault(receipt)
        if fault and (content := content_of(partition, state, call.step)):
            for suppress in suppression_for(fault, content, call, context):
                self._router.route_until_acknowledged(suppress, context)
        receipt = replace(receipt, reference=call.reference)
        self._router.route_until_acknowledged(
            ApplyReceipt(state.id, state.tenant, call.provider, receipt, Evidence.POLL), context
        )


async def _look_up(provider: Provider[Any], state: Notification, call: Call) -> Receipt | None:
    try:
        async with asyncio.timeout(provider.settings.timeout.total_seconds() + 1):
            return await provider.look_up(call.provider_message_id, call.reference)
    except Exception as error:
        cause = str(error) if isinstance(error, LookUpFailed) else describe_bug(error)
        log.warning("poll.failed", notification_id=state.id, provider=call.provider, error=cause)
        return None
