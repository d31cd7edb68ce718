"""Our histograms label their buckets with an undocumented helper of prometheus-client."""

from prometheus_client import Histogram
from prometheus_client.utils import floatToGoString


def test_the_helper_writes_bounds_as_the_librarys_own_histogram_does():
    bounds = (0.025, 1, 3600, float("inf"))
    (family,) = Histogram("seconds", "", buckets=bounds, registry=None).collect()

    theirs = [sample.labels["le"] for sample in family.samples if "le" in sample.labels]

    assert list(map(floatToGoString, bounds)) == theirs == ["0.025", "1.0", "3600.0", "+Inf"]
