"""News that Kafka is slow to take waits on disk too, so that it outlives its worker."""

import asyncio
import os
from pathlib import Path

import msgspec
import structlog

from agents.core.environment import Environment
from agents.core.router import Router
from schemas.commands import Command, decode_command, encode_command

log = structlog.get_logger()
_EVERY = 1.0


class Unreported:
    def __init__(self, environment: Environment, router: Router, directory: Path) -> None:
        """No other running worker may have this directory."""
        self._environment, self._router = environment, router
        self._path = directory / "unreported.jsonl"
        self._saved: list[Command] = []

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
            self._router.deliver(command, self._environment.context())

    async def keep_saving(self) -> None:
        earlier = self._saved
        while True:
            await asyncio.sleep(_EVERY)
            held, seen = self._router.unconfirmed, set(map(id, earlier))
            self.save([command for command in held if id(command) in seen])
            earlier = held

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
