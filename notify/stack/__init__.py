"""Real Kafka, Postgres and Redis on loopback, for development, tests and the demo."""

from importlib.util import find_spec

from schemas.errors import NotifyError

if not all(map(find_spec, ("aiosmtpd", "psutil", "rattler"))):
    raise NotifyError(
        "The local stack and Kafka's tools need the `local` extra, which is not installed.",
        "In Notify's source folder, run: pip install '.[local]' "
        "(or pipx install --force '.[local]')",
    )

from notify.stack.interrupts import stop_as_on_ctrl_c
from notify.stack.kafka_security import KafkaSecurity
from notify.stack.kafka_tools import kafka_tool_command, names_a_broker
from notify.stack.server import Server
from notify.stack.stack import Endpoints, Stack, running_bootstrap

__all__ = [
    "Endpoints",
    "KafkaSecurity",
    "Server",
    "Stack",
    "kafka_tool_command",
    "names_a_broker",
    "running_bootstrap",
    "stop_as_on_ctrl_c",
]
