"""A worker reduced to its order of steps: decide, commit, and only then call. It crashes a lot."""

from collections import defaultdict

from msgspec.structs import replace

from agents.core.lifecycle import content_of
from agents.tables import NOTIFICATIONS, OUTBOX
from delivery import consent, decide, digests, gates, redrive, routing, schedule
from delivery.decision import Context, Decision
from delivery.doubt import call_to_poll
from delivery.identity import new_reference, outbox_id, provider_key
from schemas import events
from schemas.commands import ApplyReceipt, JoinDigest
from schemas.consent import CancelRule, PauseRow
from schemas.outcomes import NotSent
from schemas.vocabulary import Evidence, Wait
from tests.delivery.story import TIMEOUT
from tests.simulation.company import edition, policy
from tests.simulation.partition import Partition
from tests.simulation.providers import Providers


class ConsentTable(dict):
    def recipient(self, key):
        return self.get(key)

    def switches(self):
        return [row.switch for row in self.values() if isinstance(row, PauseRow)]

    def cancel_rules(self, tenant):
        return [r for r in self.values() if isinstance(r, CancelRule) and r.tenant == tenant]


class Worker:
    on_answer = None  # Told of each run that has finished.

    def __init__(self, clock, judge):
        self._clock, self._judge = clock, judge
        self.providers = Providers(clock, self._receipt)
        self.partition = Partition(clock, judge, lambda: self.context, self._commit)
        self.rows, self._consent = self.partition[NOTIFICATIONS], ConsentTable()
        self._queued = defaultdict(set)
        self._held = {}  # The ids in each line whose head cannot go.

    @property
    def context(self):
        now = self._clock.now
        return Context(now, edition(now), self._consent, self._clock.random.random)

    def accept(self, command):
        self.partition.accept(self.partition, command, self.context)

    def redrive(self, command):
        if refusal := self._step(command.notification_id, redrive.redrive, command):
            self._clock.seen[f"redrive_{refusal}"] += 1

    def erase(self, notification_id):
        if state := self.rows.get(notification_id):
            self._judge.refusals.erased.add((state.id, state.generation))
            self._step(notification_id, decide.erase)
            if state.digest_id:
                self._clock.within(0.01, 20, self.erase, state.digest_id)

    def cancel(self, notification_id):
        self._judge.cancel_asked(self.rows.get(notification_id))
        self._step(notification_id, decide.cancel, "cancel")

    def change_consent(self, command):
        key = consent.key_of(command)
        self._consent[key], _ = consent.change(self._consent.get(key), command, self._clock.now)
        self._judge.refusals.change(command)
        held, self._held = self._held, {}
        for line, ids in held.items():
            for notification_id in ids:
                self._dispatch(notification_id, line)

    def _step(self, notification_id, rule, *arguments):
        if state := self.rows.get(notification_id):
            decision = Decision(state, self.context)
            result = rule(decision, *arguments)
            self._commit(decision)
            return result
        return None

    def _commit(self, decision):
        if not decision.events:
            return
        state = decision.state
        self._judge.committed(decision)
        for event in decision.events:
            self._follow(state, event)
        if isinstance(decision.events[-1], events.Forgotten):
            del self.rows[state.id], self._queued[state.id]
            return
        self.rows[state.id] = state
        # As in the tables, each entry of a queue is handed out once.
        steps = schedule.next_steps(state)
        for step in steps:
            if step not in self._queued[state.id]:
                late = 600 if self._clock.fault("outage", 0.03) else 0.2
                self._clock.at(step[1] + self._clock.span(0.001, late), self._due, state.id, step)
        self._queued[state.id] = set(steps)

    def _follow(self, state, event):
        if isinstance(event, events.Verdict):
            for report in digests.reports(state, event):
                self.partition.send(report)
            if isinstance(event, events.Finished):
                self.on_answer(state)
        elif isinstance(event, events.DigestAwaited):
            self.partition.send(JoinDigest(state.id, state.tenant, state.request.digest))
        elif isinstance(event, events.ContentDeleted):
            self.partition[OUTBOX].put(outbox_id(state.id, state.generation), None)

    def _due(self, notification_id, step):
        if step not in self._queued.get(notification_id, ()):
            return
        if step[0].startswith(schedule.LINE):
            self._dispatch(notification_id, step[0])
        elif not step[0].startswith(schedule.POLL):
            self._step(notification_id, decide.fire_timer)
        elif self._step(notification_id, decide.start_poll):
            state = self.rows[notification_id]
            if (call := call_to_poll(state)) and (receipt := self.providers.look_up(call)):
                receipt = replace(receipt, reference=call.reference)
                news = (state, call.provider, receipt, Evidence.POLL)
                self._clock.within(0.01, 10, self._receipt, *news)

    def _dispatch(self, notification_id, line):
        clock, state = self._clock, self.rows.get(notification_id)
        if not state or not state.ready_at or schedule.line_of(state) != line:
            return
        content = content_of(self.partition, state)
        route = routing.route_for(state, content.to if content else "", policy())
        usable = [
            name for name in routing.candidates(state, route) if not self._paused(state, name)
        ]
        self._judge.in_line(state, line, needlessly=bool(usable) and line in self._held)
        if not self._step(notification_id, decide.pass_gates):
            return
        if not usable:
            self._held.setdefault(line, []).append(notification_id)
            self._step(notification_id, decide.hold, Wait.PAUSED, None)
        elif clock.fault("no_token", 0.1):
            self._step(notification_id, decide.hold, Wait.RATE_LIMITED, 1.0)
            clock.within(0.1, 200, self._dispatch, notification_id, line)
        else:
            clock.within(0.001, 2, self._intend, notification_id, line, usable[0], route, state)

    def _intend(self, notification_id, line, provider, route, picked):
        """Time has passed since the pick, while tokens were fetched."""
        clock, state = self._clock, self.rows.get(notification_id)
        if state is None:
            return
        if state != picked:
            clock.seen["changed_after_the_pick"] += 1
            self._dispatch(notification_id, line)
            return
        reference = new_reference(notification_id, clock.random.getrandbits(32))
        decision = Decision(state, self.context)
        sending = decide.start_attempt(decision, provider, route, reference, TIMEOUT)
        if not sending:
            self._commit(decision)
            self._dispatch(notification_id, line)
        elif clock.fault("crash_before_commit", 0.05):
            self._report(sending, NotSent("commit_failed"))
            clock.within(1, 15, self._dispatch, notification_id, line)
        else:
            self._commit(decision)
            if clock.fault("commit_unanswered", 0.05):
                self._report(sending, NotSent("commit_failed"))
            elif not clock.fault("crash_after_commit", 0.05):
                longest = 60 if clock.fault("stall", 0.1) else 0.05
                clock.within(
                    0.001, longest, self._call, sending, content_of(self.partition, sending)
                )

    def _call(self, state, content):
        clock, call = self._clock, state.calls[-1]
        if (
            clock.now > call.started_at + decide.START_WINDOW
            or gates.check(state, self.context)
            or self._paused(state, call.provider)
        ):
            self._report(state, NotSent("gate_closed"))
            return
        self._judge.calling(state, call, content)
        key = provider_key(state.id, state.generation, state.run, state.step)
        outcome = self.providers.send(call.provider, state, key, call.reference)
        if not clock.fault("crash_after_call", 0.05):
            self._report(state, outcome)

    def _report(self, state, outcome):
        clock, reference = self._clock, state.calls[-1].reference
        for _ in range(1 + clock.fault("repeated_outcome", 0.1)):
            delay = (10, 5000) if clock.fault("late_outcome", 0.1) else (0.01, 5)
            clock.within(*delay, self._step, state.id, decide.end_call, reference, outcome)

    def _receipt(self, state, provider, receipt, evidence=Evidence.RECEIPT):
        command = ApplyReceipt(state.id, state.tenant, provider, receipt, evidence)
        self._step(state.id, decide.apply_receipt, command)

    def _paused(self, state, provider):
        return gates.paused(self._consent, state.tenant, state.request.channel, provider)
