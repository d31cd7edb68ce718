"""Runs the real service, and watches it as its users would: through Kafka, Postgres and HTTP."""

from tests.harness.deployment import Deployment, request
from tests.harness.kafka import Watcher, produce
from tests.harness.ports import new_stack, reserve_port
from tests.harness.process import Process, eventually

__all__ = [
    "Deployment",
    "Process",
    "Watcher",
    "eventually",
    "new_stack",
    "produce",
    "request",
    "reserve_port",
]
