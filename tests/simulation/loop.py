"""An event loop on virtual time, in which a process can be frozen or killed between any steps."""

import asyncio
import contextvars
import math
import selectors

_PROCESS = contextvars.ContextVar("process", default=None)


class Process:
    """All the tasks, callbacks and timers that descend from one `start`."""

    def __init__(self, loop):
        self._loop, self._context = loop, contextvars.Context()
        self._context.run(_PROCESS.set, self)
        self.frozen, self._missed, self._countdown = False, [], None

    def start(self, coroutine):
        return self._loop.create_task(coroutine, context=self._context.copy())

    def call_later(self, seconds, callback):
        return self._loop.call_later(seconds, callback, context=self._context)

    def after_steps(self, steps, action):
        self._countdown = steps, action

    def freeze(self):
        """One that is never thawed has been killed."""
        self.frozen, self._countdown = True, None

    def thaw(self):
        self.frozen, missed, self._missed = False, self._missed, []
        for step in missed:
            asyncio.SelectorEventLoop.call_soon(self._loop, step, context=self._context)

    def run(self, step):
        if self._countdown and not self.frozen:
            steps, action = self._countdown
            self._countdown = (steps - 1, action) if steps else None
            if not steps:
                action()
        if self.frozen:
            self._missed.append(step)
        elif not step.handle.cancelled():
            step.callback(*step.arguments)


class _Step:
    __slots__ = ("arguments", "callback", "handle", "process")

    def __call__(self):
        self.process.run(self)


class _Selector(selectors.SelectSelector):
    """Where a real loop would wait, this moves the time on."""

    def select(self, timeout=None):
        if timeout is None:
            self.loop.at_rest = True
            self.loop.stop()
        self.loop.microseconds += max(1, math.ceil((timeout or 0) * 1e6))
        self.loop.iterations += 1
        if self.loop.iterations == self.loop.most_iterations:
            self.loop.stop()
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    """`run_forever` returns when nothing is left to do, or after `most_iterations`."""

    def __init__(self, most_iterations):
        self.microseconds, self.iterations, self.at_rest = 0, 0, False
        self.most_iterations = most_iterations
        selector = _Selector()
        selector.loop = self
        super().__init__(selector)

    def time(self):
        return self.microseconds / 1e6

    def call_soon(self, callback, *arguments, context=None):
        return self._schedule(super().call_soon, (), callback, arguments, context)

    def call_at(self, when, callback, *arguments, context=None):
        return self._schedule(super().call_at, (when,), callback, arguments, context)

    def _schedule(self, schedule, when, callback, arguments, context):
        process = _PROCESS.get() if context is None else context.get(_PROCESS)
        if process is None:
            return schedule(*when, callback, *arguments, context=context)
        step = _Step()
        step.process, step.callback, step.arguments = process, callback, arguments
        step.handle = schedule(*when, step, context=context)
        return step.handle
