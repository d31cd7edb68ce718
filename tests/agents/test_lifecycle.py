"""What the agents stage beside the rules' events, on one partition's tables."""

import json
from collections import defaultdict
from random import Random
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from agents.core.cancel_counts import take_cancelled
from agents.core.lifecycle import Lifecycle, content_of
from agents.core.outputs import Outputs
from agents.handlers.commands import CommandHandlers
from agents.handlers.digests import close_digest
from agents.tables import AUXILIARY, NOTIFICATIONS
from agents.telemetry.receipt_silence import ReceiptSilence
from agents.timers.due import DueNotifications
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
from schemas.public_events import encode_json
from schemas.vocabulary import Evidence, Status
from streams.clock import Clock
from streams.topics import Topics
from tests.delivery.story import (
    DAY,
    HOUR,
    MINUTE,
    NOON,
    RECEIPTS,
    TIMEOUT,
    Consent,
    admitted,
    policy_with,
)
from tests.harness import request

SUBJECT = "Your code is 123456"


class Rows(dict):
    has = dict.__contains__

    def put(self, key, row):
        if row is None:
            self.pop(key, None)
        else:
            self[key] = row


class Home:
    """A partition, with the handlers that work on it and a clock that the test moves."""

    ready, full = True, False

    def __init__(self, policy=None):
        self.policy, self.now, self.offset = policy or policy_with(), NOON, 0
        self.tables, self.output = defaultdict(Rows), defaultdict(list)
        self.random, self.capped, self.relayed = Random(0).random, False, []
        self.hand_over()

    def hand_over(self):
        """To a new worker, which has only the tables."""
        outputs = Outputs(Topics(self.policy.config), encode_json)
        self.lifecycle = Lifecycle(outputs, SimpleNamespace(enqueue=lambda *arguments: None))
        self.clock = Clock(*[lambda: self.now.timestamp()] * 2)
        silence = ReceiptSilence(self.clock)
        consent = SimpleNamespace(fresh=True)
        self.commands = CommandHandlers(self.lifecycle, outputs, consent, silence, None, None)
        self.opened_at = self.clock.monotonic()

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

    def relay(self, keep=()):
        while due := [
            key
            for key, row in self[AUXILIARY].items()
            if isinstance(row, PendingCommand) and not isinstance(row.command, keep)
        ]:
            for key in due:
                self.relayed.append(self[AUXILIARY].pop(key).command)
                self.apply(self.relayed[-1])

    def close_digests(self, keep=()):
        self.relay(keep)
        for row in list(self[AUXILIARY].values()):
            if isinstance(row, OpenDigest):
                close_digest(self, row, self.context)
        self.relay(keep)


def test_a_repeat_that_outwaits_its_forgotten_key_is_rejected_and_a_new_request_is_not():
    home = Home()
    home.submit("k")
    home.attempt(home.row("k"), Sent())
    home.now += 6 * DAY
    repeat = home.admit("k")
    home.now += DAY
    new = home.admit("new")
    home.now += 7 * DAY
    home.step(home.row("k"), decide.fire_timer)

    for command in (repeat, repeat, new):
        home.apply(command)

    assert [rejection["code"] for rejection in home.output["notify.rejected"]] == ["too_old"]
    assert (home.row("k"), home.row("new").status) == (None, "pending")


@pytest.mark.parametrize("case", ["sensitive", "erased", "earlier step", "matched late"])
def test_a_bounce_that_quotes_the_subject_leaves_none_of_it_in_the_log(case):
    home = Home(policy_with({"main": RECEIPTS}, {"categories": {"code": {"sensitive": True}}}))
    subject = f"ada@example.com: {SUBJECT}" if case == "matched late" else SUBJECT
    step = {"channel": "email", "to": "bo@example.com", "subject": "Other", "after": "1h"}
    fields = {"sensitive": {"category": "code"}, "earlier step": {"fallback": [step]}}
    home.submit("k", subject=subject, **fields.get(case, {}))
    reference = home.attempt(home.row("k"), Sent("id"))
    home.now += 2 * DAY
    home.step(home.row("k"), decide.fire_timer)
    if case == "erased":
        home.erase(home.row("k").id)
    bounce = Receipt(ReceiptStatus.BOUNCED, "bounce", "id", reference, message=f"No: {subject}")
    if case == "matched late":
        bounce = redact_receipt(bounce, None)

    home.apply(ApplyReceipt(home.row("k").id, "acme", "main", bounce, Evidence.RECEIPT))

    log = home.output["notify.log"]
    [said] = [event["error"]["message"] for event in log if event["type"] == "receipt_recorded"]
    gone = case in ("sensitive", "erased")
    assert said == ("The provider reported it as bounce." if gone else "No: [redacted]")
    assert "123456" not in json.dumps([event.get("error") for event in log])


def test_a_cancels_count_goes_with_its_partition():
    home = Home()
    for key in "abc":
        home.submit(key)
        home.step(home.row(key), decide.cancel, "rule")
        home.hand_over()

    assert [take_cancelled(home, "rule") for _ in range(2)] == [3, 0]


async def test_a_new_owner_learns_of_the_cap_before_it_gives_up_a_step():
    home = Home(policy_with({"main": RECEIPTS}, {"daily_cap": 1}))
    home.submit("k", fallback=[{"channel": "sms", "to": "+14155550123", "after": "1h"}])
    home.now += HOUR
    due = [[home.row("k").id]]
    home[NOTIFICATIONS].take = lambda *_: due.pop() if due else []
    home.hand_over()
    timer = DueNotifications({0: home}, home.lifecycle, home.clock, lambda: home.context)

    await timer.tick()
    home.now += MINUTE
    home.capped = True
    await timer.tick()

    assert (home.row("k").step, home.row("k").waiting_for) == (0, "daily_cap")


def three_items():
    home = Home()
    home.submit("brief", digest="news", expires_at=(NOON + HOUR).isoformat())
    home.submit("private", digest="news")
    home.submit("plain", digest="news")
    return home


def test_an_item_that_expires_or_is_erased_is_not_sent_and_takes_no_other_with_it():
    home = three_items()
    home.close_digests()
    [first] = home.open_digests
    home.now += HOUR
    home.step(first, decide.fire_timer)
    home.close_digests()
    [second] = home.open_digests
    home.erase(home.row("private").id)
    home.erase(second.id)
    home.relay()
    for again in [command for command in home.relayed if isinstance(command, ClaimItem)]:
        home.apply(again)
    home.close_digests()

    [third] = home.open_digests
    assert [content_of(home, digest) for digest in (first, second)] == [None, None]
    assert content_of(home, third).body == "Message plain"
    home.attempt(third, Sent())
    home.relay()
    assert (home.failures["brief"], home.failures["private"]) == ("expired", "erased")
    assert (home.row("plain").status, home.row("plain").digest_id) == ("delivered", third.id)


def test_a_cancel_that_was_too_late_for_one_digest_keeps_the_item_from_the_next():
    home = three_items()
    home.close_digests()
    home.apply(Cancel("too late", "ops", NOON, home.row("private").id))
    home.now += HOUR
    home.step(home.open_digests[0], decide.fire_timer)
    home.close_digests()

    assert content_of(home, home.open_digests[0]).body == "Message plain"
    assert home.failures["private"] == "cancelled"


def test_an_erasure_reaches_a_digest_that_is_still_being_assembled():
    home = three_items()
    home.close_digests(keep=AcceptRequest)
    item = home.row("private")

    home.erase(item.id)
    home.erase(item.digest_id)
    home.close_digests()

    [digest] = home.open_digests
    assert content_of(home, digest).body == "Message brief\n\nMessage plain"
    assert not home[NOTIFICATIONS][item.digest_id].has_content


def test_erasing_an_unknown_key_does_not_touch_a_later_request():
    home = Home()
    home.erase(notification_id("acme", "k"))
    home.submit("k")

    assert home.row("k").status == "pending"


def test_an_items_correction_is_published_only_if_it_changes_the_answer():
    home = three_items()
    home.close_digests()
    [digest] = home.open_digests
    home.attempt(digest, Failed(Fault.MESSAGE, "refused", ""))
    home.relay()
    report = next(command for command in home.relayed if isinstance(command, ReportDigest))

    for seq, status in ((20, Status.DEAD), (21, Status.DELIVERED)):
        home.apply(replace(report, digest_seq=seq, status=status))

    assert [each["status"] for each in home.output["notification.corrected"]] == ["delivered"]
