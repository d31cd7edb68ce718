"""TLS contexts and trusted certificate authorities for HTTP and SMTP providers."""

import ssl
from functools import cache
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator


def _holds_certificates(path: Path) -> Path:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
    except OSError as error:
        raise ValueError("must be a readable file of PEM certificates") from error
    return path


# Authorities to trust as well as the system's.
CaFile = Annotated[Path, AfterValidator(_holds_certificates)]


@cache
def client_context(ca_file: Path | None, alpn: str | None = None) -> ssl.SSLContext:
    """Shared, because each loads the trust store. It verifies the certificate and its name."""
    context = ssl.create_default_context()
    if ca_file:
        context.load_verify_locations(ca_file)
    if alpn:
        context.set_alpn_protocols([alpn])
    return context
