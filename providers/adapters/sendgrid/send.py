"""Email through SendGrid's v3 API."""

from datetime import timedelta
from urllib.parse import quote

from providers.adapters.sendgrid import activity, webhooks
from providers.adapters.sendgrid.codes import refusal_of
from providers.adapters.sendgrid.webhooks import message_id
from providers.base import Message, ProviderEvents, Site, per_second, receipts_from
from providers.common import untrusted
from providers.common.events import REFERENCE_TAG, TENANT_TAG
from providers.common.signatures import configured
from providers.http.api import ApiSettings
from providers.http.response import Response
from providers.http.settings import BaseUrl, Credential, bearer
from providers.http.status import listed, looked_up, summary
from providers.mail.api import INCOMPLETE, EmailApi, is_complete
from providers.mail.extras import attachments, base64_text, unsubscribe_headers
from providers.mail.mailbox import Mailbox, Parties, one_line
from schemas.content import Attachment
from schemas.outcomes import (
    Callback,
    Capabilities,
    Outcome,
    Receipt,
    ReceiptStatus,
    Sent,
)
from schemas.units import Duration


class SendGridSettings(ApiSettings):
    base_url: BaseUrl = "https://api.sendgrid.com"
    api_key: Credential
    verification_key: str | None = None
    look_up: bool = False
    # SendGrid repeats a callback for 24 hours, and does not say that it signs each one afresh.
    callback_tolerance: Duration = timedelta(hours=25)


class SendGrid(EmailApi[SendGridSettings]):
    """Sends email, and gets receipts from the Event Webhook or the Email Activity API."""

    settings_model = SendGridSettings
    rates = per_second(10_000)
    receipts_need = ("verification_key", "look_up")

    def __init__(self, settings: SendGridSettings, site: Site) -> None:
        super().__init__(settings, site)
        key = settings.verification_key
        self._key = None if key is None else webhooks.public_key(key)

    @property
    def capabilities(self) -> Capabilities:
        signed, polls = self._key is not None, self.settings.look_up
        return receipts_from(self.settings, callbacks=signed, by_id=polls, by_reference=polls)

    def standing_headers(self) -> dict[str, str]:
        return bearer(self.settings.api_key)

    async def submit(self, message: Message, people: Parties) -> Outcome:
        if not is_complete(message.content):
            return INCOMPLETE
        response = await self.post_json("/v3/mail/send", self._mail(message, people))
        if not isinstance(response, Response):
            return response
        if response.ok:
            return Sent(message_id(response.header("x-message-id")), summary(response))
        return refusal_of(response, self.sender_fault(people))

    async def look_up(self, provider_message_id: str | None, reference: str) -> Receipt | None:
        if not self.settings.look_up:
            return None
        if untrusted.path_segment(provider_message_id):
            query, echoed = f'msg_id LIKE "{provider_message_id}%"', None
        elif untrusted.our_reference(reference):
            query, echoed = f"(unique_args['{REFERENCE_TAG}']=\"{reference}\")", reference
        else:
            return None
        found = looked_up(await self.get("/v3/messages", {"query": query, "limit": "10"}))
        for item in listed(found, "messages"):
            their_id = message_id(item.get("msg_id"))
            if echoed or their_id == provider_message_id:
                word = untrusted.token(item.get("status")) or "unknown"
                status = activity.STATUSES.get(word, ReceiptStatus.UNKNOWN)
                receipt = Receipt(status, word, their_id, echoed)
                if status is ReceiptStatus.UNDELIVERED:
                    return await self._explain(receipt, str(item.get("msg_id")))
                return receipt
        return None

    def verify(self, callback: Callback) -> None:
        key = configured(self._key, "verification_key")
        webhooks.verify(callback, key, self.settings.callback_tolerance)

    def parse(self, callback: Callback) -> ProviderEvents:
        return webhooks.parse(callback, self.site.tenant)

    async def _explain(self, failure: Receipt, full_id: str) -> Receipt | None:
        """Only the message's own events tell an opt-out from a bounce."""
        found = looked_up(await self.get(f"/v3/messages/{quote(full_id, safe='')}"))
        return activity.explained(failure, listed(found, "events"))

    def _mail(self, message: Message, people: Parties) -> dict[str, object]:
        arguments = {REFERENCE_TAG: message.reference, TENANT_TAG: self.site.tenant}
        parts = (("text/plain", message.content.body), ("text/html", message.content.html))
        mail: dict[str, object] = {
            "personalizations": [{"to": [_party(people.to)], "custom_args": arguments}],
            "from": _party(people.sender),
            "subject": one_line(message.content.subject),
            "content": [{"type": kind, "value": text} for kind, text in parts if text],
        }
        if people.reply_to:
            mail["reply_to"] = _party(people.reply_to)
        if message.content.attachments:
            mail["attachments"] = [_attachment(each) for each in attachments(message.content)]
        if headers := unsubscribe_headers(message.content):
            mail["headers"] = headers
        return mail


def _attachment(file: Attachment) -> dict[str, str]:
    # SendGrid refuses a semicolon in either, and a comma in a name.
    described = {
        "filename": file.filename.replace(";", "_").replace(",", "_"),
        "type": file.content_type.partition(";")[0],
        "disposition": "inline" if file.content_id else "attachment",
    }
    inline = {"content_id": file.content_id} if file.content_id else {}
    return {**described, "content": base64_text(file.content), **inline}


def _party(mailbox: Mailbox) -> dict[str, str]:
    if mailbox.name:
        return {"email": mailbox.address, "name": mailbox.name}
    return {"email": mailbox.address}
