"""A listener with TLS and a SCRAM login, for testing clients against a secured cluster."""

import base64
import hashlib
from dataclasses import dataclass, field
from pathlib import Path

from schemas.errors import NotifyError

SCRAM_ITERATIONS = 4096


@dataclass(frozen=True)
class KafkaSecurity:
    """A secure listener's login and PEM files. The certificate should name 127.0.0.1."""

    certificate: Path
    key: Path
    username: str
    password: str = field(repr=False)

    def scram_login(self) -> str:
        """The login as Kafka's storage tool takes it; hashed, as command lines are public."""
        # Not random, so that a later start can tell whether the login is the same.
        salt = hashlib.sha256(self.username.encode()).digest()
        hashed = hashlib.pbkdf2_hmac("sha512", self.password.encode(), salt, SCRAM_ITERATIONS)
        return (
            f"SCRAM-SHA-512=[name={self.username},iterations={SCRAM_ITERATIONS},"
            f'salt="{base64.b64encode(salt).decode()}",'
            f'saltedpassword="{base64.b64encode(hashed).decode()}"]'
        )

    def key_store(self) -> str:
        """The key and the certificate in one PEM text. Kafka reads only PKCS #8 keys."""
        from cryptography.hazmat.primitives import serialization as pem

        try:
            key = pem.load_pem_private_key(self.key.read_bytes(), password=None)
            certificate = self.certificate.read_text()
        except (OSError, ValueError, TypeError) as error:
            raise NotifyError(
                f"Cannot read {self.certificate} and {self.key}: {error}",
                "Give a PEM certificate and its unencrypted PEM key.",
            ) from error
        pkcs8 = key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
        return pkcs8.decode() + certificate
