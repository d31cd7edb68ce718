"""A kill in a flood leaves in doubt only what the provider had not answered."""

import shutil

import pytest

from tests.fakes import Accept
from tests.harness import request

COUNT, CONCURRENCY = 900, 50


@pytest.mark.parametrize("disk", ["kept", "lost"])
async def test_doubt_is_bounded_by_concurrency_and_answers_on_disk_are_not_doubted(
    deployment, twilio, disk
):
    settings = twilio.settings(receipts=False, concurrency=CONCURRENCY, timeout="1s")
    await deployment.create({"providers": {"main": settings}}, kafka={"session_timeout": "2s"})
    twilio.always(Accept(delay=0.02))
    await deployment.produce(*(request(n, f"+1415{2_000_000 + n}") for n in range(COUNT)))
    worker = await deployment.start("--roles", "worker")
    await twilio.wait_for(COUNT // 2, timeout=60)

    worker.kill()
    # It logs each call just after it has spooled the outcome.
    answered = {line["notification_id"] for line in worker.lines("notify.send")}
    if disk == "lost":
        shutil.rmtree(deployment.directory / "state")
    await deployment.start("--roles", "worker")

    answers = await deployment.answers(COUNT)
    doubted = {a["notification_id"] for a in answers.values() if a["status"] != "delivered"}
    assert len(doubted) <= CONCURRENCY
    assert disk == "lost" or not doubted & answered
    assert max(twilio.calls.values()) == 1
