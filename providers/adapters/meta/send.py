"""WhatsApp through Meta's Cloud API."""

from pydantic import Field

from providers.adapters.meta import webhooks
from providers.base import Message, ProviderEvents, Site, per_second, receipts_from
from providers.common import untrusted
from providers.common.signatures import configured
from providers.http.api import ApiProvider, ApiSettings
from providers.http.exchange import BaseUrl, Credential, Response, bearer
from providers.http.status import API_FAULTS, refusal, summary
from schemas.errors import BadInput
from schemas.outcomes import Callback, Capabilities, Failed, Fault, Outcome, Sent, Unknown
from schemas.vocabulary import Channel

_TOO_FAST_FOR_ONE_PERSON = "131056"
_THROTTLES = ("4", "80007", "130429", "131048", _TOO_FAST_FOR_ONE_PERSON)
_CAUSE_UNKNOWN = "131000"
# Any other code is the message's fault. That includes 131026, which need not mean a dead number.
_FAULTS = {
    **dict.fromkeys(map(str, (0, 3, 10, 190, *range(200, 300), 131005)), Fault.PROVIDER),  # Access.
    **dict.fromkeys(("368", "131031", "131042", "131045"), Fault.PROVIDER),  # The account.
    **dict.fromkeys(("131016", "131057"), Fault.PROVIDER),  # An outage.
    "130497": Fault.REFUSED,  # Not to this country.
    "131030": Fault.REFUSED,  # A test number, and an unlisted recipient.
    webhooks.STOPPED_MARKETING: Fault.DECLINED,
}
_NO_CONTENT = Failed(Fault.REFUSED, "body_required", "Meta needs a body, or data.template")


class MetaSettings(ApiSettings):
    base_url: BaseUrl = "https://graph.facebook.com/v23.0"
    phone_number_id: str = Field(pattern=r"^[0-9]{1,32}$", coerce_numbers_to_str=True)
    access_token: Credential
    app_secret: Credential | None = None
    verify_token: Credential | None = None
    replies: bool = True


class Meta(ApiProvider[MetaSettings]):
    """Sends WhatsApp messages, and reads their statuses and replies from webhooks."""

    settings_model = MetaSettings
    rates = per_second(80)
    channels = frozenset({Channel.WHATSAPP})
    receipts_need = ("app_secret",)

    def __init__(self, settings: MetaSettings, site: Site) -> None:
        super().__init__(settings, site)
        if settings.sender:
            raise BadInput("unused_sender", "phone_number_id is the sender; remove the key", "from")

    @property
    def capabilities(self) -> Capabilities:
        return receipts_from(self.settings, callbacks=bool(self.settings.app_secret))

    @property
    def stop_needs(self) -> str | None:
        settings = self.settings
        return "app_secret" if settings.replies and not settings.app_secret else None

    def standing_headers(self) -> dict[str, str]:
        return bearer(self.settings.access_token)

    async def send(self, message: Message) -> Outcome:
        content = message.content
        if template := untrusted.mapping((content.data or {}).get("template")):
            kind, payload = "template", template
        elif content.body:
            kind, payload = "text", {"body": content.body}
        else:
            return _NO_CONTENT
        request = {
            "messaging_product": "whatsapp",
            "recipient_type": "individual",
            "to": content.to,
            "type": kind,
            kind: payload,
            "biz_opaque_callback_data": message.reference,
        }
        response = await self.post_json(f"/{self.settings.phone_number_id}/messages", request)
        return _outcome(response) if isinstance(response, Response) else response

    async def handshake(self, callback: Callback) -> str | None:
        if callback.method != "GET":
            return None
        token = configured(self.settings.verify_token, "verify_token")
        return webhooks.challenge(callback, token.get_secret_value().encode())

    def verify(self, callback: Callback) -> None:
        secret = configured(self.settings.app_secret, "app_secret")
        webhooks.verify(callback, secret.get_secret_value().encode())

    def parse(self, callback: Callback) -> ProviderEvents:
        return webhooks.parse(callback, self.settings.phone_number_id)


def _outcome(response: Response) -> Outcome:
    fields = response.fields()
    if response.ok:
        taken = untrusted.first_mapping(fields.get("messages"))
        held = untrusted.token(taken.get("message_status"))
        return Sent(webhooks.message_id(taken), summary(response, held))
    code, text = webhooks.error(untrusted.mapping(fields.get("error")))
    if code == _CAUSE_UNKNOWN:
        return Unknown(_CAUSE_UNKNOWN, "Meta does not know what became of the message")
    return refusal(
        response,
        API_FAULTS,
        code=code,
        text=text,
        fault=_FAULTS.get(code or ""),
        throttled=code in _THROTTLES,
        recipient_only=code == _TOO_FAST_FOR_ONE_PERSON,
    )
