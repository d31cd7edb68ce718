"""The sandbox's receipts, which travel over HTTP as a real provider's do."""

import asyncio
import hmac
import secrets
from datetime import UTC, datetime

import msgspec
from pydantic import SecretStr

from providers.base import Message, ProviderEvents, Site
from providers.common import untrusted
from providers.common.signatures import WebhookKey, sign_webhook
from providers.http.client import HttpClient
from providers.http.settings import HttpSettings
from providers.http.urls import locate
from schemas.outcomes import ConsentSignal, Receipt, ReceiptStatus
from schemas.vocabulary import Channel, Record, SuppressionReason

_DELAY_SECONDS = 0.05
_LARGEST_BATCH = 200


class _Event(Record):
    id: str
    reference: str
    status: ReceiptStatus
    at: datetime
    channel: Channel
    dead_address: str | None = None


def signing_key(secret: SecretStr, site: Site) -> WebhookKey:
    """Tenants that share a secret still cannot pass for one another."""
    place = f"{site.tenant}/{site.name}"
    return WebhookKey(hmac.digest(secret.get_secret_value().encode(), place.encode(), "sha256"))


class CallbackPoster:
    """Posts events in batches, once each. A look-up recovers any that are lost."""

    def __init__(self, settings: HttpSettings, url: str, key: WebhookKey) -> None:
        self._client = HttpClient(settings)
        self._url = url
        self._key = key
        self._waiting: list[_Event] = []
        self._posts: set[asyncio.Task[None]] = set()

    def report(self, message: Message, message_id: str, status: ReceiptStatus) -> None:
        content = message.content
        dead = content.to if status is ReceiptStatus.BOUNCED else None
        if not self._waiting or len(self._waiting) == _LARGEST_BATCH:
            self._waiting = []
            post = asyncio.create_task(self._post_soon(self._waiting))
            self._posts.add(post)
            post.add_done_callback(self._posts.discard)
        self._waiting.append(
            _Event(message_id, message.reference, status, datetime.now(UTC), content.channel, dead)
        )

    async def close(self) -> None:
        await asyncio.gather(*self._posts)
        self._client.close()

    async def _post_soon(self, batch: list[_Event]) -> None:
        await asyncio.sleep(_DELAY_SECONDS)
        if self._waiting is batch:
            self._waiting = []
        body = msgspec.json.encode(batch)
        headers = sign_webhook([self._key], secrets.token_hex(12), body)
        await self._client.request(locate(self._url), headers, body)


def read_events(body: str) -> ProviderEvents:
    events: ProviderEvents = []
    for item in untrusted.mappings(untrusted.json_value(body)):
        try:
            event = msgspec.convert(item, _Event)
        except (msgspec.ValidationError, UnicodeError):
            continue
        if (message_id := untrusted.token(event.id)) is None:
            continue
        reference = untrusted.our_reference(event.reference)
        status, at = event.status, untrusted.iso_time(event.at)
        events.append(Receipt(status, status.value, message_id, reference, occurred_at=at))
        if address := untrusted.address(event.dead_address):
            reason = SuppressionReason.HARD_BOUNCE
            events.append(ConsentSignal(event.channel, address, reason, message_id, occurred_at=at))
    return events
