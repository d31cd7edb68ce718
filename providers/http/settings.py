"""The settings that HTTP providers share, and the headers that carry their credentials."""

from typing import Annotated

from pydantic import AfterValidator, SecretStr

from providers.base import ProviderSettings
from providers.common.tls import CaFile
from providers.http.urls import basic_auth, locate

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


def basic(user: str, password: SecretStr) -> dict[str, str]:
    return {"authorization": basic_auth(f"{user}:{password.get_secret_value()}".encode())}


class HttpSettings(ProviderSettings):
    """The settings of every provider that makes HTTP requests."""

    ca_file: CaFile | None = None

    @property
    def connect_seconds(self) -> float:
        """Well inside the call's own limit, so that a written request has time to be answered."""
        return min(self.call_seconds / 3, _LONGEST_CONNECT_SECONDS)
