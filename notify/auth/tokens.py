"""Minting and verifying JWTs. The key decides the algorithm, never the token's header."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import jwt
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import load_pem_private_key, load_pem_public_key
from pydantic import BaseModel, Field, ValidationError

from notify.auth.access import Principal, Right, rights_of
from schemas.errors import NotifyError
from schemas.service_config import Jwt
from schemas.tenant import Name

_CURVES = {"secp256r1": "ES256", "secp384r1": "ES384", "secp521r1": "ES512"}
_KEY_REMEDY = (
    "Make a pair: openssl genpkey -algorithm ed25519 -out jwt.key"
    " && openssl pkey -in jwt.key -pubout -out jwt.pub"
)


class BadToken(Exception):
    """A token that is refused. The message holds nothing from the token."""


class _Claims(BaseModel):
    sub: str = Field(default="unnamed", pattern=r"^[^\x00-\x1f]{1,200}$")
    tenant: Name | None = None
    roles: list[str] = []
    role: str = ""
    exp: float = Field(allow_inf_nan=False)


class Verifier:
    """Verifies JWTs against one public key."""

    def __init__(self, public_key: Path, settings: Jwt) -> None:
        self._key = _read_key(public_key, private=False)
        self._algorithm = _algorithm(self._key, public_key)
        self._settings = settings

    def verify(self, token: str) -> tuple[Principal, float]:
        """Its bearer, and when it expires."""
        try:
            payload = jwt.decode(
                token,
                self._key,
                algorithms=[self._algorithm],
                audience=self._settings.audience,
                issuer=self._settings.issuer,
                # An issuer's clock may be a little ahead of ours.
                options={"require": ["exp"], "verify_iat": False},
            )
            claims = _Claims.model_validate(payload)
        except jwt.ExpiredSignatureError:
            raise BadToken("The token has expired.") from None
        except (jwt.PyJWTError, ValidationError, UnicodeError, OverflowError, TypeError):
            raise BadToken("The credential is not a known key or a valid token.") from None
        rights = rights_of([*claims.roles, claims.role])
        if claims.tenant is None and Right.ADMINISTER not in rights:
            raise BadToken("The token names no tenant.")
        return Principal(f"jwt:{claims.sub}", claims.tenant, rights), claims.exp


def mint(private_key: Path, claims: dict[str, Any], lifetime: timedelta) -> str:
    key, now = _read_key(private_key, private=True), datetime.now(UTC)
    given = {name: value for name, value in claims.items() if value is not None}
    times = {"iat": now, "exp": now + lifetime}
    return jwt.encode(given | times, key, _algorithm(key.public_key(), private_key))


def _read_key(path: Path, *, private: bool) -> Any:
    try:
        pem = path.read_bytes()
        return load_pem_private_key(pem, None) if private else load_pem_public_key(pem)
    except OSError as error:
        raise NotifyError(f"Cannot read {path}: {error.strerror}.", _KEY_REMEDY) from None
    except (ValueError, TypeError, UnsupportedAlgorithm):
        kind = "an unencrypted private" if private else "a public"
        raise NotifyError(f"{path}: is not {kind} key in PEM.", _KEY_REMEDY) from None


def _algorithm(key: object, path: Path) -> str:
    if isinstance(key, ed25519.Ed25519PublicKey):
        return "EdDSA"
    if isinstance(key, ec.EllipticCurvePublicKey) and key.curve.name in _CURVES:
        return _CURVES[key.curve.name]
    if isinstance(key, rsa.RSAPublicKey) and key.key_size >= 2048:
        return "RS256"
    cause = "must be an Ed25519, P-256, P-384 or P-521 key, or RSA of 2048 bits or more"
    raise NotifyError(f"{path}: {cause}.", _KEY_REMEDY)
