"""One page of metrics for a process and its children."""

import asyncio
from collections.abc import Iterable, Mapping

from prometheus_client import Metric, generate_latest

from notify.monitoring.status import Process


class _Page:
    """Merges several processes' metric families into one collector."""

    def __init__(self) -> None:
        self.metrics: dict[str, Metric] = {}

    def family(self, name: str, help_text: str, kind: str) -> Metric:
        if name not in self.metrics:
            self.metrics[name] = Metric(name, help_text, kind)
        return self.metrics[name]

    def collect(self) -> Iterable[Metric]:
        return self.metrics.values()


async def exposition(processes: Mapping[str, Process], fleet: dict[str, str]) -> bytes:
    """Each process keeps series of its own, so that one restarting resets no other's counters."""
    page = _Page()
    health = page.family("notify_check_ok", "Whether a check of /health/ready passes.", "gauge")
    gathered = await asyncio.gather(*(process.metrics() for process in processes.values()))
    for (name, process), families in zip(processes.items(), gathered, strict=True):
        common = {**fleet, "process": name}
        for family in families:
            metric = page.family(family.name, family.help, family.type)
            for sample, labels, value in family.samples:
                metric.add_sample(sample, labels | common, float(value))
        for subject, check in process.status().checks.items():
            labels = {"check": subject, "vital": str(check.vital).lower()}
            health.add_sample(health.name, labels | common, check.error is None)
    return generate_latest(page)
