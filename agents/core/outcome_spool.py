"""Provider outcomes that Kafka has not acknowledged are spooled to disk, to outlive the worker."""

import os
from pathlib import Path

import msgspec
import structlog

from agents.core.context import NewContext
from agents.core.router import Router
from schemas.commands import Command, decode_command, encode_command

log = structlog.get_logger()


class OutcomeSpool:
    """Keeps a file of the router's unacknowledged commands, and routes them again at start-up."""

    def __init__(self, router: Router, new_context: NewContext, directory: Path) -> None:
        """No other running worker may have this directory."""
        self._router, self._new_context = router, new_context
        self._path = directory / "unreported.jsonl"
        self._saved: list[Command] = []
        self._at_last_tick: list[Command] = []

    def resume(self) -> None:
        """Report what the last worker here could not. Kafka may have it, which does no harm."""
        if not self._path.exists():
            return
        for line in self._path.read_bytes().splitlines():
            try:
                self._saved.append(decode_command(line))
            except (msgspec.DecodeError, UnicodeError):
                log.error("worker.outcome_unreadable", path=str(self._path))
        if not self._saved:
            self._path.unlink()
        for command in self._saved:
            self._router.route_until_acknowledged(command, self._new_context())
        self._at_last_tick = self._saved

    async def tick(self) -> None:
        """Save those that have waited since the last tick. Most are acknowledged much sooner."""
        waiting, earlier = self._router.unacknowledged, set(map(id, self._at_last_tick))
        self.save([command for command in waiting if id(command) in earlier])
        self._at_last_tick = waiting

    def save(self, commands: list[Command]) -> None:
        if commands == self._saved:
            return
        try:
            if commands:
                draft = self._path.with_suffix(".new")
                with open(draft, "wb", opener=_for_us_alone) as file:
                    file.writelines(encode_command(command) + b"\n" for command in commands)
                draft.replace(self._path)
            else:
                self._path.unlink(missing_ok=True)
        except OSError as error:
            log.error("worker.outcomes_unsaved", cause=error.strerror)
        else:
            self._saved = commands


def _for_us_alone(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)  # A suppression holds an address.
