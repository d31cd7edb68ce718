"""SMS through Vonage's SMS API, whose refusals come inside an HTTP 200."""

import re
from datetime import timedelta
from urllib.parse import urlencode

from pydantic import Field

from providers.adapters.vonage import webhooks
from providers.adapters.vonage.codes import outcome_of
from providers.adapters.vonage.webhooks import SignatureMethod
from providers.base import Message, ProviderEvents, Site, per_second, receipts_from
from providers.common import untrusted
from providers.common.events import unexplained
from providers.common.signatures import configured
from providers.http.response import Response
from providers.http.settings import BaseUrl, Credential, basic
from providers.http.status import is_missing, listed, looked_up
from providers.http.two_way import TwoWayApi, TwoWaySettings
from providers.http.urls import locate
from schemas.errors import BadInput
from schemas.outcomes import Callback, Capabilities, Failed, Fault, Outcome, Receipt
from schemas.units import Duration
from schemas.vocabulary import Channel

# Anything else must be sent as `unicode`, or it arrives as question marks.
_GSM_TEXT = re.compile(r"[\n\r\f -_a-~£¥èéùìòÇØøÅåΔΦΓΛΩΠΨΣΘΞÆæßÉ¤¡ÄÖÑÜ§¿äöñüà€]*")
_LONGEST_CALLBACK_URL = 100
_NO_BODY = Failed(Fault.MESSAGE, "body_required", "Vonage needs a text body")


class VonageSettings(TwoWaySettings):
    base_url: BaseUrl = "https://rest.nexmo.com"
    reports_url: BaseUrl = "https://api.nexmo.com"
    api_key: str = Field(pattern=r"^[A-Za-z0-9]{1,64}$")
    api_secret: Credential
    signature_secret: Credential | None = None
    signature_method: SignatureMethod = "md5hash"
    look_up: bool = False
    callback_tolerance: Duration = timedelta(hours=25)  # Vonage repeats for 24.


class Vonage(TwoWayApi[VonageSettings]):
    """Sends SMS, and reads delivery receipts and replies."""

    settings_model = VonageSettings
    rates = per_second(30)
    channels = frozenset({Channel.SMS})
    receipts_need = ("signature_secret", "look_up")
    replies_need = "signature_secret"

    def __init__(self, settings: VonageSettings, site: Site) -> None:
        super().__init__(settings, site)
        if not settings.sender:
            raise BadInput("no_sender", "set a number or a sender id", "from")
        self._common_fields = {"from": settings.sender.removeprefix("+")}
        url = site.callback_url or ""
        wanted = settings.signature_secret and self.capabilities.receipts
        if wanted and 0 < len(url) <= _LONGEST_CALLBACK_URL:
            self._common_fields["callback"] = url

    @property
    def capabilities(self) -> Capabilities:
        settings = self.settings
        signed = bool(settings.signature_secret)
        return receipts_from(settings, callbacks=signed, by_id=settings.look_up)

    def standing_headers(self) -> dict[str, str]:
        return basic(self.settings.api_key, self.settings.api_secret)

    async def send(self, message: Message) -> Outcome:
        content = message.content
        if not content.body:
            return _NO_BODY
        form = {
            **self._common_fields,
            "to": content.to.removeprefix("+"),
            "text": content.body,
            "type": "text" if _GSM_TEXT.fullmatch(content.body) else "unicode",
            "client-ref": message.reference,
        }
        if content.sender:
            form["from"] = content.sender.removeprefix("+")
        response = await self.post_form("/sms/json", form)
        return outcome_of(response) if isinstance(response, Response) else response

    async def look_up(self, provider_message_id: str | None, reference: str) -> Receipt | None:
        settings = self.settings
        if not settings.look_up or not untrusted.path_segment(provider_message_id):
            return None
        query = {"account_id": settings.api_key, "product": "SMS", "direction": "outbound"}
        url = f"{settings.reports_url}/v2/reports/records?{urlencode(query)}"
        target = locate(f"{url}&id={provider_message_id}")
        if is_missing(response := await self.client.request(target, self.standing_headers())):
            return None
        for record in listed(looked_up(response), "records"):
            if record.get("message_id") == provider_message_id:
                status, code = record.get("status"), record.get("error_code")
                receipt = webhooks.receipt(provider_message_id, status, code)
                explained = receipt.code not in (None, "0") or status == "expired"
                return receipt if explained else unexplained(receipt)
        return None

    def verify(self, callback: Callback) -> None:
        settings = self.settings
        secret = configured(settings.signature_secret, "signature_secret").get_secret_value()
        method, tolerance = settings.signature_method, settings.callback_tolerance
        webhooks.verify(callback, secret.encode(), method, tolerance)

    def parse(self, callback: Callback) -> ProviderEvents:
        return webhooks.parse(callback)
