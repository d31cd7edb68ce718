"""What the agents stage beside the rules' events, on one partition's tables."""

import json
import time
from collections import defaultdict
from random import Random
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from agents import timers
from agents.consumers.commands import Commands
from agents.core.dedup import take_cancelled
from agents.core.environment import Environment
from agents.core.lifecycle import Lifecycle, content_of
from agents.handlers import digests
from agents.handlers.cancels import Cancels
from agents.tables import AUXILIARY, NOTIFICATIONS
from delivery import decide
from delivery.decision import Context
from delivery.identity import new_reference, notification_id
from delivery.redaction import redact_receipt
from schemas.auxiliary import OpenDigest, PendingCommand
from schemas.commands import (
    AcceptRequest,
    ApplyReceipt,
    Cancel,
    ClaimItem,
    EndCall,
    Erase,
    ReportDigest,
)
from schemas.outcomes import Failed, Fault, Receipt, ReceiptStatus, Sent
from schemas.vocabulary import Evidence, Status
from streams.topics import Topics
from tests.delivery.story import DAY, HOUR, NOON, RECEIPTS, TIMEOUT, Consent, admitted, policy_with
from tests.harness import request
from tests.simulation.partition import Rows

SUBJECT = "Your code is 123456"


class Desk:
    """A partition, with the agents that work on it and a clock that the test moves."""

    def __init__(self, policy=None):
        self.policy, self.now, self.offset = policy or policy_with(), NOON, 0
        self.tables, self.output = defaultdict(Rows), defaultdict(list)
        self.random, self.capped, self.errands = Random(0).random, False, []
        self.hand_over()

    def hand_over(self):
        """To a new worker, which has only the tables."""
        setup = SimpleNamespace(topics=Topics(self.policy.config))
        self.environment = environment = Environment(setup, Consent(), {})
        self.lifecycle = lifecycle = Lifecycle(environment)
        lifecycle.on_ready = lambda *arguments: None
        agents = Cancels(environment, lifecycle, None), digests.Digests(environment, lifecycle)
        self.commands = Commands(environment, lifecycle, *agents, None)

    def __getitem__(self, table):
        return self.tables[table.name]

    def emit(self, topic, key, value):
        self.output[topic].append(json.loads(value))

    @property
    def context(self):
        return Context(self.now, self.policy, Consent(), self.random, lambda _: self.capped)

    @property
    def failures(self):
        answers = self.output["notification.failed"]
        return {answer["idempotency_key"]: answer["error"]["code"] for answer in answers}

    @property
    def open_digests(self):
        return [row for row in self[NOTIFICATIONS].values() if row.items and not row.finished_at]

    def row(self, key):
        return self[NOTIFICATIONS].get(notification_id("acme", key))

    def admit(self, key, **fields):
        self.offset += 1
        return admitted(request(key, **fields), self.policy, self.now, self.offset)

    def submit(self, key, **fields):
        self.apply(self.admit(key, **fields))

    def apply(self, command):
        self.commands.apply(self, command, self.context)

    def step(self, state, rule, *arguments):
        return self.lifecycle.step(self, state, self.context, rule, *arguments)

    def attempt(self, state, outcome):
        reference = new_reference(state.id, state.calls_started)
        assert self.step(state, decide.start_attempt, "main", ("main",), reference, TIMEOUT)
        self.apply(EndCall(state.id, reference, outcome))
        return reference

    def erase(self, target):
        self.apply(Erase("erasure", "ops", self.now, target))

    def run_errands(self, keep=()):
        while due := [
            key
            for key, note in self[AUXILIARY].items()
            if isinstance(note, PendingCommand) and not isinstance(note.command, keep)
        ]:
            for key in due:
                self.errands.append(self[AUXILIARY].pop(key).command)
                self.apply(self.errands[-1])

    def close_digests(self, keep=()):
        self.run_errands(keep)
        for key, note in list(self[AUXILIARY].items()):
            if isinstance(note, OpenDigest):
                digests._close(self, key, note, self.context)
        self.run_errands(keep)


def test_a_repeat_that_outwaits_its_forgotten_key_is_rejected_and_a_new_request_is_not():
    desk = Desk()
    desk.submit("k")
    desk.attempt(desk.row("k"), Sent())
    desk.now += 6 * DAY
    repeat = desk.admit("k")
    desk.now += DAY
    new = desk.admit("new")
    desk.now += 7 * DAY
    desk.step(desk.row("k"), decide.fire_timer)

    for command in (repeat, repeat, new):
        desk.apply(command)

    assert [rejection["code"] for rejection in desk.output["notify.rejected"]] == ["too_old"]
    assert (desk.row("k"), desk.row("new").status) == (None, "pending")


@pytest.mark.parametrize("case", ["sensitive", "erased", "earlier step", "matched late"])
def test_a_bounce_that_quotes_the_subject_leaves_none_of_it_in_the_log(case):
    desk = Desk(policy_with({"main": RECEIPTS}, {"categories": {"code": {"sensitive": True}}}))
    subject = f"ada@example.com: {SUBJECT}" if case == "matched late" else SUBJECT
    step = {"channel": "email", "to": "bo@example.com", "subject": "Other", "after": "1h"}
    fields = {"sensitive": {"category": "code"}, "earlier step": {"fallback": [step]}}
    desk.submit("k", subject=subject, **fields.get(case, {}))
    reference = desk.attempt(desk.row("k"), Sent("id"))
    desk.now += 2 * DAY
    desk.step(desk.row("k"), decide.fire_timer)
    if case == "erased":
        desk.erase(desk.row("k").id)
    bounce = Receipt(ReceiptStatus.BOUNCED, "bounce", "id", reference, message=f"No: {subject}")
    if case == "matched late":
        bounce = redact_receipt(bounce, None)

    desk.apply(ApplyReceipt(desk.row("k").id, "acme", "main", bounce, Evidence.RECEIPT))

    log = desk.output["notify.log"]
    [said] = [event["error"]["message"] for event in log if event["type"] == "receipt_recorded"]
    gone = case in ("sensitive", "erased")
    assert said == ("The provider reported it as bounce." if gone else "No: [redacted]")
    assert "123456" not in json.dumps([event.get("error") for event in log])


def test_a_cancels_count_goes_with_its_partition():
    desk = Desk()
    for key in "abc":
        desk.submit(key)
        desk.step(desk.row(key), decide.cancel, "rule")
        desk.hand_over()

    assert [take_cancelled(desk, "rule") for _ in range(2)] == [3, 0]


def test_a_new_owner_learns_of_the_cap_before_it_gives_up_a_step():
    desk = Desk(policy_with({"main": RECEIPTS}, {"daily_cap": 1}))
    desk.submit("k", fallback=[{"channel": "sms", "to": "+14155550123", "after": "1h"}])
    desk.now += HOUR
    due = [[desk.row("k").id]]
    rows, empty = desk[NOTIFICATIONS], (desk[AUXILIARY], desk[timers.CONSENT])
    rows.take = lambda *_: due.pop() if due else []
    for table in empty:
        table.take = lambda *_: []
    agent = timers.Timers(SimpleNamespace(context=lambda: desk.context), desk.lifecycle)

    for age, desk.capped in ((0, False), (60, True)):
        desk.opened_at = time.monotonic() - age
        agent._fire(desk)

    assert (desk.row("k").step, desk.row("k").waiting_for) == (0, "daily_cap")


def three_items():
    desk = Desk()
    desk.submit("brief", digest="news", expires_at=(NOON + HOUR).isoformat())
    desk.submit("private", digest="news")
    desk.submit("plain", digest="news")
    return desk


def test_an_item_that_expires_or_is_erased_is_not_sent_and_takes_no_other_with_it():
    desk = three_items()
    desk.close_digests()
    [first] = desk.open_digests
    desk.now += HOUR
    desk.step(first, decide.fire_timer)
    desk.close_digests()
    [second] = desk.open_digests
    desk.erase(desk.row("private").id)
    desk.erase(second.id)
    desk.run_errands()
    for again in [errand for errand in desk.errands if isinstance(errand, ClaimItem)]:
        desk.apply(again)
    desk.close_digests()

    [third] = desk.open_digests
    assert [content_of(desk, digest) for digest in (first, second)] == [None, None]
    assert content_of(desk, third).body == "Message plain"
    desk.attempt(third, Sent())
    desk.run_errands()
    assert (desk.failures["brief"], desk.failures["private"]) == ("expired", "erased")
    assert (desk.row("plain").status, desk.row("plain").digest_id) == ("delivered", third.id)


def test_a_cancel_that_was_too_late_for_one_digest_keeps_the_item_from_the_next():
    desk = three_items()
    desk.close_digests()
    desk.apply(Cancel("too late", "ops", NOON, desk.row("private").id))
    desk.now += HOUR
    desk.step(desk.open_digests[0], decide.fire_timer)
    desk.close_digests()

    assert content_of(desk, desk.open_digests[0]).body == "Message plain"
    assert desk.failures["private"] == "cancelled"


def test_an_erasure_reaches_a_digest_that_is_still_being_assembled():
    desk = three_items()
    desk.close_digests(keep=AcceptRequest)
    item = desk.row("private")

    desk.erase(item.id)
    desk.erase(item.digest_id)
    desk.close_digests()

    [digest] = desk.open_digests
    assert content_of(desk, digest).body == "Message brief\n\nMessage plain"
    assert not desk[NOTIFICATIONS][item.digest_id].has_content


def test_erasing_an_unknown_key_does_not_touch_a_later_request():
    desk = Desk()
    desk.erase(notification_id("acme", "k"))
    desk.submit("k")

    assert desk.row("k").status == "pending"


def test_an_items_correction_is_published_only_if_it_is_news():
    desk = three_items()
    desk.close_digests()
    [digest] = desk.open_digests
    desk.attempt(digest, Failed(Fault.MESSAGE, "refused", ""))
    desk.run_errands()
    report = next(errand for errand in desk.errands if isinstance(errand, ReportDigest))

    for seq, status in ((20, Status.DEAD), (21, Status.DELIVERED)):
        desk.apply(replace(report, digest_seq=seq, status=status))

    assert [news["status"] for news in desk.output["notification.corrected"]] == ["delivered"]
