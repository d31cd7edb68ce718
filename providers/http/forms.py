"""HTML forms, as providers take and send them."""

import secrets
from collections.abc import Mapping
from string import ascii_letters, digits
from urllib.parse import unquote_plus

import msgspec

from providers.base import BadCallback

FORM_TYPE = "application/x-www-form-urlencoded"
_MOST_FIELDS = 500
_UNRESERVED = ascii_letters + digits + "-._~"
_ESCAPES = [chr(byte) if chr(byte) in _UNRESERVED else f"%{byte:02X}" for byte in range(256)]
_ESCAPES[ord(" ")] = "+"


def as_strings(values: Mapping[str, object]) -> dict[str, str]:
    """For a provider that carries only strings. Any other value becomes its JSON."""
    return {
        name: value if isinstance(value, str) else msgspec.json.encode(value).decode()
        for name, value in values.items()
    }


def encode_form(form: Mapping[str, str]) -> bytes:
    """What `urlencode` writes, in a third of its time. The names are ours, and need no escape."""
    pairs = [f"{n}={v.encode().decode('latin-1').translate(_ESCAPES)}" for n, v in form.items()]
    return "&".join(pairs).encode()


def encode_multipart(form: Mapping[str, str], file_field: str, file: bytes) -> tuple[str, bytes]:
    """The content type and the body. The names are ours, and no value can guess the boundary."""
    boundary = secrets.token_hex(16)
    start = f"--{boundary}\r\nContent-Disposition: form-data; name="
    head = "".join([f'{start}"{name}"\r\n\r\n{value}\r\n' for name, value in form.items()])
    head += f'{start}"{file_field}"; filename="{file_field}"\r\n\r\n'
    body = b"".join([head.encode(), file, f"\r\n--{boundary}--\r\n".encode()])
    return f"multipart/form-data; boundary={boundary}", body


def read_form(text: str) -> list[tuple[str, str]]:
    """A callback's form or query, blank values included."""
    if text.count("&") >= _MOST_FIELDS:
        raise BadCallback("the form has too many fields")
    pairs = [field.partition("=") for field in text.split("&") if field]
    return [(_unescaped(name), _unescaped(value)) for name, _, value in pairs]


def read_query(url: str) -> dict[str, str]:
    return dict(read_form(url.partition("?")[2]))


def _unescaped(text: str) -> str:
    return unquote_plus(text) if "%" in text or "+" in text else text
