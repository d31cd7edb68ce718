import asyncio
import contextvars
import random
from collections import Counter
from datetime import timedelta

from streams.clock import Clock
from tests.delivery.story import NOON
from tests.simulation.loop import VirtualLoop

_MOST_ITERATIONS = 500_000
_START = NOON.timestamp()


class SimulatedClock:
    """Time, chance and the order of things. A seed decides all three."""

    def __init__(self, seed, chances=None, *, calm=False):
        """`chances` replaces those of the faults that it names. When `calm`, no other fires."""
        self.loop, self.random, self.seen = (
            VirtualLoop(_MOST_ITERATIONS),
            random.Random(seed),
            Counter(),
        )
        self.for_workers = Clock(lambda: _START + self.seconds(), self.seconds)
        # Some seeds are quiet and some are stormy, and each leaves out some faults altogether.
        self._severity = 0 if calm else self.random.choice([0.5, 1, 2])
        self._chances, self._enabled = chances or {}, {}
        self._outside = contextvars.Context()  # No worker's crash stops what is scheduled in it.
        self._error = None
        self.loop.set_exception_handler(
            lambda loop, details: self.abort(details.get("exception") or RuntimeError(details))
        )

    def seconds(self):
        """No two readings are equal, so their order is the order in which things happened."""
        self.loop.microseconds += 1
        return self.loop.time()

    @property
    def now(self):
        return NOON + timedelta(seconds=self.seconds())

    def fault(self, name, chance):
        if name not in self._enabled:
            self._enabled[name] = self.random.random() < 0.8
        chance = self._chances.get(name, chance * self._severity * self._enabled[name])
        fires = self.random.random() < chance
        self.seen[name] += fires
        return fires

    def span(self, shortest, longest):
        """With each order of magnitude of seconds as likely as the next."""
        seconds = shortest * (longest / shortest) ** self.random.random()
        return timedelta(milliseconds=round(seconds * 1000))

    def sleep(self, shortest, longest):
        return asyncio.sleep(self.span(shortest, longest).total_seconds())

    def after(self, delay, action, *arguments):
        self.loop.call_later(delay.total_seconds(), action, *arguments, context=self._outside)

    def within(self, shortest, longest, action, *arguments):
        self.after(self.span(shortest, longest), action, *arguments)

    def abort(self, error):
        """The code under test may swallow an exception, so `run` raises it instead."""
        self._error = self._error or error
        self.loop.stop()

    def run(self):
        """Whether everything came to rest."""
        self.loop.run_forever()
        if self._error:
            raise self._error
        return self.loop.at_rest

    def close(self):
        self.loop.set_exception_handler(lambda loop, details: None)
        while tasks := asyncio.all_tasks(self.loop):
            for task in tasks:
                task.cancel()
            self.loop.call_later(0.001, self.loop.stop)
            self.loop.run_forever()
        self.loop.close()
