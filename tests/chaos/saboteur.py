"""The `notify` program, with faults that can be aimed at one step of a commit.

A file named `fault-PID` in SABOTAGE_DIR names the fault for that process's next commit. Each
fault is announced on standard output as it fires.
"""

import json
import os
import signal
import time
from pathlib import Path

from aiokafka.client import AIOKafkaClient
from aiokafka.errors import KafkaConnectionError
from aiokafka.protocol.transaction import EndTxnRequest

from delivery import decide
from notify.cli import main

POISON = "poison"
FAULT_FILE = Path(os.environ.get("SABOTAGE_DIR", ".")) / f"fault-{os.getpid()}"
send, start_attempt = AIOKafkaClient.send, decide.start_attempt
delayed = {}  # By transactional id: a commit that is still on its way.
overtaken = set()  # The ids whose transaction has since been ended by a repeat.


def announce(event, **fields):
    line = json.dumps({"event": event, "time": time.time(), **fields}, separators=(",", ":"))
    os.write(1, line.encode() + b"\n")


def take_fault():
    if not FAULT_FILE.exists():
        return None
    fault = FAULT_FILE.read_text()
    FAULT_FILE.unlink()
    return fault


async def sabotaged_send(client, node, request, **options):
    if not isinstance(request, EndTxnRequest):
        return await send(client, node, request, **options)
    name = request._transactional_id
    if name in overtaken:
        # The next transaction is open and has its records: the worst moment to arrive.
        overtaken.remove(name)
        response = await send(client, node, delayed.pop(name), **options)
        announce("delayed_commit_arrived", error_code=response.error_code)

    fault = take_fault()
    if fault in ("die_before_commit", "freeze_before_commit"):
        announce(fault, transaction=name)
        os.kill(os.getpid(), signal.SIGKILL if fault == "die_before_commit" else signal.SIGSTOP)
    elif fault == "delay_commit":
        delayed[name] = request
        announce(fault)
        raise KafkaConnectionError("the request is held up in the network")

    response = await send(client, node, request, **options)

    if fault == "die_after_commit":
        announce(fault)
        os.kill(os.getpid(), signal.SIGKILL)
    elif fault == "lose_commit_response":
        announce(fault, error_code=response.error_code)
        raise KafkaConnectionError("the response is lost")
    if name in delayed:
        overtaken.add(name)
    return response


def buggy_start_attempt(decision, *arguments):
    if decision.state.request.idempotency_key == POISON:
        raise ZeroDivisionError(POISON)
    return start_attempt(decision, *arguments)


if __name__ == "__main__":
    AIOKafkaClient.send, decide.start_attempt = sabotaged_send, buggy_start_attempt
    main()
