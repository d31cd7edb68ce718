"""Email through Resend, which de-duplicates on our key."""

from datetime import timedelta

import msgspec
from msgspec.structs import replace
from pydantic import SecretStr

from providers.base import Message, ProviderEvents, Site, per_second, receipts_from
from providers.common import untrusted
from providers.common.events import TENANT_TAG, is_ours, most_significant, with_consent
from providers.common.signatures import WebhookKey, configured, verify_webhook
from providers.http.api import JSON_HEADERS, ApiSettings
from providers.http.exchange import BaseUrl, Credential, Response, bearer
from providers.http.status import API_FAULTS, is_missing, looked_up, refusal, summary
from providers.mail.api import INCOMPLETE, EmailApi
from providers.mail.extras import attachments, base64_text, unsubscribe_headers
from providers.mail.mailbox import Parties, one_line
from schemas.content import Attachment
from schemas.outcomes import (
    Callback,
    Capabilities,
    Failed,
    Fault,
    Outcome,
    Receipt,
    ReceiptStatus,
    Sent,
    Unknown,
)
from schemas.vocabulary import Channel

_KEY_LIFETIME = timedelta(hours=23)  # Resend says 24, and a repeat must not arrive just after.
_LISTED = "suppressed"  # After a bounce or a complaint.
_STATUSES = {
    "queued": ReceiptStatus.QUEUED,
    "scheduled": ReceiptStatus.QUEUED,
    "sent": ReceiptStatus.SENT,
    "delivery_delayed": ReceiptStatus.DEFERRED,
    "delivered": ReceiptStatus.DELIVERED,
    "bounced": ReceiptStatus.UNDELIVERED,
    "failed": ReceiptStatus.UNDELIVERED,
    "canceled": ReceiptStatus.UNDELIVERED,
    _LISTED: ReceiptStatus.UNDELIVERED,
    "opened": ReceiptStatus.OPENED,
    "clicked": ReceiptStatus.CLICKED,
    "complained": ReceiptStatus.COMPLAINED,
}
_QUOTAS = ("daily_quota_exceeded", "monthly_quota_exceeded")
# Both mean that an earlier call with this key arrived, so the message may have gone.
_KEY_IN_USE = ("concurrent_idempotent_requests", "invalid_idempotent_request")


class ResendSettings(ApiSettings):
    base_url: BaseUrl = "https://api.resend.com"
    api_key: Credential
    signing_secret: SecretStr | None = None
    look_up: bool = False


class Resend(EmailApi[ResendSettings]):
    """Sends email with an idempotency key, and gets receipts from webhooks or look-ups."""

    settings_model = ResendSettings
    rates = per_second(2)
    receipts_need = ("signing_secret", "look_up")

    def __init__(self, settings: ResendSettings, site: Site) -> None:
        super().__init__(settings, site)
        secret = settings.signing_secret
        self._key = WebhookKey.from_secret(secret, "signing_secret") if secret else None

    @property
    def capabilities(self) -> Capabilities:
        can = receipts_from(self.settings, callbacks=bool(self._key), by_id=self.settings.look_up)
        return replace(can, idempotent_for=_KEY_LIFETIME)

    def standing_headers(self) -> dict[str, str]:
        return bearer(self.settings.api_key)

    async def submit(self, message: Message, people: Parties) -> Outcome:
        content = message.content
        subject = one_line(content.subject)
        if not subject or not (content.body or content.html):
            return INCOMPLETE
        # A repeat must be the same bytes, so the reference, which is new each call, stays out.
        email = {
            "from": str(people.sender),
            "to": [str(people.to)],
            "reply_to": people.reply_to and str(people.reply_to),
            "subject": subject,
            "text": content.body,
            "html": content.html,
            "headers": unsubscribe_headers(content),
            "attachments": [_attachment(each) for each in attachments(content)],
            "tags": [{"name": TENANT_TAG, "value": self.tenant_tag}],
        }
        body = msgspec.json.encode({name: value for name, value in email.items() if value})
        headers = {**JSON_HEADERS, "idempotency-key": message.idempotency_key}
        response = await self.post("/emails", body, headers)
        if not isinstance(response, Response):
            return response
        if response.ok:
            return Sent(untrusted.token(response.fields().get("id")), summary(response))
        return _refusal(response, self.sender_fault(people))

    async def look_up(self, provider_message_id: str | None, reference: str) -> Receipt | None:
        if not self.settings.look_up or not untrusted.path_segment(provider_message_id):
            return None
        if is_missing(response := await self.get(f"/emails/{provider_message_id}")):
            return None
        word = untrusted.token(looked_up(response).get("last_event")) or "unknown"
        status = _STATUSES.get(word, ReceiptStatus.UNKNOWN)
        return most_significant(
            [Receipt(status, word, provider_message_id, declined=word == _LISTED)]
        )

    def verify(self, callback: Callback) -> None:
        verify_webhook(configured(self._key, "signing_secret"), callback, "svix")

    def parse(self, callback: Callback) -> ProviderEvents:
        event = untrusted.json_object(callback.body)
        data = untrusted.mapping(event.get("data"))
        family, _, word = (untrusted.token(event.get("type")) or "").partition(".")
        if family != "email" or not is_ours(untrusted.mapping(data.get("tags")), self.tenant_tag):
            return []
        why = untrusted.mapping(data.get("bounce") or data.get("failed") or data.get("suppressed"))
        dead = word == "bounced" and why.get("type") == "Permanent"
        receipt = Receipt(
            ReceiptStatus.BOUNCED if dead else _STATUSES.get(word, ReceiptStatus.UNKNOWN),
            word,
            untrusted.token(data.get("email_id")),
            code=untrusted.token(why.get("subType")),
            message=untrusted.text(why.get("message") or why.get("reason")),
            occurred_at=untrusted.iso_time(event.get("created_at")),
            declined=word == _LISTED,
        )
        # Other software's mail may have several recipients, and the event does not say which.
        to = data.get("to")
        address = to[0] if isinstance(to, list) and len(to) == 1 else None
        return with_consent(receipt, Channel.EMAIL, address, callback.headers.get("svix-id"))


def _attachment(file: Attachment) -> dict[str, str]:
    inline = {"content_id": file.content_id} if file.content_id else {}
    described = {"filename": file.filename, "content_type": file.content_type}
    return {**described, "content": base64_text(file.content), **inline}


def _refusal(response: Response, sender_fault: Fault) -> Outcome:
    fields = response.fields()
    code, text = untrusted.token(fields.get("name")), untrusted.text(fields.get("message"))
    if code and code in _KEY_IN_USE:
        return Unknown(code, "Resend has an earlier call with this key")
    if code and code in _QUOTAS:
        return Failed(Fault.PROVIDER, code, text or code, summary(response, code, text))
    unverified = response.status == 403 and code == "validation_error"
    fault = sender_fault if unverified else None
    return refusal(response, API_FAULTS, code=code, text=text, fault=fault)
