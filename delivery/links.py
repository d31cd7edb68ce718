"""Unsubscribe links. The token encrypts the subscription, so it can be neither read nor forged."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from hashlib import sha512
from typing import NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from schemas.vocabulary import Channel

UNSUBSCRIBE_PATH = "/v2/unsubscribe"


class Subscription(NamedTuple):
    tenant: str
    category: str
    channel: Channel
    address: str


class Links:
    """Makes unsubscribe URLs, and reads their tokens back."""

    def __init__(self, hash_key: str) -> None:
        # SIV needs no nonce, so the same subscription always has the same link.
        self._cipher = AESSIV(sha512(f"unsubscribe\0{hash_key}".encode()).digest())

    def unsubscribe_url(self, domain: str, subscription: Subscription) -> str:
        sealed = self._cipher.encrypt("\0".join(subscription).encode(), None)
        return f"{domain}{UNSUBSCRIBE_PATH}/{urlsafe_b64encode(sealed).decode().rstrip('=')}"

    def read(self, token: str) -> Subscription | None:
        try:
            plain = self._cipher.decrypt(urlsafe_b64decode(token + "=="), None)
        except (InvalidTag, ValueError):
            return None
        tenant, category, channel, address = plain.decode().split("\0")
        return Subscription(tenant, category, Channel(channel), address)
