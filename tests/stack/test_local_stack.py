import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import psycopg
import pytest
import redis
from aiokafka import AIOKafkaProducer

from notify.stack import Stack
from notify.stack.process import RecordedProcess, wait_until

NOTIFY = [sys.executable, "-c", "from notify.cli import main; main()"]


def notify(*args, stdin="", cwd=None, succeeds=True):
    result = subprocess.run([*NOTIFY, *args], input=stdin, cwd=cwd, capture_output=True, text=True)
    assert (result.returncode == 0) is succeeds, result.stderr
    assert "Traceback" not in result.stderr
    return result


def up(directory):
    return json.loads(notify("stack", "up", "--dir", directory).stdout)


def kafka(directory, line, stdin=""):
    return notify("kafka", *line.split(), "--dir", directory, stdin=stdin).stdout


def processes_in(directory):
    """Asks the system, not the stack's own records."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if Path(process.cwd()).is_relative_to(directory):
                found.append(process.name())
    return found


@pytest.fixture(scope="module")
def directory(servers, tmp_path_factory):
    directory = tmp_path_factory.mktemp("a folder with spaces") / ".notify"
    yield directory
    Stack(directory).down()


@pytest.fixture
def new_directory(servers, tmp_path):
    yield tmp_path / "stack"
    Stack(tmp_path / "stack").down()


def test_up_prints_only_the_addresses_and_each_server_answers(directory):
    endpoints = up(directory)

    assert list(endpoints) == ["kafka", "postgres", "redis"]
    with psycopg.connect(endpoints["postgres"]) as postgres:
        assert postgres.execute("SHOW server_encoding").fetchone() == ("UTF8",)
    assert redis.from_url(endpoints["redis"]).ping()
    notify("kafka", "topics", "--list", "--bootstrap-server", endpoints["kafka"])
    assert up(directory) == endpoints


def test_postgres_refuses_a_wrong_password(directory):
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        psycopg.connect(up(directory)["postgres"], password="guess")


def test_console_consumer_shows_what_was_produced_and_not_what_was_aborted(directory):
    async def abort_a_record(bootstrap):
        async with AIOKafkaProducer(bootstrap_servers=bootstrap, transactional_id="t") as producer:
            await producer.begin_transaction()
            await producer.send_and_wait("greetings", b"aborted")
            await producer.abort_transaction()

    bootstrap = up(directory)["kafka"]
    kafka(directory, "topics --create --topic greetings --config retention.ms=-1")
    asyncio.run(abort_a_record(bootstrap))
    kafka(directory, "console-producer --topic greetings", stdin="hello\n")

    consume = "console-consumer --topic greetings --from-beginning --max-messages 1"
    assert kafka(directory, consume) == "hello\n"
    assert kafka(directory, f"{consume} --isolation-level read_uncommitted") == "aborted\n"
    described = notify("kafka", "topics", "--describe", cwd=directory.parent).stdout
    assert "retention.ms=-1" in described


def test_data_survives_down_and_up_even_if_a_port_was_taken_meanwhile(directory):
    before = up(directory)
    with psycopg.connect(before["postgres"]) as postgres:
        postgres.execute("CREATE TABLE kept AS SELECT 42")
    redis.from_url(before["redis"]).set("kept", 42)
    kafka(directory, "topics --create --topic kept")

    notify("stack", "down", "--dir", directory)
    notify("stack", "down", "--dir", directory)
    assert processes_in(directory) == []
    with socket.create_server(("127.0.0.1", urlsplit(before["redis"]).port)):
        after = up(directory)

    assert after["redis"] != before["redis"]
    assert after["postgres"] == before["postgres"]
    with psycopg.connect(after["postgres"]) as postgres:
        assert postgres.execute("SELECT * FROM kept").fetchall() == [(42,)]
    assert redis.from_url(after["redis"]).get("kept") == b"42"
    assert "kept" in kafka(directory, "topics --list").split()


def test_killed_servers_start_again_where_they_were(directory):
    stack = Stack(directory)
    endpoints = stack.up()

    for server in stack.servers.values():
        server.kill()
        assert not server.running
    assert processes_in(directory) == []
    for server in stack.servers.values():
        server.start()
        assert server.answers()

    assert stack.up() == endpoints


def test_a_failed_start_names_its_cause_and_leaves_nothing_running(new_directory):
    damaged = new_directory / "redis/data/appendonlydir/appendonly.aof.manifest"
    damaged.parent.mkdir(parents=True)
    damaged.write_text("damaged\n")

    result = notify("stack", "up", "--dir", new_directory, succeeds=False)

    assert result.stdout == ""
    assert "AOF MANIFEST FILE ERROR" in result.stderr
    assert str(new_directory / "redis/server.log") in result.stderr
    assert processes_in(new_directory) == []


def test_an_interrupted_start_leaves_nothing_running(new_directory):
    with subprocess.Popen([*NOTIFY, "stack", "up", "--dir", new_directory]) as starting:
        assert wait_until((new_directory / "kafka-1/process.json").exists, 120)
        starting.send_signal(signal.SIGTERM)

    assert starting.returncode == 1
    assert processes_in(new_directory) == []


def test_a_process_that_inherited_a_recorded_pid_is_left_alone(tmp_path):
    record = tmp_path / "process.json"
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stranger:
        record.write_text(json.dumps({"pid": stranger.pid, "started": "earlier"}))

        RecordedProcess(record).send(signal.SIGTERM)
        RecordedProcess(record).kill()

    assert stranger.returncode == os.EX_OK


def test_a_tool_with_no_broker_to_use_says_how_to_get_one(tmp_path):
    result = notify("kafka", "topics", "--list", cwd=tmp_path, succeeds=False)

    assert "notify stack up" in result.stderr
