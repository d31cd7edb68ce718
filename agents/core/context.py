"""How agents and timers learn the configuration in force, and the context for a decision."""

from collections.abc import Callable
from dataclasses import dataclass

from configuration.setup import Setup
from delivery.decision import Context

# Reads the clock and the configuration. Call it again after any `await`.
NewContext = Callable[[], Context]


@dataclass(slots=True)
class LiveSetup:
    """Holds the configuration in force, which a reload replaces."""

    current: Setup
