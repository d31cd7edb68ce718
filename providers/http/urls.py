"""Reads a URL once, into where to connect and the start of the request."""

import re
from base64 import b64encode
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from pydantic_core import Url

_LONGEST_URL = 8192
_HOST = re.compile(r"\[[0-9a-f:.]+\]|([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}\.?")
# The parser has turned every spelling of an IPv4 address into this one.
_IP_ADDRESS = re.compile(r"[0-9.]+|\[.*")


class UrlOrigin(NamedTuple):
    tls: bool
    host: str  # An IPv6 address has no brackets.
    port: int


class RequestTarget(NamedTuple):
    origin: UrlOrigin
    named: bool  # Otherwise the host is an IP address.
    authority: str  # As in the Host header.
    path: str  # With the query, percent-encoded.
    login: str | None  # The URL's userinfo, as the value of an Authorization header.
    head: str  # What follows the method: the rest of the request line, and the URL's headers.


def basic_auth(login: bytes) -> str:
    return f"Basic {b64encode(login).decode()}"


@lru_cache(maxsize=4096)
def locate(text: str) -> RequestTarget | None:
    """None unless it is an http or https URL. A WHATWG parser leaves no space or line break."""
    try:
        url = Url(text)
    except ValueError:
        return None
    scheme, host, port, query = url.scheme, url.host or "", url.port or 0, url.query
    path = (url.path or "/") + ("" if query is None else f"?{query}")
    if scheme not in ("http", "https") or not _HOST.fullmatch(host) or len(path) > _LONGEST_URL:
        return None
    tls = scheme == "https"
    authority = host if port == (443 if tls else 80) else f"{host}:{port}"
    head = f" {path} HTTP/1.1\r\nhost: {authority}\r\nuser-agent: notify\r\n"
    login = None
    if url.username or url.password:
        login = basic_auth(unquote_to_bytes(f"{url.username or ''}:{url.password or ''}"))
        head += f"authorization: {login}\r\n"
    origin = UrlOrigin(tls, host.strip("[]"), port)
    return RequestTarget(origin, not _IP_ADDRESS.fullmatch(host), authority, path, login, head)
