"""What a stack's directory remembers: its shape, its ports and its generated secrets."""

import json
import random
import secrets
import socket
from dataclasses import asdict, dataclass, field
from pathlib import Path

from notify.stack.files import write_private
from notify.stack.server import HOST
from schemas.errors import NotifyError

# Below the ports that systems give to outgoing connections, one of which could otherwise take
# a server's port while it restarts.
PORTS = range(15_000, 32_000)


@dataclass
class Layout:
    """A stack's saved settings, and the choice of its ports."""

    brokers: int
    scram_login: str | None
    # Sixteen bytes in URL-safe Base64; a leading dash would be read as an option.
    cluster_id: str = field(default_factory=lambda: "N" + secrets.token_urlsafe(16)[1:])
    postgres_password: str = field(default_factory=lambda: secrets.token_hex(16))
    ports: dict[str, int] = field(default_factory=dict)

    @classmethod
    def load(cls, directory: Path) -> "Layout | None":
        path = directory / "stack.json"
        try:
            return cls(**json.loads(path.read_text()))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError, TypeError) as error:
            raise NotifyError(
                f"Cannot read {path}: {error}",
                "Run as the user who made this stack, or choose another directory.",
            ) from error

    def save(self, directory: Path) -> None:
        write_private(directory / "stack.json", json.dumps(asdict(self), indent=2))

    def address(self, listener: str) -> str:
        return f"{HOST}:{self.ports[listener]}"

    def bootstrap(self, suffix: str = "") -> str:
        nodes = range(1, self.brokers + 1)
        return ",".join(self.address(f"kafka-{node}{suffix}") for node in nodes)

    def choose_ports(self) -> None:
        """Keeps each remembered port that is still free. Call only while the stack is down."""
        suffixes = ["", "-controller", *(["-secure"] if self.scram_login else [])]
        kafka = [f"kafka-{node}{end}" for node in range(1, self.brokers + 1) for end in suffixes]
        # Not the shared generator: seeded tests would all choose the same ports.
        candidates = random.SystemRandom().sample(PORTS, 1000)
        spare = (port for port in candidates if port not in self.ports.values() and _is_free(port))
        for listener in ["postgres", "redis", *kafka]:
            if listener not in self.ports or not _is_free(self.ports[listener]):
                self.ports[listener] = next(spare)


def _is_free(port: int) -> bool:
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        return False
    return True
