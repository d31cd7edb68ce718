"""Ports that stay ours, though tests run side by side and their servers come and go."""

import random
import socket

from notify.stack import Stack
from notify.stack.layout import Layout

# Below those that the system hands out, and those that a local stack chooses for itself.
PORTS = range(10_000, 15_000)
_claims = []


def reserve_port():
    """Nothing listens on it, and no other test is given it while this process lives."""
    for port in random.SystemRandom().sample(PORTS, len(PORTS)):
        # The UDP port of the same number is the lock, which leaves the TCP port free for use.
        claim = socket.socket(type=socket.SOCK_DGRAM)
        try:
            claim.bind(("127.0.0.1", port))
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            claim.close()
        else:
            _claims.append(claim)
            return port
    raise OSError(f"no port in {PORTS} is free")


def new_stack(directory, secure=None):
    """A stack of one broker, whose ports no other test can take while a server is down."""
    listeners = ("postgres", "redis", "kafka-1", "kafka-1-controller", "kafka-1-secure")
    ports = {listener: reserve_port() for listener in listeners}
    directory.mkdir(0o700, exist_ok=True)
    Layout(1, secure and secure.scram_login(), ports=ports).save(directory)
    return Stack(directory, secure=secure)
