"""The settings that HTTP providers share, and the answer that they read."""

from typing import Annotated

from pydantic import AfterValidator, SecretStr

from providers.base import ProviderSettings
from providers.common import untrusted
from providers.common.tls import CaFile
from providers.http.urls import locate
from schemas.outcomes import Failed, Unknown

_LONGEST_CONNECT_SECONDS = 5.0
_LONGEST_CREDENTIAL = 4096


def _as_base_url(text: str) -> str:
    target = locate(text)
    if target is None or target.login or "?" in text or "#" in text:
        raise ValueError("must be an http or https URL with no login or query")
    scheme = "https" if target.origin.tls else "http"
    return f"{scheme}://{target.authority}{target.path}".rstrip("/")


def _fits_a_header(secret: SecretStr) -> SecretStr:
    text = secret.get_secret_value()
    if not 0 < len(text) <= _LONGEST_CREDENTIAL or not all("!" <= each <= "~" for each in text):
        raise ValueError("must be ASCII characters, with no space or line break")
    return secret


BaseUrl = Annotated[str, AfterValidator(_as_base_url)]
Credential = Annotated[SecretStr, AfterValidator(_fits_a_header)]


def bearer(token: SecretStr) -> dict[str, str]:
    return {"authorization": f"Bearer {token.get_secret_value()}"}


class HttpSettings(ProviderSettings):
    """The settings of every provider that makes HTTP requests."""

    ca_file: CaFile | None = None

    @property
    def connect_seconds(self) -> float:
        """Well inside the call's own limit, so that a written request has time to be answered."""
        return min(self.call_seconds / 3, _LONGEST_CONNECT_SECONDS)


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
