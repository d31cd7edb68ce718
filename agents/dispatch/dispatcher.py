"""Choosing what to send next. An intent is staged only with a call slot and tokens in hand."""

import asyncio
import random
import time
from dataclasses import dataclass

from agents.core.environment import Environment
from agents.core.lifecycle import Lifecycle, content_of
from agents.dispatch.daily_caps import Caps
from agents.dispatch.pacing import Pacing
from agents.dispatch.provider_slots import Obstacles, Outlets, Slot
from agents.dispatch.scheduler import MAX_QUANTUM, Backlog, Flow, Line
from agents.dispatch.sender import Caller, Intent
from agents.tables import NOTIFICATIONS
from delivery import decide
from delivery.decision import Context
from delivery.identity import new_reference
from delivery.limits import leaving_reserve
from delivery.routing import route_for
from delivery.schedule import LINE, line_of
from delivery.state import Notification
from rate_limits.limiter import STORE, Limiter
from rate_limits.token_store import BY_CAP, Ask, Grant
from schemas.content import Content
from schemas.vocabulary import Priority, Wait
from streams.partition import Partition

_FLOWS_PER_ROUND = 32
_PICKS_PER_ROUND = 256
_RESEED_EVERY = 1.0


@dataclass(slots=True)
class _Pick:
    line: Line
    state: Notification
    content: Content
    route: tuple[str, ...]
    slot: Slot


class Dispatcher:
    def __init__(
        self,
        environment: Environment,
        lifecycle: Lifecycle,
        backlog: Backlog,
        outlets: Outlets,
        limiter: Limiter,
        caps: Caps,
        caller: Caller,
    ) -> None:
        self._environment, self._lifecycle, self._backlog = environment, lifecycle, backlog
        self._outlets, self._limiter, self._caps, self._caller = outlets, limiter, caps, caller
        self.sending = True
        self._in_round = False
        self._pacing = Pacing()

    def intake_should_wait(self) -> bool:
        """A request that is read now might not be sent at once, and would be written twice."""
        return self._in_round or self._backlog.just_behind

    def partition_opened(self, partition: Partition) -> None:
        def enter(queue: str) -> None:
            if queue.startswith(LINE) and partition.ready:
                self._backlog.enter(partition, queue)

        rows = partition[NOTIFICATIONS]
        rows.on_new_queue = enter
        for queue in rows.heads:
            enter(queue)

    def offer(self, partition: Partition, state: Notification, name: str, context: Context) -> None:
        line = self._backlog.offer(partition, name, state.id)
        holder = line if line.reason else line.flow
        if holder.reason:
            self._lifecycle.step(
                partition, state, context, decide.hold, holder.reason, holder.retry_after
            )

    async def run(self) -> None:
        backlog, reseeded_at = self._backlog, 0.0
        while await backlog.work.wait():
            # Here, so that no grant is ever on its way while the counts are read.
            now = time.monotonic()
            if now - reseeded_at > _RESEED_EVERY and not self._limiter.denied_for(STORE, now):
                reseeded_at = now
                await self._caps.reseed()
            may_send = self.sending and self._environment.consent.fresh
            if flows := backlog.next_flows(_FLOWS_PER_ROUND) if may_send else []:
                self._in_round = True
                self._pacing.round_ended(await self._round(flows))
                self._in_round = False
                await asyncio.sleep(0)
            else:
                backlog.work.clear()
                await self._pacing.out_of_work(backlog.work)

    async def _round(self, flows: list[Flow]) -> int:
        """How many intents it staged."""
        context = self._environment.context()
        groups: list[list[_Pick]] = []
        picked: set[str] = set()
        for flow in flows:
            if len(picked) < _PICKS_PER_ROUND:
                groups += self._pick(flow, picked, context)
        if not groups:
            return 0
        asks = [self._ask(group, context) for group in groups]
        grants = await self._limiter.take(asks)
        context = self._environment.context()
        intents: dict[Partition, list[Intent]] = {}
        for group, ask, grant in zip(groups, asks, grants, strict=True):
            for intent in self._start(group, ask, grant, context):
                intents.setdefault(intent.partition, []).append(intent)
        # Last first, since each goes to the front of its line.
        for group, grant in zip(reversed(groups), reversed(grants), strict=True):
            for pick in reversed(group[grant.count :]):
                self._backlog.put_back(pick.line, pick.state.id)
        for partition, started in intents.items():
            self._caller.call_after(self._pacing.committed(partition), started)
        return sum(map(len, intents.values()))

    def _pick(self, flow: Flow, picked: set[str], context: Context) -> list[list[_Pick]]:
        """The flow's next sends, grouped by what they need from the limiter."""
        groups: dict[object, list[_Pick]] = {}
        # A cap is counted by each partition.
        capped = context.policy.tenant(flow.tenant).daily_cap is not None
        for _ in range(flow.quantum):
            if flow.signals or not flow.lines:
                break
            line = flow.lines[0]
            key = line.first()
            if key is None:
                self._backlog.retire(line)
                continue
            # A key can be both in the line's head and on disk, or have moved on since.
            state = None if key in picked else line.partition[NOTIFICATIONS].get(key)
            if not state or not state.ready_at or line_of(state) != line.name:
                self._backlog.advance(line, stale=True)
                continue
            found = self._consider(line, state, context)
            if isinstance(found, Obstacles):
                self._wait(line, state, found, context)
                continue
            self._backlog.advance(line)
            if isinstance(found, _Pick):
                picked.add(key)
                needs = (capped and line.partition, id(found.slot.limits), found.slot.recipient)
                groups.setdefault(needs, []).append(found)
        return list(groups.values())

    def _consider(
        self, line: Line, state: Notification, context: Context
    ) -> _Pick | Obstacles | None:
        partition = line.partition
        if not self._lifecycle.step(partition, state, context, decide.pass_gates):
            return None
        try:
            content = content_of(partition, state)
            if content is None:
                raise LookupError("an unsent notification has no content")
            route = route_for(state, content.to, context.policy)
            slot = self._outlets.reserve(state, content, route)
        except Exception as error:
            self._lifecycle.quarantine(partition, state, context, error)
            return None
        return slot if isinstance(slot, Obstacles) else _Pick(line, state, content, route, slot)

    def _wait(self, line: Line, state: Notification, found: Obstacles, context: Context) -> None:
        reason, retry_after = found.reason, found.retry_after and round(found.retry_after, 3)
        if reason is Wait.RECIPIENT_RATE and state.waiting_for is not reason:
            self._backlog.advance(line)  # It moves to its recipient's own line.
            self._lifecycle.step(line.partition, state, context, decide.hold, reason, retry_after)
            return
        waiter = line if found.line_only else line.flow
        self._backlog.park(waiter, found.signals)
        waiter.reason, waiter.retry_after = reason, retry_after
        if reason is None:
            self._pacing.hurry()  # It waits for a slot, which uncommitted intents may hold.
            return
        unmarked = line.flow.unmarked
        if waiter.last_reason is not reason:
            waiter.last_reason = reason
            unmarked.update([line] if found.line_only else line.flow.lines)
        for held in list(unmarked & {line} if found.line_only else unmarked):
            unmarked.discard(held)
            for key in held.head:
                waiting = held.partition[NOTIFICATIONS].get(key)
                self._lifecycle.step(
                    held.partition, waiting, context, decide.hold, reason, retry_after
                )

    def _ask(self, group: list[_Pick], context: Context) -> Ask:
        line, slot = group[0].line, group[0].slot
        buckets = slot.limits.at_intent + ((slot.recipient,) if slot.recipient else ())
        if line.flow.lane is Priority.BULK and not self._backlog.bulk_first:
            buckets = tuple(map(leaving_reserve, buckets))
        return Ask(
            buckets, len(group), self._caps.share(line.partition, line.flow.tenant, context.now)
        )

    def _start(self, group: list[_Pick], ask: Ask, grant: Grant, context: Context) -> list[Intent]:
        flow, started = group[0].line.flow, []
        for index, pick in enumerate(group):
            partition, granted = pick.line.partition, index < grant.count
            if granted and partition.ready and (sending := self._intend(pick, context)):
                started.append(Intent(partition, sending, pick.content, pick.slot, ask.cap))
            else:
                self._caller.free(pick.slot)
                if granted:
                    self._backlog.put_back(pick.line, pick.state.id)
        if ask.cap and (counting := group[0].line.partition).ready:
            self._caps.spend(counting, ask.cap, grant.count, len(started), context.now)
        if grant.limited_by == BY_CAP:
            self._caps.reached(flow.tenant, context.now)
        if grant.count:
            self._backlog.served(flow)
            if flow.lane is Priority.CRITICAL:
                self._pacing.hurry()
        # Picking more than the limiter will grant is wasted work.
        limited = grant.count < ask.count
        flow.quantum = min(MAX_QUANTUM, max(4, 2 * (grant.count if limited else flow.quantum)))
        return started

    def _intend(self, pick: _Pick, context: Context) -> Notification | None:
        partition, outlet = pick.line.partition, pick.slot.outlet
        # It may have been cancelled, or have moved on, while we waited for tokens.
        state = partition[NOTIFICATIONS].get(pick.state.id)
        if state != pick.state:
            return None
        reference = new_reference(pick.state.id, random.getrandbits(32))
        return self._lifecycle.step(
            partition, state, context,
            decide.start_attempt, outlet.name, pick.route, reference, outlet.timeout,
        )  # fmt: skip
