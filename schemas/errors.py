"""Failures that a person can fix. Anything else that is raised is a bug of ours."""

import traceback
from pathlib import Path


class NotifyError(Exception):
    """An error for a person to fix, shown as a cause and a remedy with no traceback."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(f"{cause}\n{remedy}")
        self.cause = cause
        self.remedy = remedy


class BadInput(ValueError):
    """A record we cannot accept. The message names the cause and never quotes the value."""

    def __init__(self, code: str, message: str, field: str | None = None) -> None:
        self.code = code
        self.field = field
        self.message = f"{field}: {message}" if field else message
        self.cause = message
        super().__init__(self.message)

    def within(self, path: str) -> "BadInput":
        return BadInput(self.code, self.cause, f"{path}.{self.field}" if self.field else path)


def describe_bug(error: BaseException) -> str:
    """Its type and place. Its text is left out, since that can quote a message."""
    frames = traceback.extract_tb(error.__traceback__)
    place = f" at {Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else ""
    return f"{type(error).__name__}{place}"
