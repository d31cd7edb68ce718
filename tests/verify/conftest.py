"""The checks that span notifications, fed by hand."""

from contextlib import ExitStack
from itertools import count
from types import SimpleNamespace

import pytest

from notify.verify import checks
from notify.verify.report import Report
from notify.verify.scratch import scratch
from streams.table import encode_row
from tests.delivery.story import policy_with


class Rig(checks.Checks):
    """The checks, with their report and scratch file, and records to give them."""

    def __init__(self, config, database):
        self.report, self.database, self._offsets = Report(), database, count()
        super().__init__(config, database, self.report)

    def record(self, key="", row=None, partition=0):
        value = row if row is None or isinstance(row, bytes) else encode_row(row)
        place = {"topic": "topic", "partition": partition, "offset": next(self._offsets)}
        return SimpleNamespace(key=key.encode(), value=value, **place)

    def log(self, *events):
        self.note_events([(self.record(), event) for event in events], judged=True)


@pytest.fixture
def rig_for():
    """Makes a rig for a policy. Unless that says otherwise, there is one partition."""
    with ExitStack() as stack:

        def make(policy=None):
            config = (policy or policy_with(kafka={"partitions": 1})).config
            return Rig(config, stack.enter_context(scratch(checks.SCHEMA)))

        yield make
