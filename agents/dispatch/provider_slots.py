"""Which provider can take a message now or, if none can, what to wait for."""

import time
from collections import OrderedDict
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from agents.core.environment import Environment
from delivery import gates
from delivery.circuit import Circuit, Slots
from delivery.limits import Limits, ProviderLimits, TokenBucket, recipient_bucket, send_limits
from delivery.routing import candidates
from delivery.state import Notification
from providers.base import Provider
from rate_limits.limiter import CAPS_UNSEEDED, STORE, Limiter
from schemas.content import Content
from schemas.vocabulary import PHONE_CHANNELS, Channel, Record, Wait

# Signals, beside circuits and bucket keys.
RULES_CHANGED = "rules changed"
_REMEMBERED = 4096


@dataclass(slots=True, eq=False)
class Outlet:
    """One provider, with what is in flight to it."""

    provider: Provider[Any]
    name: str
    timeout: timedelta
    shared: Slots  # A `Circuit`, unless each destination has its own.
    destinations: OrderedDict[str, Circuit] = field(default_factory=OrderedDict)
    limits: dict[tuple[Channel, str | None], Limits] = field(default_factory=dict)


class Slot(Record):
    """Room for one call, held from before the intent until the call ends."""

    outlet: Outlet
    circuit: Circuit
    limits: Limits
    recipient: TokenBucket | None

    def hold(self, change: int) -> None:
        self.circuit.in_flight += change
        if self.outlet.shared is not self.circuit:
            self.outlet.shared.in_flight += change


@dataclass(slots=True)
class Obstacles:
    signals: dict[object, float | None] = field(default_factory=dict)
    reason: Wait | None = None
    retry_after: float | None = None
    line_only: bool = False  # Other destinations or recipients of the flow are not held.

    def add(
        self, signal: object, reason: Wait | None, wait: float | None, line_only: bool = False
    ) -> None:
        self.signals[signal] = wait
        # If any provider is free for other destinations, they need not wait.
        self.line_only |= line_only
        if reason and (self.reason is None or (wait or 0) > (self.retry_after or 0)):
            self.reason, self.retry_after = reason, wait


def cap_key(tenant: str) -> str:
    return f"tenant:{tenant}:cap"


class Outlets:
    def __init__(self, environment: Environment, limiter: Limiter) -> None:
        self._environment, self._limiter = environment, limiter
        self._outlets: dict[tuple[str, str], Outlet] = {}
        self._replaced: list[Outlet] = []

    def reserve(
        self, state: Notification, content: Content, route: tuple[str, ...]
    ) -> Slot | Obstacles:
        now = time.monotonic()
        found = None
        for name in candidates(state, route):
            outlet = self._outlet(state.tenant, name)
            found = found or Obstacles()
            if outlet is None:
                found.add(RULES_CHANGED, Wait.NOT_CONFIGURED, None)
            elif gates.paused(self._environment.consent, state.tenant, content.channel, name):
                found.add(RULES_CHANGED, Wait.PAUSED, None)
            else:
                slot = self._slot(outlet, state, content)
                if self._obstructed(slot, state.tenant, now, found):
                    continue
                # A busy provider is a healthy one: wait for it, and do not fail over.
                if outlet.shared.full:
                    found.add(outlet.shared, None, None)
                elif slot.circuit.full:
                    found.add(slot.circuit, None, None, line_only=True)
                else:
                    slot.hold(+1)
                    return slot
                break
        if found is None:
            found = Obstacles()
            found.add(RULES_CHANGED, Wait.NOT_CONFIGURED, None)
        return found

    @property
    def in_flight(self) -> int:
        return sum(outlet.shared.in_flight for outlet in (*self._outlets.values(), *self._replaced))

    def open_breakers(self) -> dict[tuple[str, str], int]:
        return {
            key: sum(
                not circuit.closed
                for circuit in (outlet.shared, *outlet.destinations.values())
                if isinstance(circuit, Circuit)
            )
            for key, outlet in self._outlets.items()
        }

    def _obstructed(self, slot: Slot, tenant: str, now: float, found: Obstacles) -> bool:
        if obstacle := slot.circuit.obstacle(now):
            found.add(slot.circuit, *obstacle, line_only=slot.circuit is not slot.outlet.shared)
            return True
        if not self._limiter.denials:
            return False
        keys = [(bucket.key, Wait.RATE_LIMITED) for limit in slot.limits for bucket in limit]
        if self._environment.setup.policy.tenant(tenant).daily_cap is not None:
            keys += [(cap_key(tenant), Wait.DAILY_CAP), (CAPS_UNSEEDED, Wait.LIMITER_UNAVAILABLE)]
        if slot.recipient:
            keys.append((slot.recipient.key, Wait.RECIPIENT_RATE))
        if keys:
            keys.append((STORE, Wait.LIMITER_UNAVAILABLE))
        waits = [(self._limiter.denied_for(key, now), key, reason) for key, reason in keys]
        wait, key, reason = max(waits, default=(0.0, "", Wait.RATE_LIMITED))
        if wait:
            found.add(key, reason, wait, line_only=reason is Wait.RECIPIENT_RATE)
        return bool(wait)

    def _outlet(self, tenant: str, name: str) -> Outlet | None:
        setup = self._environment.setup
        provider, outlet = setup.providers.get((tenant, name)), self._outlets.get((tenant, name))
        if provider is None:
            return None
        if outlet and outlet.provider is not provider:
            # After a reload. Calls in flight still count, and an open breaker stays open.
            if (type(provider), provider.settings.concurrency) == (
                type(outlet.provider),
                outlet.provider.settings.concurrency,
            ):
                outlet.provider, outlet.timeout = provider, provider.settings.timeout
                outlet.limits.clear()
            else:
                self._replaced.append(outlet)
                outlet = None
        if outlet is None:
            limit = provider.settings.concurrency
            shared = (
                Slots(limit) if provider.per_destination else Circuit(limit, setup.config.breaker)
            )
            outlet = Outlet(provider, name, provider.settings.timeout, shared)
            self._outlets[tenant, name] = outlet
        return outlet

    def _slot(self, outlet: Outlet, state: Notification, content: Content) -> Slot:
        shared = outlet.shared
        circuit = shared if isinstance(shared, Circuit) else self._destination(outlet, state)
        limits = outlet.limits.get((content.channel, content.sender))
        recipient = None
        if content.channel in PHONE_CHANNELS and (
            rate := self._environment.setup.policy.tenant(state.tenant).recipient_rate
        ):
            recipient = recipient_bucket(state.tenant, state.request.recipient, rate)
        return Slot(outlet, circuit, limits or self._limits(outlet, content), recipient)

    def _destination(self, outlet: Outlet, state: Notification) -> Circuit:
        circuits, name = outlet.destinations, state.request.destination
        if circuit := circuits.get(name):
            circuits.move_to_end(name)
            return circuit
        if len(circuits) >= _REMEMBERED:
            oldest, dropped = circuits.popitem(last=False)
            if dropped.in_flight or not dropped.closed:
                circuits[oldest] = dropped
        # Half, so that one destination can never take every slot.
        limit = max(1, outlet.provider.settings.concurrency // 2)
        breaker = self._environment.setup.config.breaker
        return circuits.setdefault(name, Circuit(limit, breaker, one_recipient=True))

    def _limits(self, outlet: Outlet, content: Content) -> Limits:
        provider, settings = outlet.provider, outlet.provider.settings
        sender = content.sender or settings.sender
        windows = settings.rate
        if windows is None:
            windows = provider.declared_rates(content.channel, sender)
        declared = ProviderLimits(content.tenant, outlet.name, settings.type, sender, windows)
        if len(outlet.limits) >= _REMEMBERED:
            outlet.limits.clear()
        limits = send_limits(self._environment.setup.policy, declared)
        return outlet.limits.setdefault((content.channel, content.sender), limits)
