"""What must hold after any fault, by the providers' ledgers and a consumer of our own."""

import json
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from tests.chaos.saboteur import POISON
from tests.chaos.traffic import CONCURRENCY, LOADED, TENANTS
from tests.harness import eventually

TAKEOVER_SECONDS = 15


@dataclass
class Figures:
    requests: int
    sent_twice: int
    lost: int
    in_doubt: int  # At any time, even if it was then settled.
    never_sent: int
    takeovers: list[float]
    seconds: float


async def judge(scene, planted=None):
    """`planted` counts what `notify verify` must find, by kind."""
    deployment, traffic = scene.deployment, scene.traffic
    await scene.interference.stop()
    await traffic.stop()
    stopped = scene.interference.stopped

    def answers():
        return {a["idempotency_key"]: a for a in deployment.delivered + deployment.failed}

    with suppress(AssertionError):  # What stays unanswered is counted as lost.
        await eventually(lambda: answers().keys() >= traffic.requests.keys(), every=0.2)
    await deployment.catch_up()
    answered, sends = answers(), _sends(traffic)
    delivered = {key for key, answer in answered.items() if answer["status"] == "delivered"}
    lost = (traffic.requests.keys() - answered.keys()) | (delivered - sends.keys())
    twice = {key for key, ids in sends.items() if len(ids) > 1}
    doubts = _doubts(deployment)

    assert not lost, f"lost: {sorted(lost)[:10]}"
    assert not twice, f"sent twice: {sorted(twice)[:10]}"
    assert len(deployment.delivered + deployment.failed) == len(traffic.requests), "answered twice"
    assert not deployment.rejected
    assert not [text for fake in traffic.fakes.values() for text in fake.violations]
    _check_the_log_is_whole(deployment)
    _check_doubt_is_bounded(scene, doubts)
    _check_no_meant_no(scene, answered)
    for key in answered.keys() - delivered - stopped - {POISON}:
        assert (answered[key]["status"], key in doubts) == ("unknown_timeout", True), answered[key]
        assert answered[key]["tenant"] != "hooks", "an idempotent provider can be asked again"
    takeovers = [loss.takeover for loss in scene.losses]
    assert all(seconds < TAKEOVER_SECONDS for seconds in takeovers), takeovers
    await _check_postgres_agrees(deployment, answers)
    report = json.loads(await deployment.cli("verify", "--json", succeeds=not planted))
    assert report["counts"] == (planted or {}), report["discrepancies"]
    assert report["checked"]["notifications"] == len(traffic.requests)
    assert all(worker.running for worker in scene.workers)

    never_sent = traffic.requests.keys() - sends.keys() - stopped - {POISON}
    counts = map(len, (traffic.requests, twice, lost, doubts, never_sent))
    return Figures(*counts, takeovers, time.monotonic() - scene.began)


def _sends(traffic):
    """By key, the ids that providers accepted. A repeat under one `webhook-id` counts once."""
    sends = defaultdict(set)
    for tenant in TENANTS:
        for key, message in traffic.ledger(tenant):
            sends[key].add(message.id)
    return sends


def _doubts(deployment):
    """By key, the intent of each call that went unanswered."""
    keys = {
        event["notification_id"]: event["request"]["idempotency_key"]
        for event in deployment.events("accepted")
    }
    intents = {event["reference"]: event for event in deployment.events("attempt_started")}
    return {
        keys[event["notification_id"]]: intents[event["reference"]]
        for event in deployment.events("attempt_unanswered")
    }


def _check_no_meant_no(scene, answered):
    stopped, held_until = scene.interference.stopped, scene.interference.held_until
    assert all((stopped, held_until, scene.interference.changes))
    for at, key in scene.traffic.arrivals:
        assert key not in stopped, f"sent after a STOP: {scene.deployment.history(key)}"
        assert at >= held_until.get(key, 0), f"sent in a pause: {scene.deployment.history(key)}"
    assert {answered[key]["status"] for key in stopped} == {"suppressed"}


def _check_doubt_is_bounded(scene, doubts):
    """Only a call that a lost worker had in flight may be in doubt."""
    for key, intent in doubts.items():
        began, deadline = (
            datetime.fromisoformat(intent[at]).timestamp() for at in ("at", "deadline")
        )
        assert any(
            began <= loss.at <= deadline and scene.traffic.homes[key] in loss.partitions
            for loss in scene.losses
        ), f"in doubt with no worker lost: {scene.deployment.history(key)}"
    assert len(doubts) <= len(scene.losses) * len(LOADED) * CONCURRENCY


def _check_the_log_is_whole(deployment):
    """A torn or repeated transaction would leave a gap or a repeat in some history."""
    histories = defaultdict(list)
    for event in deployment.log:
        if event["notification_id"]:
            histories[event["notification_id"]].append(event["seq"])
    for name, numbers in histories.items():
        assert numbers == list(range(numbers[0], numbers[0] + len(numbers))), (name, numbers)
    origins = Counter(
        str(event.get("origin") or event["request"]["origin"])
        for event in deployment.events("accepted") + deployment.events("duplicate_ignored")
    )
    assert max(origins.values()) == 1, "an input record took effect twice"


async def _check_postgres_agrees(deployment, answers):
    async def agrees():
        rows = await deployment.sql("SELECT idempotency_key, status FROM delivery")
        latest = answers() | {a["idempotency_key"]: a for a in deployment.corrected}
        expected = {key: answer["status"] for key, answer in latest.items()}
        return {row["idempotency_key"]: row["status"] for row in rows} == expected

    await eventually(agrees, every=0.2)


def table(seed, figures):
    """`figures` is by scenario."""
    heads = ("requests", "sent twice", "lost", "in doubt", "never sent", "took (s)", "takeover (s)")
    rows = [(f"seed {seed}", *heads)]
    for name, f in figures.items():
        counts = (f.requests, f.sent_twice, f.lost, f.in_doubt, f.never_sent, round(f.seconds))
        rows.append((name, *counts, " ".join(f"{s:.1f}" for s in f.takeovers) or "-"))
    return "\n".join(
        f"{name:<14}{''.join(f'{cell:>12}' for cell in cells)}  {takeovers}"
        for name, *cells, takeovers in rows
    )
