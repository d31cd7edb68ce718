"""Verifying a deployment while it runs. Nothing is written but a temporary file."""

import asyncio
import sqlite3
import time
from collections.abc import Callable
from datetime import datetime
from functools import partial

from notify.verify import groups, inputs, source_records
from notify.verify.audit import Audit
from notify.verify.collector import Collector
from notify.verify.postgres import Snapshot
from notify.verify.report import Report
from notify.verify.retention import find_horizons
from notify.verify.scratch import scratch
from schemas.config import Config
from streams.admin import check_topics
from streams.client.connection import explained
from streams.client.reader import Place, Reader
from streams.topics import Topics

# Told what is being done, and how many more records of it are done.
Progress = Callable[[str, int], None]

# A transaction becomes visible topic by topic. What looks wrong is read again after this long.
SETTLE_SECONDS = 1.0
_YIELD_EVERY = 500


async def verify(config: Config, progress: Progress = lambda stage, count: None) -> Report:
    started = time.monotonic()
    deployment = await check_topics(config)
    schema = source_records.SCHEMA + inputs.SCHEMA + groups.SCHEMA
    with scratch(schema) as database, explained(config.kafka):
        report = await _Verification(config, database, progress).run(deployment.id)
    report.seconds = time.monotonic() - started
    return report


class _Verification:
    """One run of `notify verify`: Postgres, then each partition, then the inputs."""

    def __init__(self, config: Config, database: sqlite3.Connection, progress: Progress) -> None:
        self._config, self._topics, self._progress = config, Topics(config), progress
        self._report = Report()
        self._report.checked.update(inputs=0, events=0, notifications=0, answers=0, postgres_rows=0)
        self._store = source_records.SourceRecordStore(database, config.kafka.partitions)
        self._groups = groups.Groups(database)
        self._inputs = inputs.Inputs(config, database, self._report, self._groups)
        self._snapshot = Snapshot(config)

    async def run(self, deployment: str) -> Report:
        # Postgres first: whatever it has projected is then in the log that we read.
        await self._snapshot.take(deployment, self._store, self._count_rows)
        horizons = await find_horizons(self._config)
        for partition in range(self._config.kafka.partitions):
            await self._check_partition(partition, horizons)
        await self._check_inputs(horizons)
        return self._report

    def _count_rows(self, count: int) -> None:
        self._report.checked["postgres_rows"] += count
        self._progress("Reading Postgres", count)

    async def _check_partition(self, partition: int, horizons: dict[Place, datetime]) -> None:
        kafka = self._config.kafka
        advance = partial(self._progress, f"Partition {partition + 1} of {kafka.partitions}")
        self._store.begin(partition)
        collector = Collector(
            self._topics, partition, self._store, self._inputs, self._groups, self._report
        )
        starts = dict.fromkeys(collector.places)
        async with Reader(kafka, starts, wait_ms=inputs.FETCH_WAIT_MS) as reader:
            floor = (await reader.ends())[collector.log]
            self._report.uncheckable["log_offsets"] += (await reader.beginnings())[collector.log]
            cut = {topic: at for (topic, number), at in horizons.items() if number == partition}
            audit = Audit(self._topics, partition, floor, cut, self._snapshot)
            await collector.read(reader, advance)
            if await self._audit(audit, advance, again=False):
                await collector.read(reader, advance, SETTLE_SECONDS)
                await self._audit(audit, advance, again=True)

    async def _audit(self, audit: Audit, advance: Callable[[int], None], *, again: bool) -> bool:
        """Whether any notification must be checked again."""
        report, suspects_found = self._report, False
        for index, records in enumerate(self._store.by_notification(suspects=again), 1):
            if index % _YIELD_EVERY == 0:
                advance(_YIELD_EVERY)
                await asyncio.sleep(0)
            result = audit.check(records)
            if result.discrepancies and not again:
                self._store.suspect(records.id)
                suspects_found = True
                continue
            for discrepancy in result.discrepancies:
                report.add(discrepancy)
            report.checked["notifications"] += result.generations
            report.waiting["notifications_open"] += result.open
            report.waiting["notifications_behind_in_postgres"] += result.unprojected
            report.uncheckable["notifications"] += result.history_removed
            report.uncheckable["answers"] += result.answers_removed
        return suspects_found

    async def _check_inputs(self, horizons: dict[Place, datetime]) -> None:
        partitions = range(self._config.kafka.partitions)
        for partition in partitions:
            await self._inputs.read(partition, partial(self._progress, "Reading requests"))
        for partition in partitions:
            await self._inputs.gather(partition)
        if not (self._inputs.consistent and self._groups.consistent):
            await asyncio.sleep(SETTLE_SECONDS)
            for partition in partitions:
                await self._inputs.gather(partition)
        accounts = (self._topics.log, self._topics.rejected)
        cuts = [at for (topic, _), at in horizons.items() if topic in accounts]
        self._inputs.conclude(max(cuts, default=None))
        self._groups.conclude(self._report, max(cuts, default=None))
