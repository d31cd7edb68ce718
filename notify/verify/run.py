"""Verifying a deployment while it runs. Nothing is written but a temporary file."""

import asyncio
import sqlite3
import time
from collections.abc import Callable
from datetime import datetime
from functools import partial

from notify.verify import checks, inputs, source_records
from notify.verify.audit import Audit
from notify.verify.collector import Collector
from notify.verify.later_records import LaterRecords
from notify.verify.postgres import Snapshot
from notify.verify.report import Report
from notify.verify.retention import find_horizons
from notify.verify.scratch import scratch
from schemas.config import Config
from streams.admin import check_topics
from streams.client.connection import explained
from streams.client.reader import Offsets, Place, Reader
from streams.topics import Topics

# Told what is being done, and how many more records of it are done.
Progress = Callable[[str, int], None]

# A transaction becomes visible topic by topic. What looks wrong is read again after this long.
SETTLE_SECONDS = 1.0
_YIELD_EVERY = 500


async def verify(config: Config, progress: Progress = lambda stage, count: None) -> Report:
    started = time.monotonic()
    deployment = await check_topics(config)
    schema = source_records.SCHEMA + checks.SCHEMA
    with scratch(schema) as database, explained(config.kafka):
        report = await _Verification(config, database, progress).run(deployment.id)
    report.seconds = time.monotonic() - started
    return report


class _Verification:
    """One run of `notify verify`: Postgres, then each partition, then what spans them."""

    def __init__(self, config: Config, database: sqlite3.Connection, progress: Progress) -> None:
        self._config, self._topics, self._progress = config, Topics(config), progress
        self._report = Report()
        self._report.checked.update(inputs=0, events=0, notifications=0, answers=0, postgres_rows=0)
        self._store = source_records.SourceRecordStore(database, config.kafka.partitions)
        self._checks = checks.Checks(config, database, self._report)
        self._read_to: Offsets = {}
        self._snapshot = Snapshot(config)

    async def run(self, deployment: str) -> Report:
        # Postgres first: whatever it has projected is then in the log that we read.
        consent = self._checks.projected_consent
        await self._snapshot.take(deployment, self._store, self._count_rows, consent.copy)
        horizons = await find_horizons(self._config)
        for partition in range(self._config.kafka.partitions):
            await self._check_partition(partition, horizons)
        consent.conclude(self._snapshot, self._report)
        await self._check_across_partitions(horizons)
        return self._report

    def _count_rows(self, count: int) -> None:
        self._report.checked["postgres_rows"] += count
        self._progress("Reading Postgres", count)

    async def _check_partition(self, partition: int, horizons: dict[Place, datetime]) -> None:
        kafka = self._config.kafka
        advance = partial(self._progress, f"Partition {partition + 1} of {kafka.partitions}")
        self._store.begin(partition)
        collector = Collector(self._topics, partition, self._store, self._checks, self._report)
        starts = dict.fromkeys(collector.places)
        async with Reader(kafka, starts, wait_ms=inputs.FETCH_WAIT_MS) as reader:
            floor = (await reader.ends())[collector.log]
            removed = (await reader.beginnings())[collector.log]
            self._report.uncheckable["log_offsets"] += removed
            cut = {topic: at for (topic, number), at in horizons.items() if number == partition}
            audit = Audit(self._topics, partition, floor, cut, self._snapshot)
            consent = partial(self._checks.consent.compare, partition, floor, whole=not removed)
            await collector.read(reader, advance)
            if await self._audit(audit, advance, again=False) or any(consent()):
                await collector.read(reader, advance, SETTLE_SECONDS)
                await self._audit(audit, advance, again=True)
                for discrepancy in consent():
                    self._report.add(discrepancy)
        self._read_to |= collector.read_to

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
            if result.steps:
                self._checks.attempts.note(result.steps)
                self._checks.auxiliary.note_state(result.steps[-1].state)
            report.checked["notifications"] += result.generations
            report.waiting["notifications_open"] += result.open
            report.waiting["notifications_behind_in_postgres"] += result.unprojected
            report.uncheckable["notifications"] += result.history_removed
            report.uncheckable["answers"] += result.answers_removed
        return suspects_found

    async def _check_across_partitions(self, horizons: dict[Place, datetime]) -> None:
        checks, report = self._checks, self._report
        whole = not report.uncheckable["log_offsets"]
        later = LaterRecords(self._config, checks, self._read_to)
        checks.auxiliary.account_for_parked()
        await checks.inputs.read(partial(self._progress, "Reading requests"))

        async def judge_attempts(into: Report) -> None:
            checks.attempts.bind(checks.consent.spans(whole=whole))
            await checks.attempts.judge(into)

        await later.read()
        await judge_attempts(trial := Report())
        spanning = (checks.inputs, checks.groups, checks.auxiliary)
        if trial.ok and all(check.consistent for check in spanning):
            report.uncheckable.update(trial.uncheckable)
        else:
            await asyncio.sleep(SETTLE_SECONDS)
            await later.read()
            await judge_attempts(report)
        accounts = (self._topics.log, self._topics.rejected)
        cuts = [at for (topic, _), at in horizons.items() if topic in accounts]
        checks.inputs.conclude(max(cuts, default=None))
        checks.groups.conclude(report, max(cuts, default=None))
        checks.auxiliary.conclude(report)
