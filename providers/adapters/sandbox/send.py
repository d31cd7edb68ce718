"""Captures messages instead of sending them. Magic recipients simulate a provider's failures.

It keeps no state about a message, so any worker can look up any message.
"""

import asyncio
import os
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from io import FileIO
from pathlib import Path

import msgspec
from pydantic import SecretStr

from providers.adapters.sandbox.webhooks import CallbackPoster, read_events, signing_key
from providers.base import BadCallback, Message, Provider, ProviderEvents, Site
from providers.common.signatures import verify_webhook
from providers.http.settings import HttpSettings
from schemas.content import Content
from schemas.outcomes import (
    Callback,
    Capabilities,
    Failed,
    Fault,
    Outcome,
    Receipt,
    ReceiptStatus,
    Sent,
    Throttled,
    Unknown,
)
from schemas.vocabulary import PHONE_CHANNELS, Channel


class Scenario(StrEnum):
    """What the sandbox does with a message, as chosen by its recipient."""

    DELIVER = "deliver"
    FAIL = "fail"
    UNAVAILABLE = "unavailable"
    FLAKY = "flaky"
    THROTTLE = "throttle"
    HANG = "hang"
    BOUNCE = "bounce"
    STOP = "stop"
    LOST = "lost"
    SILENT = "silent"


MAGIC_NUMBERS = {
    "+12025550181": Scenario.FAIL,
    "+12025550182": Scenario.UNAVAILABLE,
    "+12025550183": Scenario.FLAKY,
    "+12025550184": Scenario.THROTTLE,
    "+12025550185": Scenario.HANG,
    "+12025550186": Scenario.BOUNCE,
    "+12025550187": Scenario.STOP,
    "+12025550188": Scenario.LOST,
    "+12025550189": Scenario.SILENT,
}
_MAGIC_WORDS = {scenario.value: scenario for scenario in Scenario}


def scenario_of(content: Content) -> Scenario:
    if content.channel in PHONE_CHANNELS:
        return MAGIC_NUMBERS.get(content.to, Scenario.DELIVER)
    word = content.to
    if content.channel is Channel.EMAIL:
        word = word.rpartition("@")[0]
    elif "://" in word:
        path = word.partition("#")[0].partition("?")[0].partition("://")[2].partition("/")[2]
        word = path.rstrip("/").rpartition("/")[2]
    return _MAGIC_WORDS.get(word.lower(), Scenario.DELIVER)


class SandboxSettings(HttpSettings):
    capture: Path | None = None
    secret: SecretStr | None = None


class Sandbox(Provider[SandboxSettings]):
    """Stands in for a provider on every channel, and can write messages to a file."""

    settings_model = SandboxSettings
    channels = frozenset(Channel)

    def __init__(self, settings: SandboxSettings, site: Site) -> None:
        super().__init__(settings, site)
        self._file: FileIO | None = None
        self._key = signing_key(settings.secret, site) if settings.secret else None
        self._poster = None
        if settings.receipts and self._key and site.callback_url:
            self._poster = CallbackPoster(settings, site.callback_url, self._key)

    @property
    def capabilities(self) -> Capabilities:
        receipts = bool(self.settings.receipts)
        return Capabilities(receipts=receipts, look_up_by_id=receipts)

    async def send(self, message: Message) -> Outcome:
        scenario = scenario_of(message.content)
        if scenario is not Scenario.DELIVER and (
            failure := await self._simulate_failure(scenario, message)
        ):
            return failure
        message_id = f"sandbox-{scenario}-{message.reference}"
        if self.settings.capture:
            try:
                self._capture(self.settings.capture, message, message_id)
            except OSError as error:
                cause = f"cannot write the capture file: {error.strerror}"
                return Failed(Fault.PROVIDER, "capture_failed", cause)
        if self._poster and scenario not in (Scenario.LOST, Scenario.SILENT):
            self._poster.report(message, message_id, _final_status(scenario))
        return Sent(message_id)

    async def look_up(self, provider_message_id: str | None, reference: str) -> Receipt | None:
        match (provider_message_id or "").split("-"):
            case ["sandbox", scenario, _] if (
                scenario in _MAGIC_WORDS and scenario != Scenario.SILENT
            ):
                status = _final_status(Scenario(scenario))
                return Receipt(status, status.value, provider_message_id)
        return None

    def verify(self, callback: Callback) -> None:
        if self._key is None:
            raise BadCallback("this sandbox has no secret, so it sends no callbacks")
        verify_webhook(self._key, callback)

    def parse(self, callback: Callback) -> ProviderEvents:
        return read_events(callback.body)

    async def close(self) -> None:
        if self._poster:
            await self._poster.close()
        if self._file:
            self._file.close()

    async def _simulate_failure(self, scenario: Scenario, message: Message) -> Outcome | None:
        match scenario:
            case Scenario.FAIL:
                return Failed(Fault.MESSAGE, "sandbox_rejected", "the sandbox refused the message")
            case Scenario.UNAVAILABLE:
                return Failed(Fault.TEMPORARY, "sandbox_busy", "the recipient is never reachable")
            case Scenario.FLAKY if message.attempt == 1:
                return Failed(Fault.TEMPORARY, "sandbox_busy", "the first attempt always fails")
            case Scenario.THROTTLE if message.call == 1:
                return Throttled(timedelta(seconds=1), recipient_only=True)
            case Scenario.HANG:
                await asyncio.sleep(self.settings.call_seconds)
                return Unknown("timeout", "the sandbox gave no answer in time")
            case Scenario.BOUNCE if not self.settings.receipts:
                return Failed(Fault.RECIPIENT, "sandbox_bounced", "the address does not exist")
            case Scenario.STOP:
                return Failed(Fault.OPT_OUT, "sandbox_opted_out", "the recipient has opted out")
        return None

    def _capture(self, path: Path, message: Message, message_id: str) -> None:
        if self._file is None:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = FileIO(path, "a", opener=lambda name, flags: os.open(name, flags, 0o600))
        line = {
            "at": datetime.now(UTC),
            "provider": self.site.name,
            "provider_message_id": message_id,
            "idempotency_key": message.idempotency_key,
            "attempt": message.attempt,
            **msgspec.to_builtins(message.content),
        }
        # One unbuffered append, so that the lines of several workers do not interleave.
        self._file.write(msgspec.json.encode(line) + b"\n")


def _final_status(scenario: Scenario) -> ReceiptStatus:
    return ReceiptStatus.BOUNCED if scenario is Scenario.BOUNCE else ReceiptStatus.DELIVERED
