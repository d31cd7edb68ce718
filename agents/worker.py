"""A worker: the agents, timers and dispatcher, wired to one Faust app."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any

import structlog

from agents.consumers.callbacks import Callbacks
from agents.consumers.commands import Commands
from agents.consumers.intake import Intake
from agents.core.consent_view import ConsentView
from agents.core.environment import Environment
from agents.core.lifecycle import Lifecycle
from agents.core.outcome_spool import Unreported
from agents.core.parking import Parking
from agents.core.relay import Errands
from agents.core.router import Router
from agents.dispatch.daily_caps import Caps
from agents.dispatch.dispatcher import Dispatcher
from agents.dispatch.provider_slots import RULES_CHANGED, Outlets
from agents.dispatch.scheduler import Backlog
from agents.dispatch.sender import Caller
from agents.handlers.cancels import Cancels
from agents.handlers.digests import Digests
from agents.handlers.lists import Lists
from agents.registry.client import event_encoder
from agents.tables import CONSENT, by_changelog
from agents.telemetry import metrics
from agents.timers import reconciliation as poller
from agents.timers.due import Timers
from agents.timers.parked_records import SchemaLines
from agents.timers.unmatched_receipts import Matcher
from configuration.setup import Setup
from delivery.decide import START_WINDOW
from projections.database import Databases
from rate_limits.limiter import Limiter
from schemas.errors import NotifyError
from schemas.log import InputLost
from schemas.vocabulary import Priority
from streams.client.publisher import Publisher
from streams.partition import Partition
from streams.processor import Handler, Processor
from streams.store.local_state import LocalState

log = structlog.get_logger()
# How long shutdown waits for Kafka to take the last answers, once the calls have ended.
_REPORTING_PATIENCE = 30


class Worker:
    def __init__(
        self,
        setup: Setup,
        state: LocalState,
        limiter: Limiter,
        publisher: Publisher,
        databases: Databases,
        directory: Path,
    ) -> None:
        kafka, topics = setup.config.kafka, setup.topics
        self._publisher = publisher
        processor = self._processor = Processor(kafka, topics.group, state, by_changelog(topics))
        consent = ConsentView(kafka, topics.changelog(CONSENT.name), state)
        environment = self.environment = Environment(setup, consent, processor.partitions)

        lifecycle = Lifecycle(environment)
        router = self._router = Router(environment, publisher)
        self._unreported = Unreported(environment, router, directory)
        backlog = self._backlog = Backlog()
        digests = Digests(environment, lifecycle)
        lists = Lists(
            environment, router, processor.spawn, lambda: self._dispatcher.intake_should_wait()
        )
        cancels = Cancels(environment, lifecycle, processor.spawn)
        commands = Commands(environment, lifecycle, cancels, digests, lists)
        router.apply = commands.apply

        self._limiter = limiter
        outlets = self.outlets = Outlets(environment, limiter)
        caps = Caps(environment, limiter)
        environment.capped = caps.is_reached
        caller = self._caller = Caller(environment, router, backlog, limiter, caps, processor.spawn)
        self._dispatcher = Dispatcher(
            environment, lifecycle, backlog, outlets, limiter, caps, caller
        )
        lifecycle.on_ready = self._dispatcher.offer

        lines = self._schema_lines = SchemaLines(environment, processor.spawn)
        intake = Intake(environment, router, lines)
        lines.release = intake.release
        urgent = Priority.CRITICAL
        inputs: list[tuple[str, Handler, Priority | None]] = [
            (topics.control, commands, urgent),
            *((topic, commands, lane) for lane, topic in topics.lanes.items()),
            *((topic, intake, bound.lane) for topic, bound in topics.request_topics.items()),
        ]
        for topic, handler, lane in inputs:
            give_way = bool if lane is urgent else self._dispatcher.intake_should_wait
            processor.agent(topic, handler, give_way)
        callbacks, parking = Callbacks(environment, router), Parking(environment)
        processor.agent(topics.webhooks, callbacks)
        parking.readers[topics.webhooks] = (callbacks.prepare, callbacks)

        ticks = [
            Timers(environment, lifecycle).tick,
            Errands(environment, router).tick,
            digests.tick,
            lists.tick,
            lines.tick,
        ]
        processor.timer(0.1, _side_by_side(ticks, processor))
        polls = poller.Poller(environment, lifecycle, router, processor.spawn)
        matcher = Matcher(environment, lifecycle, router, databases)
        processor.timer(
            poller.TICK,
            _side_by_side(
                [caller.end_overdue_calls, polls.tick, matcher.tick, parking.tick], processor
            ),
        )

        async def compact() -> None:
            state.compact_if_due()

        processor.timer(60, compact)

    @property
    def ready(self) -> bool:
        return self._processor.ready and self.environment.consent.fresh

    async def run(self) -> None:
        self.environment.encode_public = await event_encoder(self.environment.setup.config)
        backlog = self._backlog
        self._unreported.resume()
        self._processor.spawn(self._unreported.keep_saving())
        self._processor.spawn(self._dispatcher.run())
        self._processor.spawn(self._caller.keep_reporting())
        self._processor.spawn(
            self.environment.consent.follow(
                lambda: backlog.release(RULES_CHANGED), backlog.work.set
            )
        )
        try:
            await self._processor.run(self)
        finally:
            self._unreported.save(self._router.unconfirmed)
            self._schema_lines.close()

    async def drain(self) -> None:
        """Start no more calls, and wait until Kafka has the outcome of each that has started."""
        self._dispatcher.sending = False
        while self.outlets.in_flight:
            await asyncio.sleep(0.01)
        with suppress(TimeoutError):
            async with asyncio.timeout(_REPORTING_PATIENCE):
                while not self._router.settled:
                    await asyncio.sleep(0.01)
        if not self._router.settled:
            log.error("worker.outcomes_unreported", cause="Kafka is away; they wait in state_dir")

    def reload(self, setup: Setup) -> None:
        old, self.environment.setup = self.environment.setup, setup
        self._limiter.denials.clear()
        self._backlog.release_all()
        self._processor.spawn(_close_when_idle(old))

    def unconfigured_tenants(self) -> set[str]:
        """Those whose messages are held because the configuration no longer has them."""
        return self._backlog.tenants - self.environment.setup.config.tenants.keys()

    def troubled_providers(self) -> dict[str, str]:
        return {
            f"{tenant}/{name}": "its breaker is open"
            if count == 1
            else f"{count} breakers are open"
            for (tenant, name), count in self.outlets.open_breakers().items()
            if count
        }

    def observe(self) -> None:
        """Bring the gauges up to date."""
        environment, now = self.environment, time.monotonic()
        metrics.observe_tables(environment.partitions.values(), self._backlog.waiting_since())
        metrics.unconfigured.set(len(self.unconfigured_tenants()))
        for key, count in self.outlets.open_breakers().items():
            metrics.open_breakers.labels(*key).set(count)
            metrics.receipt_silence.labels(*key).set(
                now - environment.unanswered_since.get(key, now)
            )

    # What the processor tells us, and asks.

    def partition_opened(self, partition: Partition) -> None:
        config = self.environment.setup.config
        if config.ratelimit_store == "memory" and (
            len(self.environment.partitions) < config.kafka.partitions
        ):
            self._processor.fail(
                NotifyError(
                    "ratelimit_store: is memory, but another worker has joined the group.",
                    "Each would allow the whole rate. Use `distrib` or `tiered`, or one worker.",
                )
            )
        else:
            self._dispatcher.partition_opened(partition)

    def partitions_closed(self) -> None:
        self._backlog.clear()

    def input_lost(self, partition: Partition, topic: str, first: int, last: int) -> None:
        place = {"topic": topic, "partition": partition.number}
        metrics.input_lost.inc(max(1, last - first + 1))
        log.critical("input.lost", **place, first_offset=first, last_offset=last)
        event = InputLost(
            tenant=None,
            at=self.environment.context().now,
            topic=topic,
            partition=partition.number,
            first_offset=first,
            last_offset=last,
        )
        self.environment.log(partition, event)

    @property
    def congested(self) -> bool:
        return self._publisher.full


def _side_by_side(
    ticks: list[Callable[[], Coroutine[Any, Any, None]]], processor: Processor
) -> Callable[[], Awaitable[None]]:
    """One timer for several jobs, since a timer costs more than an idle job. A job that is still
    at work skips its turn, and delays no other."""
    running: dict[object, asyncio.Task[None]] = {}

    async def tick_all() -> None:
        for tick in ticks:
            if tick not in running or running[tick].done():
                running[tick] = processor.spawn(tick())

    return tick_all


async def _close_when_idle(setup: Setup) -> None:
    timeouts = [provider.settings.timeout for provider in setup.providers.values()]
    await asyncio.sleep((max(timeouts, default=START_WINDOW) + 2 * START_WINDOW).total_seconds())
    await setup.close()
