"""Email through Mailgun, sent as MIME that we write."""

from datetime import timedelta

from pydantic import Field

from providers.adapters.mailgun import webhooks
from providers.adapters.mailgun.webhooks import PROOF_TAG, Proofs
from providers.base import Message, ProviderEvents, Site, receipts_from
from providers.common import untrusted
from providers.common.events import REFERENCE_TAG, most_significant
from providers.common.signatures import configured
from providers.http.api import ApiSettings
from providers.http.forms import encode_multipart
from providers.http.response import Response
from providers.http.settings import BaseUrl, Credential, basic
from providers.http.status import API_FAULTS, listed, looked_up, refusal, summary
from providers.mail.api import EmailApi
from providers.mail.mailbox import Parties
from providers.mail.mime import compose
from schemas.outcomes import Callback, Capabilities, Failed, Fault, Outcome, Receipt, Sent
from schemas.units import Duration

_NOT_THE_API = Failed(Fault.PROVIDER, "wrong_url", "base_url does not lead to Mailgun's API")


class MailgunSettings(ApiSettings):
    base_url: BaseUrl = "https://api.mailgun.net"
    domain: str = Field(pattern=r"^[A-Za-z0-9-]{1,63}(\.[A-Za-z0-9-]{1,63})+$")
    api_key: Credential
    signing_key: Credential | None = None
    look_up: bool = False
    callback_tolerance: Duration = timedelta(minutes=15)


class Mailgun(EmailApi[MailgunSettings]):
    """Sends MIME email, and gets receipts from webhooks or the Events API."""

    settings_model = MailgunSettings
    receipts_need = ("signing_key", "look_up")

    def __init__(self, settings: MailgunSettings, site: Site) -> None:
        super().__init__(settings, site)
        self._proofs = Proofs(site, settings.signing_key)

    @property
    def capabilities(self) -> Capabilities:
        signed, polls = bool(self.settings.signing_key), self.settings.look_up
        return receipts_from(self.settings, callbacks=signed, by_id=polls, by_reference=polls)

    def standing_headers(self) -> dict[str, str]:
        return basic("api", self.settings.api_key)

    async def submit(self, message: Message, people: Parties) -> Outcome:
        domain, to = self.settings.domain, people.to.address
        form = {"to": to, f"v:{REFERENCE_TAG}": message.reference}
        if proof := self._proofs.make(message.reference, to):
            form[f"v:{PROOF_TAG}"] = proof
        # Mailgun keeps our Message-ID as its id, so a call in doubt can be looked up.
        mime = compose(message.content, people, f"<{message.reference}@{domain}>")
        content_type, body = encode_multipart(form, "message", mime)
        response = await self.post(
            f"/v3/{domain}/messages.mime", body, {"content-type": content_type}
        )
        if not isinstance(response, Response):
            return response
        if response.body.startswith(b"Mailgun Magnificent API"):
            return _NOT_THE_API
        fields = response.fields()
        if response.ok:
            return Sent(webhooks.message_id(fields.get("id")), summary(response))
        return refusal(response, API_FAULTS, text=untrusted.text(fields.get("message")))

    async def look_up(self, provider_message_id: str | None, reference: str) -> Receipt | None:
        if not self.settings.look_up:
            return None
        domain = self.settings.domain
        wanted = provider_message_id or f"{reference}@{domain}"
        # The value is a filter expression, in which spaces, quotes and brackets have a meaning.
        if not all(map(untrusted.path_segment, wanted.replace("@", ".").split("."))):
            return None
        found = looked_up(await self.get(f"/v3/{domain}/events", {"message-id": wanted}))
        receipts = map(webhooks.receipt, listed(found, "items"))
        return most_significant(each for each in receipts if each.provider_message_id == wanted)

    def verify(self, callback: Callback) -> None:
        key = configured(self.settings.signing_key, "signing_key")
        webhooks.verify(callback, key, self.settings.callback_tolerance)

    def parse(self, callback: Callback) -> ProviderEvents:
        return webhooks.parse(callback, self._proofs)
