"""The result of an HTTP request: a response, or the reason why there is none."""

from providers.common import untrusted
from schemas.outcomes import Failed, Unknown


class Response:
    """An HTTP response. Its body is empty if it was cut off, too large or too slow."""

    __slots__ = ("_headers", "body", "ok", "status")

    def __init__(self, status: int, headers: dict[bytes, bytes]) -> None:
        self._headers = headers
        self.status = status
        self.ok = 200 <= status < 300
        self.body = b""

    def header(self, name: str) -> str | None:
        """`name` is in lower case. A value that is not ASCII counts as missing."""
        value = self._headers.get(name.encode())
        return value.decode().strip() if value is not None and value.isascii() else None

    def fields(self) -> dict[str, object]:
        """The body's JSON object, or an empty one."""
        return untrusted.json_object(self.body)


# `Failed` means that nothing was written.
Result = Response | Failed | Unknown
TIMED_OUT = Unknown("timeout", "the request was written and no answer came in time")
NO_ANSWER = Unknown("no_answer", "the connection broke after the request was written")
UNREADABLE = Unknown("unreadable_answer", "the answer did not say whether the message was taken")
