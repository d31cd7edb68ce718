"""Outgoing webhooks, signed as Standard Webhooks describes."""

from datetime import timedelta
from typing import Annotated

import msgspec
from pydantic import BeforeValidator, Field, IPvAnyNetwork, SecretStr

from providers.base import Concurrency, Message, Provider, Site
from providers.common.signatures import WebhookKey, sign_webhook
from providers.http.destinations import Destinations
from providers.http.response import Response
from providers.http.settings import HttpSettings
from providers.http.status import refusal
from schemas.outcomes import Capabilities, Fault, Outcome, Sent
from schemas.vocabulary import Channel

_FAULTS = {410: Fault.RECIPIENT}
_SENT = {status: Sent(response=f"HTTP {status}") for status in range(200, 300)}
_RECEIVERS_REMEMBER = timedelta(days=7)
_REMEDY = "; make one with: echo whsec_$(openssl rand -base64 32)"

_one_or_many = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])


class WebhookSettings(HttpSettings):
    concurrency: Concurrency = 512
    secret: Annotated[list[SecretStr], Field(min_length=1), _one_or_many]
    allow_networks: Annotated[list[IPvAnyNetwork], _one_or_many] = Field(default_factory=list)
    idempotent: bool = True


class Webhook(Provider[WebhookSettings]):
    """Posts signed JSON to the recipient's URL, if its address is allowed."""

    settings_model = WebhookSettings
    channels = frozenset({Channel.WEBHOOK})
    per_destination = True

    def __init__(self, settings: WebhookSettings, site: Site) -> None:
        super().__init__(settings, site)
        self._keys = [
            WebhookKey.from_secret(secret, "secret", _REMEDY) for secret in settings.secret
        ]
        self._destinations = Destinations(settings, settings.allow_networks)

    @property
    def capabilities(self) -> Capabilities:
        return Capabilities(
            idempotent_for=_RECEIVERS_REMEMBER if self.settings.idempotent else None
        )

    async def send(self, message: Message) -> Outcome:
        content = message.content
        payload = content.data
        if payload is None:
            payload = {"subject": content.subject, "body": content.body}
        body = msgspec.json.encode(payload)
        headers = sign_webhook(self._keys, message.idempotency_key, body)
        response = await self._destinations.post(content.to, headers, body)
        if not isinstance(response, Response):
            return response
        # An endpoint's body could hold anything, so only the status is kept.
        if response.ok:
            return _SENT[response.status]
        return refusal(response, _FAULTS, recipient_only=True)

    async def close(self) -> None:
        self._destinations.close()
