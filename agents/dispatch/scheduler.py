"""Who is waiting to be sent, and whose turn it is.

The waiting notifications are on disk, in the table's queues. This holds only each line's head.
"""

import asyncio
import heapq
import random
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import count

from agents.tables import NOTIFICATIONS
from schemas.vocabulary import Priority, Wait
from streams.partition import Partition

_HEAD = 256
# Serving one line for a while puts its intents in one transaction.
_LINE_TURN = 256
MAX_QUANTUM = 256
_FLOWING = 0.25
_JUST_BEHIND = range(200, 10_000)
# Each lower lane goes first now and then, so that none is starved outright.
_LANE_ORDERS = [
    {lane: rank for rank, lane in enumerate(order)}
    for order in (
        *[(Priority.CRITICAL, Priority.NORMAL, Priority.BULK)] * 18,
        (Priority.NORMAL, Priority.CRITICAL, Priority.BULK),
        (Priority.BULK, Priority.CRITICAL, Priority.NORMAL),
    )
]


class Waiter:
    """A line or a flow. While it is parked it costs nothing, until one of its signals is given."""

    __slots__ = ("last_reason", "reason", "retry_after", "signals")

    def __init__(self) -> None:
        self.signals: tuple[object, ...] = ()
        self.reason: Wait | None = None
        self.last_reason: Wait | None = None
        self.retry_after: float | None = None


class Flow(Waiter):
    """One tenant's lines with the same lane, channel and providers."""

    __slots__ = (
        "lane",
        "lines",
        "name",
        "quantum",
        "served",
        "served_at",
        "size",
        "tenant",
        "unmarked",
        "waiting",
    )

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        _, self.tenant, lane, _ = name.split("/", 3)
        self.lane = Priority(lane)
        self.lines: deque[Line] = deque()  # Those that are not parked.
        self.size = self.served = self.waiting = 0
        self.served_at = time.monotonic()
        self.quantum = MAX_QUANTUM
        self.unmarked: set[Line] = set()  # Lines whose heads may not yet say why they wait.


class Line(Waiter):
    """One queue of one partition."""

    __slots__ = ("flow", "head", "name", "partition", "spilled", "taken")

    def __init__(self, name: str, partition: Partition, flow: Flow) -> None:
        super().__init__()
        self.name, self.partition, self.flow = name, partition, flow
        self.head: list[str] = []
        self.taken = 0
        self.spilled = False  # Others wait on disk, so a newcomer must not join the head.

    def first(self) -> str | None:
        if not self.head:
            rows = self.partition[NOTIFICATIONS]
            self.head = rows.take(self.name, _HEAD)
            self.spilled = self.name in rows.heads
            self.flow.unmarked.add(self)
        return self.head[0] if self.head else None


class Backlog:
    def __init__(self) -> None:
        self.work = asyncio.Event()
        self.bulk_first = False  # In the latest round.
        self._turns = count(1)
        self._alarms: dict[object, asyncio.TimerHandle] = {}
        self.clear()

    def clear(self) -> None:
        self._flows: dict[str, Flow] = {}
        self._lines: dict[tuple[str, int], Line] = {}
        self._runnable: set[Flow] = set()
        self._waiters: dict[object, set[Waiter]] = defaultdict(set)
        self._given: set[object] = set()
        self._served: dict[tuple[Priority, str], int] = defaultdict(int)

    def enter(self, partition: Partition, name: str) -> None:
        """The disk has entries for this line."""
        if (name, partition.number) not in self._lines:
            self._line(partition, name).spilled = True

    @property
    def just_behind(self) -> bool:
        """Sends are flowing freely, and have fallen a little behind the reading of requests."""
        lately = time.monotonic() - _FLOWING
        flowing = (f for f in self._flows.values() if f.served_at > lately and not f.reason)
        return sum(flow.waiting for flow in flowing) in _JUST_BEHIND

    @property
    def tenants(self) -> set[str]:
        return {flow.tenant for flow in self._flows.values()}

    def waiting_since(self) -> Iterator[tuple[Priority, float]]:
        """For each line, its lane and when its first notification joined it."""
        for line in self._lines.values():
            rows = line.partition[NOTIFICATIONS]
            first = rows.get(line.head[0]) if line.head else None
            since = (
                first.ready_at.timestamp()
                if first and first.ready_at
                else rows.head_time(line.name)
            )
            if since:
                yield line.flow.lane, since

    def _line(self, partition: Partition, name: str) -> Line:
        line = self._lines.get((name, partition.number))
        if line is None:
            flow_name = name.rpartition("/")[0]
            flow = self._flows.get(flow_name) or self._flows.setdefault(flow_name, Flow(flow_name))
            line = self._lines[name, partition.number] = Line(name, partition, flow)
            flow.size += 1
            self._activate(line)
        return line

    def offer(self, partition: Partition, name: str, key: str) -> Line:
        """A short cut past the disk, so that acceptance and intent can share a transaction."""
        line = self._line(partition, name)
        line.flow.waiting += 1
        if line.spilled and not line.head:
            line.first()  # Few may be left on disk, and then this one need not join them.
        line.spilled = line.spilled or len(line.head) >= _HEAD
        if not line.spilled:
            line.head.append(key)
            line.flow.unmarked.add(line)
        return line

    def advance(self, line: Line, *, stale: bool = False) -> None:
        """Drop the key at the head of a flow's first line."""
        del line.head[0]
        if stale:
            return
        line.taken += 1
        line.flow.waiting = max(0, line.flow.waiting - 1)
        # A flow that is held to a trickle changes line often, so that no line falls far behind.
        if line.taken >= min(_LINE_TURN, 4 * line.flow.quantum):
            line.taken = 0
            line.flow.lines.rotate(-1)

    def put_back(self, line: Line, key: str) -> None:
        if line.partition.ready:
            line = self._line(line.partition, line.name)
            line.head.insert(0, key)
            line.flow.waiting += 1
            line.flow.unmarked.add(line)

    def retire(self, line: Line) -> None:
        """A flow's first line is empty."""
        flow = line.flow
        flow.lines.popleft()
        flow.unmarked.discard(line)
        del self._lines[line.name, line.partition.number]
        flow.size -= 1
        if not flow.lines:
            self._runnable.discard(flow)
        if not flow.size:
            del self._flows[flow.name]

    def park(self, waiter: Flow | Line, signals: dict[object, float | None]) -> None:
        """`signals` gives each signal's delay, where it is to be given by the clock."""
        waiter.signals = tuple(signals)
        if isinstance(waiter, Flow):
            self._runnable.discard(waiter)
        else:
            waiter.flow.lines.popleft()
            if not waiter.flow.lines:
                self._runnable.discard(waiter.flow)
        loop = asyncio.get_running_loop()
        for signal, delay in signals.items():
            self._waiters[signal].add(waiter)
            self._given.discard(signal)
            if delay is not None and signal not in self._alarms:
                self._alarms[signal] = loop.call_later(max(delay, 0.001), self.signal, signal)

    def signal(self, signal: object) -> None:
        if alarm := self._alarms.pop(signal, None):
            alarm.cancel()
        if signal in self._waiters:
            self._given.add(signal)
            self.work.set()

    def release(self, signal: object) -> None:
        """Wake every waiter. One that parks again on this signal says nothing of the others."""
        for waiter in list(self._waiters.get(signal, ())):
            self._unpark(waiter)
            if isinstance(waiter, Line):
                self._activate(waiter)
            elif isinstance(waiter, Flow):
                self._runnable.add(waiter)
        self.work.set()

    def release_all(self) -> None:
        for signal in list(self._waiters):
            self.release(signal)

    def next_flows(self, limit: int) -> list[Flow]:
        """By lane, then the tenant served longest ago, then the flow."""
        flows = set(self._runnable)
        for signal in list(self._given):
            for waiter in list(self._waiters.get(signal, ())):
                if isinstance(waiter, Line):
                    self._unpark(waiter)
                    self._activate(waiter)
                    if not waiter.flow.signals:
                        flows.add(waiter.flow)
                elif isinstance(waiter, Flow):
                    flows.add(waiter)
        order, served = random.choice(_LANE_ORDERS), self._served
        self.bulk_first = order[Priority.BULK] == 0
        chosen = heapq.nsmallest(
            limit, flows, key=lambda f: (order[f.lane], served[f.lane, f.tenant], f.served)
        )
        # The rest stay parked, so a signal that a thousand flows await costs only the few served.
        for flow in chosen:
            self._unpark(flow)
            self._runnable.add(flow)
        return chosen

    def served(self, flow: Flow) -> None:
        flow.served = self._served[flow.lane, flow.tenant] = next(self._turns)
        flow.served_at = time.monotonic()

    def _activate(self, line: Line) -> None:
        line.flow.lines.append(line)
        if not line.flow.signals:
            self._runnable.add(line.flow)
            self.work.set()

    def _unpark(self, waiter: Waiter) -> None:
        for signal in waiter.signals:
            self._waiters[signal].discard(waiter)
            if not self._waiters[signal]:
                del self._waiters[signal]
                self._given.discard(signal)
        waiter.signals, waiter.reason = (), None
