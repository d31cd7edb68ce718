"""The judge's own record of who has said no, and to what."""

from datetime import time

from schemas import commands, log
from schemas.vocabulary import SuppressionReason
from tests.simulation.company import CATEGORIES, QUIET, hash_of

_QUIET_FROM, _QUIET_UNTIL = (time.fromisoformat(QUIET[edge]) for edge in ("start", "end"))
CHANGES = (
    log.SuppressionAdded | log.SuppressionLifted | log.Paused | log.Resumed | log.CancelRuleAdded
)


class Refusals:
    """As they stood at one moment."""

    def __init__(self):
        self._suppressed, self._paused, self._rules = set(), set(), []

    def after(self, event):
        new = Refusals()
        new._suppressed, new._paused = set(self._suppressed), set(self._paused)
        new._rules = list(self._rules)
        if isinstance(event, log.CancelRuleAdded):
            new._rules.append(event.rule)
        elif isinstance(event, log.Paused | log.Resumed):
            (new._paused.add if type(event) is log.Paused else new._paused.discard)(event.switch)
        else:
            added = type(event) is log.SuppressionAdded
            change = new._suppressed.add if added else new._suppressed.discard
            change((event.recipient, event.category, event.reason))
        return new

    def paused(self, tenant, provider):
        return any(
            switch.tenant in (None, tenant) and switch.provider in (None, provider)
            for switch in self._paused
        )

    def unsubscribed(self, run, step):
        category = run.asked.fields["category"]
        return CATEGORIES[category].get("optional") and self._said_no(run, step, category)

    def stopped_at_a_provider(self, run, step):
        return self._said_no(run, step, None)

    def unsubscribed_elsewhere(self, run):
        return any(self._said_no(run, 0, category) for category in CATEGORIES)

    def withdrawals(self, run, state, now):
        """What keeps it from a digest, as well as from a provider."""
        asked, expires_at = run.asked, state.request.expires_at
        tenant, category = asked.fields["tenant"], asked.fields["category"]
        return {
            "cancelled by a rule": any(
                (rule.tenant, rule.category) == (tenant, category) and run.began <= rule.cutoff
                for rule in self._rules
            ),
            "erased with its recipient": any(
                rule.recipient == hash_of(tenant, step["to"]) and part.at <= rule.cutoff
                for rule in self._rules
                for part in asked.items or [asked]
                for step in part.steps
            ),
            "expired": expires_at and now >= expires_at,
            "not yet due": state.request.send_at and now < state.request.send_at,
        }

    def gates(self, run, state, provider, now):
        category = run.asked.fields["category"]
        address = hash_of(state.tenant, run.asked.steps[state.step]["to"])
        return self.withdrawals(run, state, now) | {
            "suppressed": self._said_no(run, state.step, None, SuppressionReason.MANUAL),
            "its address is dead": (address, None, SuppressionReason.HARD_BOUNCE)
            in self._suppressed,
            "stopped at a provider": self.stopped_at_a_provider(run, state.step),
            "unsubscribed": self.unsubscribed(run, state.step),
            "paused": self.paused(state.tenant, provider),
            "in quiet hours": category == "news" and _QUIET_FROM <= now.time() < _QUIET_UNTIL,
        }

    def _said_no(self, run, step, category, reason=SuppressionReason.OPT_OUT):
        tenant, steps = run.asked.fields["tenant"], run.asked.steps[: step + 1]
        return any(
            (hash_of(tenant, each["to"]), category, reason) in self._suppressed for each in steps
        )


class RefusalHistory:
    """Every state of the refusals, with when it committed."""

    def __init__(self, start):
        self._history = [(start, Refusals())]

    def change(self, event, now):
        self._history.append((now, self._history[-1][1].after(event)))

    def at(self, moment):
        return next((each for at, each in reversed(self._history) if at <= moment), Refusals())

    def since(self, moment):
        return [self.at(moment), *(each for at, each in self._history if at > moment)]


def as_event(command):
    """What a command of consent will be logged as. None for any other."""
    fields = {name: getattr(command, name) for name in command.__struct_fields__}
    if isinstance(command, commands.SetSwitch):
        kind = log.Paused if command.paused else log.Resumed
        fields["tenant"] = command.switch.tenant
    elif isinstance(command, commands.AddCancelRule):
        kind, fields["tenant"] = log.CancelRuleAdded, command.rule.tenant
    elif isinstance(command, commands.Suppress | commands.Unsuppress):
        kind = log.SuppressionAdded if type(command) is commands.Suppress else log.SuppressionLifted
    else:
        return None
    return kind(**{name: fields[name] for name in kind.__struct_fields__ if name in fields})
