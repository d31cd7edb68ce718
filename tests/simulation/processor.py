"""The real `Processor`, with a simulated consumer group and timers in place of Faust."""

import asyncio

from agents.tables import NOTIFICATIONS
from delivery.schedule import DIGESTS, SEND
from streams.processor import Processor
from tests.simulation.kafka import Transactor

_TICK = 0.1
_LONGEST_TICK = 100_000


class Group:
    """Deals the partitions out afresh at each rebalance. It does not wait for anyone to let go."""

    def __init__(self, clock, partitions, on_rebalance):
        self._clock, self._partitions, self._on_rebalance = clock, partitions, on_rebalance
        self._members, self._pending = [], False

    def join(self, member):
        if member not in self._members:
            self._members.append(member)
        self.rebalance()

    def leave(self, member):
        if member in self._members:
            self._members.remove(member)
            self.rebalance()

    def rebalance(self):
        if not self._pending:
            self._pending = True
            self._on_rebalance()
            self._clock.within(0.01, 2, self._assign)

    def _assign(self):
        self._pending = False
        self._clock.seen["rebalance"] += 1
        numbers = self._clock.random.sample(range(self._partitions), self._partitions)
        for index, member in enumerate(self._members):
            member.assign(sorted(numbers[index :: len(self._members)]))


class SimulatedProcessor(Processor):
    """Its timers tick only when a table has something due, so that days pass in a moment."""

    def __init__(self, clock, broker, group, host, position_tables):
        super().__init__(clock.for_workers, position_tables)
        self._chance, self._broker, self._group, self._host = clock, broker, group, host
        self._agents, self._ticks, self._read_to, self._fetching = {}, [], {}, set()
        self._numbers, self._reassigned = [], asyncio.Event()
        self._alarm, self._interval, self._ticked_at = None, _TICK, 0
        broker.listeners.append(self._written)

    def agent(self, topic, agent, back_pressure):
        self._agents[topic] = agent, back_pressure

    def assign(self, numbers):
        self._numbers = numbers
        self._reassigned.set()

    def tick(self):
        self._ticked_at, self._interval = self._clock.time(), 2 * self._interval
        for tick in self._ticks:
            tick()
        self._set_alarm(_TICK, self._schedule_tick)

    def tables_changed(self):
        self._interval = _TICK
        self._set_alarm(0, self._schedule_tick)

    def _every(self, interval, tick):
        self._ticks.append(tick)

    def _join(self):
        self.spawn(self._follow_the_group())
        self._rejoin()

    def _rejoin(self):
        self._group.join(self)

    async def _leave(self):
        self._group.leave(self)
        self._ticks.clear()

    async def _follow_the_group(self):
        while await self._reassigned.wait():
            self._reassigned.clear()
            await self._close_partitions()
            shards = {number: self._host.shards(number) for number in self._numbers}
            fenced = await self._fence_partitions(
                {
                    number: (Transactor(self._chance, self._broker, number, self._host), own)
                    for number, own in shards.items()
                }
            )
            if fenced is not None and not self._reassigned.is_set():
                self._recover(shards)
                assert all(partition.recovered for partition in fenced)
                self._open_partitions({})
                self._read_to = {each: dict(each.positions.committed) for each in fenced}
                for number in shards:
                    self._written(number, self._agents)
                self._host.opened()

    def _recover(self, shards):
        for number, by_changelog in shards.items():
            for topic, shard in by_changelog.items():
                shard.replay(self._broker.records[topic, number])

    def _written(self, number, topics):
        partition = self.partitions.get(number)
        for topic in topics if partition else ():
            unread = topic in self._agents and self._unread(partition, topic)
            if unread and (partition, topic) not in self._fetching:
                self._fetching.add((partition, topic))
                self._host.process.call_later(
                    self._chance.span(0.001, 0.1).total_seconds(),
                    lambda topic=topic: self.spawn(self._fetch(partition, topic)),
                )

    def _unread(self, partition, topic):
        log = self._broker.records[topic, partition.number]
        return log[self._read_to[partition].get(topic, 0) :]

    async def _fetch(self, partition, topic):
        while partition.ready and (records := self._unread(partition, topic)):
            self._read_to[partition][topic] = records[-1].offset + 1
            await self._feed(partition, records, records[-1].offset, *self._agents[topic])
        self._fetching.discard((partition, topic))

    def _schedule_tick(self):
        """What a tick leaves overdue is tried less and less often, until the next commit."""
        now, times = self._clock.time(), []
        for partition in self.partitions.values():
            for table in self._host.tables.values():
                rows = partition[table]
                times += [
                    rows.head_time(queue)
                    for queue in rows.heads
                    if table is not NOTIFICATIONS or not queue.startswith((SEND, DIGESTS))
                ]
        if self._interval < _LONGEST_TICK and any(at <= self._ticked_at for at in times):
            times.append(self._ticked_at + self._interval)
        if later := [at for at in times if at > self._ticked_at]:
            at = max(min(later), self._ticked_at + _TICK)
            self._set_alarm(at - now + self._chance.random.uniform(0.001, _TICK), self.tick)

    def _set_alarm(self, seconds, action):
        if self._alarm:
            self._alarm.cancel()
        self._alarm = self._host.process.call_later(seconds, action)
