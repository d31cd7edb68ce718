"""How many calls a provider, or one webhook destination, may have in flight now.

Times are seconds on any steady clock, and are passed in.
"""

from schemas.config import Breaker
from schemas.outcomes import Failed, Fault, NotSent, Outcome, Throttled, Unknown
from schemas.vocabulary import Wait

# Slow start: concurrency begins here and grows by one with each success. A destination that hangs
# from the start therefore holds only this many slots, and leaves only this many messages in doubt.
FIRST_WINDOW = 16
_RECOVERY_WINDOW = 2
# A window above this size shrinks when it is not used, for the same reason.
LASTING_WINDOW = 256


class Slots:
    """Counts the calls in flight against a concurrency limit, the window."""

    def __init__(self, limit: int) -> None:
        self.window = limit
        self.in_flight = 0

    @property
    def full(self) -> bool:
        return self.in_flight >= self.window


class Circuit(Slots):
    """A circuit breaker: closed; open for a cooldown; then half-open, with one probe call."""

    def __init__(self, limit: int, settings: Breaker, *, one_recipient: bool = False) -> None:
        super().__init__(min(limit, FIRST_WINDOW))
        self._limit, self._settings, self._one_recipient = limit, settings, one_recipient
        # Counting notifications, not calls, keeps one bad message from opening it alone.
        self._failing: set[str] = set()
        self._cooldown = 0.0  # Zero while closed.
        self._opened_at = self._probe_at = self._throttled_until = float("-inf")

    @property
    def closed(self) -> bool:
        return not self._cooldown

    def obstacle(self, now: float) -> tuple[Wait, float | None] | None:
        """Why it takes no calls, and for how long, if that is known."""
        if now < self._throttled_until:
            return Wait.THROTTLED, self._throttled_until - now
        if self._cooldown and now < self._probe_at:
            return Wait.BREAKER_OPEN, self._probe_at - now
        if self._cooldown and self.in_flight:
            return Wait.BREAKER_OPEN, None
        return None

    def observe(
        self, outcome: Outcome | NotSent, notification_id: str, started_at: float, now: float
    ) -> None:
        if isinstance(outcome, Throttled):
            if self._one_recipient or not outcome.recipient_only:
                until = now + outcome.retry_after.total_seconds()
                self._throttled_until = max(self._throttled_until, until)
                self.window = min(self.window, max(_RECOVERY_WINDOW, self.window // 2))
        elif isinstance(outcome, NotSent) or started_at < self._opened_at:
            return  # No call was made, or it began before the breaker opened: it shows nothing new.
        elif isinstance(outcome, Unknown) or (
            isinstance(outcome, Failed) and outcome.fault is Fault.PROVIDER
        ):
            self._failing.add(notification_id)
            if self._cooldown or len(self._failing) >= self._settings.failures:
                self._open(now)
        else:
            self._failing.clear()
            self._cooldown = 0.0
            if self.window < LASTING_WINDOW or 2 * self.in_flight >= self.window:
                self.window = min(self._limit, self.window + 1)
            elif self.window > max(LASTING_WINDOW, 4 * self.in_flight):
                self.window -= 1

    def _open(self, now: float) -> None:
        settings = self._settings
        doubled = 2 * self._cooldown or settings.cooldown.total_seconds()
        self._cooldown = min(doubled, settings.max_cooldown.total_seconds())
        self._opened_at, self._probe_at = now, now + self._cooldown
        self._failing.clear()
        self.window = 1
