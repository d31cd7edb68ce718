"""A Faust app whose agents and timers work in transactions of our own, one per partition."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from typing import Any, Protocol, TypeVar

import structlog
from faust.types import TP

from schemas.config import Kafka
from streams.client.connection import KAFKA_ERRORS, KafkaRecord
from streams.client.transactions import Transactor
from streams.faust_hooks.app import App, BatchSchema
from streams.faust_hooks.consumer import BatchTransport
from streams.partition import CommitFuture, Partition
from streams.store.local_state import LocalState
from streams.table import Table

log = structlog.get_logger()
T = TypeVar("T")

# Stages the effects of some records, and returns whatever it handed elsewhere for them.
Handler = Callable[[Partition, Sequence[KafkaRecord]], set[CommitFuture]]

# Agents take turns at this many records, so that a flood on one topic delays no other.
_TURN = 48
_LONGEST_COURTESY = 0.02
_STUCK_AFTER = 45


class Observer(Protocol):
    def partition_opened(self, partition: Partition) -> None: ...
    def partitions_closed(self) -> None: ...
    def input_lost(self, partition: Partition, topic: str, first: int, last: int) -> None: ...
    @property
    def congested(self) -> bool:
        """Whether agents should stop reading for a moment."""


class Processor:
    """Build it inside the running loop, add agents and timers, then `run`."""

    def __init__(
        self, kafka: Kafka, group: str, state: LocalState, tables: dict[str, Table[Any]]
    ) -> None:
        """`tables` is by changelog topic."""
        self.partitions: dict[int, Partition] = {}  # Those that are ready for work.
        self._assigned: dict[int, Partition] = {}
        self._kafka, self._group = kafka, group
        self._sources: list[str] = []
        self._mirrored: dict[TP, int] = {}
        self._fenced_in: int | None = None
        self._last_owned: list[Partition] = []
        self._working = False
        self._jobs: set[asyncio.Task[Any]] = set()
        self._failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()

        app = self._app = App(group, standbys=kafka.standbys, loop=asyncio.get_running_loop())
        app.finalize()
        app.transport = BatchTransport(app.conf.broker, app, loop=app.loop)
        app.consumer.kafka = kafka
        app.consumer.on_input_lost = self._input_lost
        app.tables.fence = self._fence
        app.on_partitions_revoked.connect(self._close_partitions)
        app.on_rebalance_complete.connect(self._open_partitions)
        self._tables = {
            topic: app.Table(
                table.name,
                changelog_topic=app.topic(topic, schema=BatchSchema(), acks=False),
                recovery_buffer_size=2,  # With 1, Faust has owners read back their own writes.
                standby_buffer_size=1,
                options={"spec": table, "state": state, "partitions": kafka.partitions},
            )
            for topic, table in tables.items()
        }

    @property
    def ready(self) -> bool:
        """In the group, with every assigned partition recovered."""
        return self._working

    def agent(self, topic: str, handler: Handler, give_way: Callable[[], bool] = bool) -> None:
        """While `give_way` is true, the agent slows down, though never to a stop."""

        async def consume(stream: Any) -> None:
            async for event in stream.events():
                try:
                    await self._feed(event.message, handler, give_way)
                except Exception as error:
                    # Faust would restart the agent and skip the batch.
                    self.fail(error)
                self._app.consumer.finished(event.message)

        self._sources.append(topic)
        self._app.agent(self._app.topic(topic, schema=BatchSchema(), acks=False), name=topic)(
            consume
        )

    def timer(self, interval: float, tick: Callable[[], Awaitable[None]]) -> None:
        async def fire() -> None:
            try:
                await tick()
            except Exception as error:
                self.fail(error)

        self._app.timer(interval, traced=False)(fire)

    def spawn(self, job: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run a job beside the agents. Its failure is theirs, and it ends with them."""
        task = asyncio.create_task(job)
        self._jobs.add(task)
        task.add_done_callback(self._job_ended)
        return task

    def _job_ended(self, task: asyncio.Task[Any]) -> None:
        self._jobs.discard(task)
        if task.cancelled():
            # aiokafka lets its own tasks' cancellations escape. The job must not end unnoticed.
            if not task.cancelling():
                self.fail(RuntimeError("a job ended on a cancellation that was not its own"))
        elif error := task.exception():
            self.fail(error)

    def fail(self, error: BaseException) -> None:
        """What is staged can no longer be trusted: commit none of it, and end `run`."""
        self._stop_work()
        if not self._failure.done():
            self._failure.set_exception(error)

    async def run(self, observer: Observer) -> None:
        """Until cancelled, or until something fails that a rebalance cannot mend."""
        self._observer = observer
        self._app.progressed_at = time.monotonic()
        self.spawn(self._run_app())
        self.spawn(self._keep_house())
        try:
            await self._failure
        finally:
            cleaning = asyncio.create_task(self._clean_up())
            while not cleaning.done():
                with suppress(asyncio.CancelledError):  # We are ending already.
                    await asyncio.wait([cleaning])
            cleaning.result()

    async def _clean_up(self) -> None:
        await self._close_partitions()
        await self._mirror_positions()
        await self._app.stop()
        # Once is not enough: Python 3.11's `wait_for`, which redis-py uses, can swallow it.
        while self._jobs:
            for job in self._jobs:
                job.cancel()
            await asyncio.wait(self._jobs, timeout=1)

    async def _run_app(self) -> None:
        await self._app.start()
        await self._app.wait_for_stopped()
        raise RuntimeError("the Faust app stopped") from self._app.crash_reason

    async def _feed(self, message: Any, handler: Handler, give_way: Callable[[], bool]) -> None:
        partition = self.partitions.get(message.partition)
        if partition is None or message.generation_id != self._app.consumer_generation_id:
            return
        records = message.value
        for start in range(0, len(records), _TURN):
            while self._observer.congested or any(p.full for p in self.partitions.values()):
                await asyncio.sleep(0.002)
            if len(records) > _TURN and give_way():
                await _while(give_way, _LONGEST_COURTESY)
            if not partition.ready:
                return
            turn = records[start : start + _TURN]
            reached = message.offset if turn[-1] is records[-1] else turn[-1].offset
            partition.advance(message.topic, reached + 1, handler(partition, turn))
            await asyncio.sleep(0)

    async def _fence(self, assigned: set[TP]) -> bool:
        await self._close_partitions()
        if self._failure.done():
            return False
        for number in {tp.partition for tp in assigned if tp.topic in self._sources}:
            self._assigned[number] = Partition(
                number,
                Transactor(self._kafka, f"{self._group}-{number}"),
                {topic: table.data.shards[number] for topic, table in self._tables.items()},
                self._commit_failed,
            )
        partitions = list(self._assigned.values())
        fences = (partition.fence() for partition in partitions)
        for error in await asyncio.gather(*fences, return_exceptions=True):
            if error:
                self._commit_failed(error)
                return False
        self._app.consumer.recovery_targets = {
            TP(topic, partition.number): offset
            for partition in partitions
            for topic, offset in partition.barriers.items()
        }
        self._fenced_in = self._app.consumer_generation_id
        self._app.progressed_at = time.monotonic()
        return True

    async def _open_partitions(self, *sender: object, **details: object) -> None:
        # Faust also sends this signal for a recovery that a later rebalance cut short.
        if self._fenced_in != self._app.consumer_generation_id or not all(
            partition.recovered for partition in self._assigned.values()
        ):
            return
        self._fenced_in = None
        self.partitions.update(self._assigned)
        positions: dict[TP, int] = {}
        for number, partition in self.partitions.items():
            partition.open()
            positions |= {TP(t, number): partition.positions.get(t, 0) for t in self._sources}
        await self._app.consumer.seek_wait(positions)
        self._app.consumer.placed = set(positions)
        self._mirrored, self._working = {}, True
        for partition in list(self.partitions.values()):
            self._observer.partition_opened(partition)
        log.info("worker.ready", partitions=sorted(self.partitions))

    def _stop_work(self) -> None:
        self._fenced_in = None
        if self._working:
            self._working = False
            self._app.progressed_at = time.monotonic()
            self._last_owned = list(self.partitions.values())
            for partition in self._last_owned:
                partition.give_up()
            self.partitions.clear()
            self._observer.partitions_closed()

    async def _close_partitions(self, *sender: object, **details: object) -> None:
        self._stop_work()
        closing, self._assigned = self._assigned, {}
        await asyncio.gather(*(partition.close() for partition in closing.values()))

    def _commit_failed(self, error: BaseException | None) -> None:
        if error and not isinstance(error, KAFKA_ERRORS):
            self.fail(error)
            return
        log.warning("worker.rejoining", error=repr(error) if error else "a commit went unanswered")
        self._stop_work()
        # If another worker fenced us, fencing it back at once would go on for ever.
        self._app.consumer.rejoin()

    def _input_lost(self, tp: TP, position: int, beginning: int) -> None:
        if partition := self.partitions.get(tp.partition):
            self._observer.input_lost(partition, tp.topic, position, beginning - 1)
            partition.advance(tp.topic, beginning)

    async def _keep_house(self) -> None:
        while True:
            await asyncio.sleep(1)
            if self._working:
                await self._mirror_positions()
                for table in self._tables.values():
                    table.data.drop_unassigned()
            elif time.monotonic() - self._app.progressed_at > _STUCK_AFTER:
                self._app.progressed_at = time.monotonic()
                self._commit_failed(TimeoutError("no assignment, or recovery is not advancing"))

    async def _mirror_positions(self) -> None:
        positions = {
            TP(topic, partition.number): position
            for partition in self.partitions.values() or self._last_owned
            for topic, position in partition.positions.items()
            if topic in self._sources
        }
        if positions and positions != self._mirrored:
            with suppress(*KAFKA_ERRORS):
                await asyncio.wait_for(self._app.consumer.mirror(positions), 2)
                self._mirrored = positions


async def _while(condition: Callable[[], bool], at_most: float) -> None:
    until = time.monotonic() + at_most
    while condition() and time.monotonic() < until:
        await asyncio.sleep(0.001)
