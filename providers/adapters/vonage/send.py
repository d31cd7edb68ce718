"""SMS through Vonage's SMS API, whose refusals come inside an HTTP 200."""

import re
from datetime import timedelta
from urllib.parse import urlencode

from pydantic import Field

from providers.adapters.vonage import webhooks
from providers.adapters.vonage.webhooks import SignatureMethod
from providers.base import Message, ProviderEvents, Site, per_second, receipts_from
from providers.common import untrusted
from providers.common.signatures import configured
from providers.http.api import ApiProvider, ApiSettings
from providers.http.exchange import UNREADABLE, BaseUrl, Credential, Response
from providers.http.status import API_FAULTS, is_missing, listed, looked_up, refusal, summary
from providers.http.urls import basic_auth, locate
from schemas.errors import BadInput
from schemas.outcomes import Callback, Capabilities, Failed, Fault, Outcome, Receipt, Sent
from schemas.units import Duration
from schemas.vocabulary import Channel

_THROTTLES = ("1", "10")
_FAULTS = {
    **dict.fromkeys(("4", "14", "32"), Fault.PROVIDER),  # Credentials.
    **dict.fromkeys(("5", "8", "9", "11"), Fault.PROVIDER),  # An outage, or the account.
    "15": Fault.REFUSED,  # This sender.
    "29": Fault.REFUSED,  # A trial account, and an unlisted recipient.
    "7": Fault.RECIPIENT,  # Barred.
    "33": Fault.RECIPIENT,  # Deactivated.
}
# Anything else must be sent as `unicode`, or it arrives as question marks.
_GSM_TEXT = re.compile(r"[\n\r\f -_a-~£¥èéùìòÇØøÅåΔΦΓΛΩΠΨΣΘΞÆæßÉ¤¡ÄÖÑÜ§¿äöñüà€]*")
_LONGEST_CALLBACK_URL = 100
_NO_BODY = Failed(Fault.MESSAGE, "body_required", "Vonage needs a text body")


class VonageSettings(ApiSettings):
    base_url: BaseUrl = "https://rest.nexmo.com"
    reports_url: BaseUrl = "https://api.nexmo.com"
    api_key: str = Field(pattern=r"^[A-Za-z0-9]{1,64}$")
    api_secret: Credential
    signature_secret: Credential | None = None
    signature_method: SignatureMethod = "md5hash"
    look_up: bool = False
    replies: bool = True
    callback_tolerance: Duration = timedelta(hours=25)  # Vonage repeats for 24.


class Vonage(ApiProvider[VonageSettings]):
    """Sends SMS, and reads delivery receipts and replies."""

    settings_model = VonageSettings
    rates = per_second(30)
    channels = frozenset({Channel.SMS})
    receipts_need = ("signature_secret", "look_up")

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

    @property
    def stop_needs(self) -> str | None:
        settings = self.settings
        return "signature_secret" if settings.replies and not settings.signature_secret else None

    def standing_headers(self) -> dict[str, str]:
        login = f"{self.settings.api_key}:{self.settings.api_secret.get_secret_value()}"
        return {"authorization": basic_auth(login.encode())}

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
        return _outcome(response) if isinstance(response, Response) else response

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
                return webhooks.receipt(provider_message_id, status, code)
        return None

    def verify(self, callback: Callback) -> None:
        settings = self.settings
        secret = configured(settings.signature_secret, "signature_secret").get_secret_value()
        method, tolerance = settings.signature_method, settings.callback_tolerance
        webhooks.verify(callback, secret.encode(), method, tolerance)

    def parse(self, callback: Callback) -> ProviderEvents:
        return webhooks.parse(callback)


def _outcome(response: Response) -> Outcome:
    if not response.ok:
        return refusal(response, API_FAULTS)
    parts = untrusted.mappings(response.fields().get("messages"))
    codes = [untrusted.token(part.get("status")) for part in parts]
    if not codes or None in codes:
        return UNREADABLE
    if "0" in codes:
        message_id = untrusted.token(parts[codes.index("0")].get("message-id"))
        if len(set(codes)) == 1:
            return Sent(message_id, summary(response))
        return Sent(message_id, summary(response, *codes), in_part=True)
    code, text = codes[0], untrusted.text(parts[0].get("error-text"))
    fault = _FAULTS.get(code or "")
    return refusal(response, {}, code=code, text=text, fault=fault, throttled=code in _THROTTLES)
