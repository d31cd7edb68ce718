"""Metrics that every send updates. prometheus_client's own lock, and cost several times more."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate

from prometheus_client.core import REGISTRY, CounterMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

_BOUNDS = (
    0.01,
    0.025,
    0.05,
    0.1,
    0.25,
    0.5,
    1.0,
    2.5,
    5.0,
    15.0,
    60.0,
    300.0,
    3600.0,
    float("inf"),
)


class Tally(Collector):
    """A counter. `counts` is by the labels' values."""

    def __init__(self, name: str, meaning: str, labels: list[str]) -> None:
        self._name, self._meaning, self._labels = name, meaning, labels
        self.counts: dict[tuple[object, ...], int] = defaultdict(int)
        REGISTRY.register(self)

    def collect(self) -> Iterator[Metric]:
        family = CounterMetricFamily(self._name, self._meaning, labels=self._labels)
        for values, count in self.counts.items():
            family.add_metric([str(value) for value in values], count)
        yield family


class Durations(Collector):
    """A histogram of seconds, with one label."""

    def __init__(self, name: str, meaning: str, label: str) -> None:
        self._name, self._meaning, self._label = name, meaning, label
        self._buckets: dict[str, list[int]] = defaultdict(lambda: [0] * len(_BOUNDS))
        self._sums: dict[str, float] = defaultdict(float)
        REGISTRY.register(self)

    def observe(self, value: str, seconds: float) -> None:
        self._buckets[value][bisect_left(_BOUNDS, seconds)] += 1
        self._sums[value] += seconds

    def collect(self) -> Iterator[Metric]:
        family = HistogramMetricFamily(self._name, self._meaning, labels=[self._label])
        for value, counts in self._buckets.items():
            buckets = zip(map(floatToGoString, _BOUNDS), accumulate(counts), strict=True)
            family.add_metric([str(value)], list(buckets), self._sums[value])
        yield family
