"""The newest messages in the sandbox's capture files."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import AwareDatetime, BaseModel, ValidationError

from configuration.setup import Setup
from providers.adapters.sandbox.send import Sandbox
from schemas.errors import NotifyError

TAIL_BYTES = 2 * 1024 * 1024  # The largest message fits.
SAMPLE_MARK = "notify_sample"  # In the metadata of what `notify dev` makes up.


class AttachedFile(BaseModel):
    filename: str
    content_type: str


class Captured(BaseModel):
    """One message that the sandbox captured instead of sending."""

    at: AwareDatetime
    tenant: str
    provider: str
    provider_message_id: str
    channel: str
    to: str
    sender: str | None = None
    subject: str | None = None
    body: str | None = None
    html: str | None = None
    data: dict[str, Any] | None = None
    metadata: dict[str, Any] | None = None
    attachments: list[AttachedFile] = []
    sensitive: bool = False

    @property
    def is_sample(self) -> bool:
        return SAMPLE_MARK in (self.metadata or {})

    def as_shown(self) -> "Captured":
        """Without a sensitive message's words, which only the file has."""
        words = dict.fromkeys(("sender", "subject", "body", "html", "data"))
        return self.model_copy(update=words | {"attachments": []}) if self.sensitive else self


def capture_files(setup: Setup, tenant: str) -> set[Path]:
    return {
        provider.settings.capture
        for (owner, _), provider in setup.providers.items()
        if owner == tenant and isinstance(provider, Sandbox) and provider.settings.capture
    }


def newest_captures(paths: set[Path], tenant: str, limit: int, *, samples: bool) -> list[Captured]:
    found: list[Captured] = []
    for path in paths:
        # Tenants may share a file.
        own = (m for m in _backwards(path) if m.tenant == tenant and (samples or not m.is_sample))
        found += (message.as_shown() for message in islice(own, limit))
    return sorted(found, key=lambda message: message.at, reverse=True)[:limit]


def _backwards(path: Path) -> Iterator[Captured]:
    try:
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - TAIL_BYTES))
            tail = file.read(TAIL_BYTES)
    except FileNotFoundError:
        return
    except OSError as error:
        raise NotifyError(
            f"Cannot read {path}: {error.strerror}.", "Let the API's user read the capture file."
        ) from None
    for line in reversed(tail.split(b"\n")):
        # The first line may be cut by the tail, and the last still being written.
        with suppress(ValidationError):
            yield Captured.model_validate_json(line)
