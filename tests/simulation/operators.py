"""Operators and recipients, who act soon after a request, to meet it halfway."""

import itertools
from collections import Counter

from delivery.identity import notification_id
from schemas import events, log
from schemas.commands import (
    AddCancelRule,
    Cancel,
    Erase,
    Redrive,
    SetSwitch,
    Suppress,
    Sweep,
    Unsuppress,
)
from schemas.consent import CancelRule, Switch
from schemas.vocabulary import Status, SuppressionReason
from tests.delivery.story import DAY
from tests.simulation.company import CATEGORIES, PARTITIONS, ROUTES, hash_of

_MOST_RUNS = 3


class Operators:
    """They write to the control topic and watch the log, as the CLI does."""

    def __init__(self, clock, judge, send, reply_stop):
        self._clock, self._judge, self._send, self._reply_stop = clock, judge, send, reply_stop
        self._numbers = itertools.count()
        self._rules, self._swept = {}, Counter()

    def interfere(self, fields):
        clock, tenant, to = self._clock, fields["tenant"], fields["to"]
        target = notification_id(tenant, fields["idempotency_key"])
        if clock.fault("cancel", 0.15):
            clock.within(0.001, 300, self._by_id, Cancel, target)
        if clock.fault("erasure", 0.06):
            clock.within(0.001, 300, self._by_id, Erase, target)
        if clock.fault("erasure_of_a_person", 0.03):
            clock.within(0.001, 300, self._erase_person, tenant, to)
        if clock.fault("suppression", 0.1):
            clock.within(0.001, 120, self._suppress, Suppress, tenant, to, None)
        if clock.fault("stop_reply", 0.03):
            clock.within(0.001, 120, self._reply_stop, tenant, to)
        if clock.fault("preference", 0.15):
            category = clock.random.choice([fields["category"], *CATEGORIES])
            clock.within(0.001, 120, self._suppress, Suppress, tenant, to, category)
        if clock.fault("pause", 0.08):
            provider = clock.random.choice([None, *ROUTES[tenant]])
            switch = Switch(clock.random.choice([tenant, None]), None, provider)
            clock.within(0.001, 120, self._switch, switch, True)
        if clock.fault("cancel_rule", 0.04):
            clock.within(0.001, 120, self._cancel_all, tenant, fields["category"])

    def read(self, event):
        """Each event of the log, once it has committed."""
        clock, states = self._clock, self._judge.states
        if isinstance(event, events.Finished):
            self._answered(states[event.notification_id])
        elif isinstance(event, log.RedriveAnswered) and event.refusal:
            clock.seen[f"redrive_{event.refusal}"] += 1
        elif isinstance(event, log.EraseAnswered) and (state := states.get(event.target)):
            if state.digest_id:
                clock.within(0.01, 20, self._by_id, Erase, state.digest_id)
        elif isinstance(event, log.CancelRuleAdded):
            self._rules[event.rule.id] = event.rule
            clock.within(0.01, 1, self._sweep, event.rule)
        elif isinstance(event, log.CancelSwept):
            self._swept[event.command_id] += 1
            rule = self._rules[event.command_id]
            if rule.erase and self._swept[rule.id] == PARTITIONS:
                clock.within(0.01, 1, self._erase_by_id, rule)

    def fields(self):
        return {"command_id": f"op-{next(self._numbers)}", "actor": "ops", "at": self._clock.now}

    def _answered(self, state):
        """Two operators may ask at once, and either may ask for what must be refused."""
        clock = self._clock
        chance = 0.05 if state.status is Status.DELIVERED else 0.25
        if state.run < _MOST_RUNS and clock.fault("redrive", chance):
            for _ in range(1 + clock.fault("second_redrive", 0.4)):
                command = Redrive(
                    **self.fields(),
                    notification_id=state.id,
                    generation=state.generation,
                    run=state.run,
                    may_have_arrived=clock.fault("redrive_at_any_risk", 0.2),
                )
                self._judge.redrive_asked(command)
                clock.within(0.01, 3000, self._send, command)

    def _by_id(self, kind, target):
        self._send(kind(**self.fields(), notification_id=target))

    def _suppress(self, kind, tenant, address, category):
        fields = self.fields()
        if self._clock.fault("clock_is_wrong", 0.2):
            fields["at"] += self._clock.random.choice([-1, 1]) * self._clock.span(1, 600)
        command = kind(
            **fields,
            tenant=tenant,
            address=address,
            recipient=hash_of(tenant, address),
            reason=SuppressionReason.OPT_OUT if category else SuppressionReason.MANUAL,
            scope=None,
            category=category,
        )
        self._send(command)
        if kind is Suppress:
            longest = 3000 if category else 900
            self._clock.within(1, longest, self._suppress, Unsuppress, tenant, address, category)

    def _switch(self, switch, paused):
        self._send(SetSwitch(**self.fields(), switch=switch, paused=paused))
        if paused:
            self._clock.within(1, 4000, self._switch, switch, False)

    def _cancel_all(self, tenant, category):
        self._add_rule(tenant, category=category)

    def _erase_person(self, tenant, address):
        self._add_rule(tenant, recipient=hash_of(tenant, address), erase=True)

    def _add_rule(self, tenant, **terms):
        fields, now = self.fields(), self._clock.now
        rule = CancelRule(fields["command_id"], tenant, now, now + 30 * DAY, **terms)
        self._send(AddCancelRule(**fields, rule=rule))

    def _sweep(self, rule):
        """The rule is for what is on its way. What has arrived is swept, or erased by its id."""
        fields = self.fields() | {"command_id": rule.id}
        for number in range(PARTITIONS):
            self._send(Sweep(**fields, rule=rule, partition=number))

    def _erase_by_id(self, rule):
        for state in self._judge.states.values():
            if any(step.recipient == rule.recipient for step in state.steps or [state.request]):
                self._by_id(Erase, state.id)
