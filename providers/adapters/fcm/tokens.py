"""OAuth access tokens for a Google service account."""

import asyncio
import time

import jwt
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from pydantic import SecretStr

from providers.common import untrusted
from providers.common.private_keys import private_key
from providers.http.client import HttpClient
from providers.http.forms import FORM_TYPE, encode_form
from providers.http.response import Response
from providers.http.status import summary
from providers.http.urls import locate
from schemas.errors import BadInput
from schemas.outcomes import Failed, Fault

GOOGLE_TOKEN_URL = "https://oauth2.googleapis.com/token"
_GRANT = "urn:ietf:params:oauth:grant-type:jwt-bearer"
_LIFETIME_SECONDS = 3600
_USED_FOR = 0.9  # Of a token's lifetime.
_WANTED = "a service account's JSON key"


class AccessTokens:
    """Fetches an access token, and caches it until shortly before it expires."""

    def __init__(self, key_file: SecretStr, scope: str, url: str, client: HttpClient) -> None:
        # The key file's `token_uri` is ignored: a file must not choose where we connect.
        account = untrusted.json_object(key_file.get_secret_value())
        pem = account.get("private_key")
        self._key = private_key(pem, RSAPrivateKey, "service_account", _WANTED)  # type: ignore[type-abstract]
        self._issuer = untrusted.token(account.get("client_email"))
        if self._issuer is None:
            raise BadInput("invalid_key", f"must be {_WANTED}", "service_account")
        self.project_id = untrusted.token(account.get("project_id"))
        self._key_id = untrusted.token(account.get("private_key_id"))
        self._scope, self._url, self._client = scope, url, client
        self._token, self._until = "", 0.0
        self._fetching: asyncio.Task[str | Failed] | None = None

    async def get(self, deadline: float) -> str | Failed:
        """Calls share one fetch, which outlives any of them that is cancelled."""
        if time.time() < self._until:
            return self._token
        if self._fetching is None or self._fetching.done():
            self._fetching = asyncio.create_task(self._fetch(deadline))
        return await asyncio.shield(self._fetching)

    def forget(self, token: str) -> None:
        if token == self._token:
            self._until = 0.0

    async def close(self) -> None:
        if self._fetching:
            await asyncio.wait([self._fetching])

    async def _fetch(self, deadline: float) -> str | Failed:
        now = int(time.time())
        claims = {"iss": self._issuer, "scope": self._scope, "aud": GOOGLE_TOKEN_URL}
        times = {"iat": now, "exp": now + _LIFETIME_SECONDS}
        named = {"kid": self._key_id} if self._key_id else None
        assertion = jwt.encode(claims | times, self._key, "RS256", named)
        body = encode_form({"grant_type": _GRANT, "assertion": assertion})
        headers = {"content-type": FORM_TYPE}
        response = await self._client.request(locate(self._url), headers, body, deadline)
        if not isinstance(response, Response):
            # Whatever became of this request, the message itself was never written.
            return Failed(Fault.PROVIDER, response.code, f"no access token: {response.message}")
        fields = response.fields()
        token, lifetime = fields.get("access_token"), fields.get("expires_in")
        if not response.ok or not isinstance(token, str) or not isinstance(lifetime, int):
            kept = summary(response, untrusted.token(fields.get("error")))
            return Failed(Fault.PROVIDER, "token_refused", "Google gave no access token", kept)
        self._token, self._until = token, now + min(lifetime, _LIFETIME_SECONDS) * _USED_FOR
        return token
