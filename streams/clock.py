"""The time, as an argument, so that a simulation can supply its own."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime


@dataclass(frozen=True, slots=True)
class Clock:
    """A wall clock and a monotonic one, both in seconds. Sleeping is left to the event loop."""

    time: Callable[[], float]
    monotonic: Callable[[], float]

    def now(self) -> datetime:
        return datetime.fromtimestamp(self.time(), UTC)


SYSTEM_CLOCK = Clock(time.time, time.monotonic)
