"""Chat through Slack's `chat.postMessage`, whose refusals come inside an HTTP 200."""

from html import escape

import msgspec

from providers.base import Message
from providers.common import untrusted
from providers.common.events import REFERENCE_TAG
from providers.http.api import ApiProvider, ApiSettings
from providers.http.exchange import UNREADABLE, BaseUrl, Credential, Response, bearer
from providers.http.status import API_FAULTS, refusal, summary
from schemas.outcomes import Failed, Fault, Outcome, Sent, Unknown
from schemas.vocabulary import Channel

_HEADERS = {"content-type": "application/json; charset=utf-8"}
_THROTTLES = ("ratelimited", "rate_limited")
_MAY_HAVE_POSTED = ("fatal_error", "internal_error")
_FAULTS = {
    "is_archived": Fault.RECIPIENT,
    # Inviting the app would fix these, so they never suppress.
    **dict.fromkeys(("channel_not_found", "not_in_channel", "restricted_action"), Fault.REFUSED),
    **dict.fromkeys(("invalid_auth", "not_authed", "missing_scope"), Fault.PROVIDER),
    **dict.fromkeys(("token_revoked", "token_expired", "account_inactive"), Fault.PROVIDER),
    "service_unavailable": Fault.PROVIDER,
}
_LONGEST_TEXT = 40_000
_INVALID_BODY = Failed(Fault.MESSAGE, "invalid_body", "Slack needs a body, and cuts it at 40,000")


class SlackSettings(ApiSettings):
    base_url: BaseUrl = "https://slack.com/api"
    token: Credential


class Slack(ApiProvider[SlackSettings]):
    """Posts messages to Slack channels. It has no receipts."""

    settings_model = SlackSettings
    channels = frozenset({Channel.CHAT})

    def standing_headers(self) -> dict[str, str]:
        return bearer(self.settings.token)

    async def send(self, message: Message) -> Outcome:
        content = message.content
        if not content.body or len(content.body) > _LONGEST_TEXT:
            return _INVALID_BODY
        post = {
            "channel": content.to,
            # A mention needs angle brackets, or `link_names`.
            "text": content.body if content.markup else escape(content.body, quote=False),
            "mrkdwn": content.markup,
            "link_names": False,
            # Slack's preview would open, and so use up, a link that works once.
            "unfurl_links": False,
            "unfurl_media": False,
            "metadata": {
                "event_type": "notification_sent",
                "event_payload": {REFERENCE_TAG: message.reference},
            },
        }
        response = await self.post("/chat.postMessage", msgspec.json.encode(post), _HEADERS)
        return _outcome(response) if isinstance(response, Response) else response


def _outcome(response: Response) -> Outcome:
    fields = response.fields()
    if response.ok and fields.get("ok") is True:
        # Without the channel, which is the recipient's address.
        return Sent(untrusted.token(fields.get("ts")), summary(response))
    if response.ok and fields.get("ok") is not False:
        return UNREADABLE
    code = untrusted.token(fields.get("error"))
    if code and code in _MAY_HAVE_POSTED:
        return Unknown(code, "Slack failed, and says that it may have posted the message")
    fault = _FAULTS.get(code or "")
    return refusal(response, API_FAULTS, code=code, fault=fault, throttled=code in _THROTTLES)
