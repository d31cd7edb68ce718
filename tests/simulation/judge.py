"""The promises, checked from the log, the providers' ledger and the judge's own notes.

It uses none of the rules that it judges, other than `evolve` to show that the log rebuilds a row.
"""

from collections import Counter, defaultdict
from datetime import timedelta

from delivery.evolve import evolve
from schemas import events
from schemas.log import decode_event, encode_event
from schemas.outcomes import Fault, ReceiptStatus
from schemas.vocabulary import Status
from tests.simulation.company import KEY_WINDOW, MAX_ATTEMPTS
from tests.simulation.endings import broken_endings
from tests.simulation.observations import (
    FAIR,
    LOG,
    LOSSES,
    LOST,
    NO,
    ONE_ANSWER,
    ONLY_NO,
    TWICE,
    WORDS,
    Asked,
    Run,
    name_of,
)
from tests.simulation.refusals import Refusals

PRIVATE = (b"@example.com", b"+1415555", b"Secret")


class BrokenPromise(AssertionError):
    def __init__(self, promise, detail, history):
        super().__init__("\n".join([f"{promise}: {detail}", *history]))
        self.promise = promise


class Judge:
    def __init__(self, clock):
        self._clock, self.refusals = clock, Refusals()
        self.log = defaultdict(list)
        self._folded, self._requests, self._accounts, self._runs = {}, {}, Counter(), {}
        self._intents, self._members, self._lines, self._redrives = set(), set(), {}, {}

    def require(self, holds, promise, detail, state=None):
        if not holds:
            history = self.log[state.id] if state else []
            raise BrokenPromise(promise, detail, [value.decode() for value in history])

    def requested(self, origin, asked):
        self._requests[origin] = asked

    def rejected(self, origin):
        self._accounts[origin] += 1

    def cancel_asked(self, state):
        if state and not state.finished_at:
            run, unsent = (
                self._runs[name_of(state)],
                state.status in (Status.PENDING, Status.FAILED),
            )
            run.last_step = min(run.last_step, state.step - unsent)

    def redrive_asked(self, command):
        self._redrives[command.command_id] = command

    def in_line(self, state, line, needlessly):
        owner = (state.tenant, state.request.priority)
        shared = self._lines.setdefault(line, owner) != owner
        self.require(not shared, FAIR, "it shares a line with another tenant or lane", state)
        self.require(not needlessly, FAIR, "it could go, but the head of its line cannot", state)

    def committed(self, decision):
        state = self._folded.get(decision.state.id)
        for event in decision.events:
            value = encode_event(event)
            self.log[event.notification_id].append(value)
            self._clock.seen[event.__struct_config__.tag] += 1
            before, state = state, evolve(state, decode_event(value))
            self.require(not any(word in value for word in PRIVATE), LOG, "personal data", state)
            self._note(event, before, state)
        self._folded[state.id] = state
        self.require(state == decision.state, LOG, "the fold is not the row", state)

    def calling(self, state, call, content):
        run, seen = self._runs[name_of(state)], self._clock.seen
        self.require(call.reference in self._intents, TWICE, "no committed intent", state)
        self._intents.remove(call.reference)
        self._require_open(self.refusals.gates(run, state, call.provider, self._clock.now), state)
        for item in state.items if state.run == 1 else ():
            expires_at = self._folded[item].request.expires_at
            self._require_open(
                {"an item had expired": expires_at and expires_at <= self._clock.now}, state
            )
        asked = run.asked
        words = [item.words[0] for item in asked.items] or [asked.words[state.step]]
        right = sorted(content.body.split("\n\n")) == sorted(words)
        self.require(right, WORDS, f"it says {content.body!r}, and not {words}", state)
        self.require(content.to == asked.steps[state.step]["to"], WORDS, "wrong address", state)
        seen["template_retried"] += "template" in asked.fields and state.attempts > 1
        seen["digest_of_several_sent"] += len(asked.items) > 1
        seen["member_sent"] += state.request.origin.topic.startswith("list:")
        seen["later_step_sent"] += state.step > 0
        seen["later_run_sent"] += state.run > 1
        seen["sent_despite_another_opt_out"] += self.refusals.unsubscribed_elsewhere(run)

    def conclude(self, at_rest, rows, ledger):
        self.require(at_rest, LOST, "it never came to rest")
        for state in rows.values():
            self.require(False, LOST, f"it is left {state.status}, with nothing due", state)
        for origin in self._requests:
            self.require(self._accounts[origin] == 1, LOST, f"{origin} has not one account")
        for promise, detail, state in broken_endings(list(self._runs.values()), ledger):
            self.require(False, promise, detail, state)

    def _note(self, event, before, state):
        if isinstance(event, events.Accepted):
            self._accepted(event, before, state)
        elif isinstance(event, events.Redriven):
            self._redriven(event, before, state)
        run = self._runs[name_of(state)]
        run.state = state
        match event:
            case events.DuplicateIgnored() | events.ConflictRejected():
                self._accounts[event.origin] += 1
                same = self._requests[event.origin].fields == run.asked.fields
                right = same == isinstance(event, events.DuplicateIgnored)
                self.require(right, LOST, "a duplicate and a conflict were confused", state)
            case events.AttemptStarted():
                self._attempt(event, run, state)
            case events.AttemptFailed(fault=Fault.OPT_OUT | Fault.DECLINED):
                run.opted_out = True
            case events.ReceiptRecorded():
                run.receipts[event.reference].add(event.status)
            case events.FellBack():
                self._fell_back(event, run)
            case events.DigestJoined():
                self.require(not run.digest, TWICE, "it joined a second digest", state)
                self._require_open(self.refusals.withdrawals(run, state, event.at), state)
                self._require_wanted(run, state)
                run.digest = event.digest_id
            case events.DigestLeft():
                digest = self._folded[event.digest_id]
                self.require(not digest.has_content, TWICE, "it left a digest that can go", state)
                run.digest = None
            case events.Verdict():
                self._verdict(event, run, state)

    def _accepted(self, event, before, state):
        origin = event.request.origin
        ended = self._runs[name_of(before)].answered_at if before else None
        free = not before or (ended and event.at >= ended + KEY_WINDOW)
        self.require(free, TWICE, "its key was accepted again within the window", state)
        self._clock.seen["key_reused"] += bool(before)
        if event.items:
            items = [self._runs[name_of(self._folded[item])] for item in event.items]
            joined = all(item.digest == state.id for item in items)
            self.require(joined, TWICE, "it names an item that is not its own", state)
            parts = [item.asked for item in items]
            fields = {name: parts[0].fields[name] for name in ("tenant", "to", "category")}
            alike = all(fields.items() <= part.fields.items() for part in parts)
            self.require(alike, NO, "it mixes recipients or categories", state)
            asked = Asked(fields, max(part.at for part in parts), [], parts)
        else:
            asked = self._requests[origin]
            self._accounts[origin] += 1
        if origin.topic.startswith("list:"):
            member = origin.topic, asked.fields["to"]
            self.require(member not in self._members, TWICE, "a list has its member twice", state)
            self._members.add(member)
        self._runs[name_of(state)] = Run(asked, asked.at, step_began={0: event.at})

    def _redriven(self, event, before, state):
        command, old = self._redrives[event.command_id], self._runs[name_of(before)]
        named = (command.generation, command.run + 1) == (state.generation, state.run)
        self.require(named, TWICE, "a redrive replaced a run that it did not name", state)
        failed = old.answers and before.status is not Status.DELIVERED and not old.digest
        self.require(failed, TWICE, "what had not failed was redriven", state)
        old.said_not_to_have_arrived = not command.may_have_arrived
        self._runs[name_of(state)] = Run(old.asked, event.at, step_began={0: event.at})

    def _attempt(self, event, run, state):
        self._intents.add(event.reference)
        self.require(not run.answers, ONE_ANSWER, "an attempt after the answer", state)
        self.require(len(state.step_calls) <= MAX_ATTEMPTS, TWICE, "too many attempts", state)
        alone = "digest" in run.asked.fields and state.run == 1
        self.require(not alone, TWICE, "a digest's item was sent by itself", state)
        arrived = any(
            ReceiptStatus.DELIVERED in news and not news & LOSSES for news in run.receipts.values()
        )
        self.require(not arrived, TWICE, "an attempt after a delivery", state)
        self._require_open(self.refusals.gates(run, state, event.provider, event.at), state)
        self._require_wanted(run, state)

    def _fell_back(self, event, run):
        after = run.asked.steps[event.step].get("after")
        waited = event.at - run.step_began[event.step - 1]
        in_time = after and waited >= timedelta(seconds=int(after.removesuffix("s")))
        run.step_began[event.step] = event.at
        run.failed_steps += [] if in_time else [event.step - 1]
        self._clock.seen["fell_back_in_time" if in_time else "fell_back_on_failure"] += 1

    def _verdict(self, event, run, state):
        self._clock.seen[f"ends_{event.status}"] += 1
        run.verdicts.append((event.status, state.step))
        run.verdict_at = event.at
        if isinstance(event, events.Finished):
            run.answers += 1
            run.answered_at = event.at
        self.require(run.answers == 1, ONE_ANSWER, "not one answer so far", state)
        code = event.error.code if event.error and not run.digest else None
        self._clock.seen["item_corrected"] += bool(run.digest) and len(run.verdicts) > 1
        self._clock.seen["stopped_by_erasure"] += code == "erased"
        if code == "opt_out" and not run.opted_out:
            self._clock.seen["stopped_by_a_preference"] += 1
            meant = self.refusals.unsubscribed(run, state.step)
            self.require(meant, ONLY_NO, "nobody opted out of its category", state)

    def _require_wanted(self, run, state):
        """These cannot call back an intent that is already committed."""
        closed = {
            "cancelled": state.step > run.last_step,
            "erased": (state.id, state.generation) in self.refusals.erased,
            "opted out at the provider": run.opted_out,
        }
        self._require_open(closed, state)

    def _require_open(self, closed, state):
        for gate, shut in closed.items():
            if shut:
                self.require(False, NO, f"it went ahead while {gate}", state)
