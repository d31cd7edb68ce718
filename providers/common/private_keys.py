"""Reads the private keys with which push providers' tokens are signed."""

from typing import TypeVar

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from schemas.errors import BadInput

KeyT = TypeVar("KeyT")


def private_key(pem: object, kind: type[KeyT], field: str, wanted: str) -> KeyT:
    try:
        key = load_pem_private_key(str(pem).encode(), password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, kind):
        raise BadInput("invalid_key", f"must be {wanted}, such as ${{file:PATH}}", field)
    return key
