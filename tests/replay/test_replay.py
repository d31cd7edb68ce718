import json
from datetime import UTC, datetime

import pytest
from click.testing import CliRunner

from configuration.file import load_config
from notify.cli import cli
from notify.replay import transitions as replaying
from notify.replay.sources import from_kafka
from schemas.errors import NotifyError
from schemas.log import encode_event
from schemas.outcomes import Failed, Fault, Sent
from tests.delivery.story import HOUR, MINUTE, NOON, Story


@pytest.fixture
def retried():
    story = Story()
    story.attempt(Failed(Fault.PROVIDER, "down", "It is \x1b[31mdown."))
    story.wait()
    story.attempt(Sent("id"))
    return story


@pytest.fixture
def log(retried):
    other = Story(now=NOON + 5 * MINUTE, idempotency_key="other")
    events = [retried.events[0], *other.events, *retried.events[1:]]
    return [encode_event(event).decode() for event in events]


@pytest.fixture
def replay(tmp_path, monkeypatch):
    """In a folder with no configuration."""
    monkeypatch.chdir(tmp_path)
    return lambda lines, *arguments: CliRunner().invoke(
        cli, ["replay", *arguments], input="\n".join(lines), catch_exceptions=False
    )


def objects(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.mark.parametrize("prefix", ["", "key\t", "CreateTime:1\tPartition:0\tOffset:7\tnull\t"])
def test_it_shows_each_transition_whatever_the_consumer_printed_first(replay, log, retried, prefix):
    steps = objects(replay([prefix + line for line in log], retried.state.id, "--json"))

    assert [step["after"] for step in steps] == [
        *("pending", "sending", "sending", "failed"),
        *("pending", "sending", "sending", "delivered"),
    ]
    assert [step["before"] for step in steps] == [None] + [step["after"] for step in steps[:-1]]


def test_a_key_or_a_tenant_selects_with_no_configuration(replay, log):
    assert len(objects(replay(log, "--key", "other", "--json"))) == 1
    assert len(objects(replay(log, "--tenant", "acme", "--json"))) == len(log)
    assert objects(replay(log, "--tenant", "globex", "--json")) == []


def test_a_range_knows_the_status_from_before_it(replay, log):
    numbered = [f"Offset:{offset}\t{line}" for offset, line in enumerate(log)]
    by_offset = objects(replay(numbered, "--from-offset", "4", "--to-offset", "5", "--json"))
    times = ("--since", "2027-01-02T12:00:01Z", "--until", "2027-01-02T13:01+01:00")
    by_time = objects(replay(log, *times, "--json"))

    assert [(s["offset"], s["before"]) for s in by_offset] == [(4, "sending"), (5, "failed")]
    assert [step["before"] for step in by_time] == ["failed", "pending", "sending", "sending"]


async def test_a_range_of_kafka_is_read_from_the_oldest_history_that_it_continues(deployment):
    await deployment.create(watch=False)
    start = datetime.now(UTC) - HOUR
    over, going = (Story(now=start + n * MINUTE, idempotency_key=f"k{n}") for n in range(2))
    over.attempt(Sent("id"))
    going.now = since = start + 2 * MINUTE
    going.attempt(Sent("id"))
    for event in (*over.events, *going.events):
        place = {"partition": 0, "timestamp_ms": int(event.at.timestamp() * 1000)}
        await deployment.produce(encode_event(event), topic="notify.log", **place)

    async def read(**bounds):
        batches = from_kafka(load_config(deployment.path), replaying.Selection(**bounds))
        return [entry.value async for entries in batches for entry in entries]

    history = list(map(encode_event, going.events))
    assert await read(since=since) == await read(from_offset=len(over.events) + 1) == history
    assert await read(from_offset=1) == [*map(encode_event, over.events), *history]
    assert await read(since=start + HOUR) == await read(from_offset=100) == []


@pytest.mark.parametrize("in_memory", [0, 100])
def test_as_of_gives_the_states_at_that_moment(replay, log, monkeypatch, in_memory):
    monkeypatch.setattr(replaying, "_IN_MEMORY", in_memory)

    (early,) = replay(log, "--as-of", "2027-01-02T12:00:10").stdout.splitlines()
    late = objects(replay(log, "--as-of", "2027-01-03", "--json"))

    assert "failed key=key run=1 attempts=1 error=down next_step_at=2027-01-02T12:00:30Z" in early
    assert [state["status"] for state in late] == ["delivered", "pending"]


def test_partial_and_noisy_input_is_shown_for_what_it_is(replay, log):
    result = replay([*log[1:], "Processed a total of 8 messages", '{"type": "accepted"}'])

    assert result.stdout.count("not applied: its earlier events are not here") == 7
    assert "\x1b" not in result.stdout
    assert "as not events: 2" in result.stderr


@pytest.mark.parametrize(
    ("lines", "arguments", "cause"),
    [
        (0, [], "held no event"),
        (9, ["0" * 32], "no such notification"),
        (9, ["--from-offset", "1"], "print.offset=true"),
        (9, ["--partition", "1"], "print.partition=true"),
        (9, ["-f", "missing.yaml"], "missing.yaml"),
    ],
)
def test_what_cannot_be_shown_is_explained(replay, log, lines, arguments, cause):
    with pytest.raises(NotifyError, match=cause):
        replay(log[:lines], *arguments)
