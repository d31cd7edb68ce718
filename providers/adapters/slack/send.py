"""Chat through Slack's `chat.postMessage`, whose refusals come inside an HTTP 200."""

from html import escape

import msgspec

from providers.adapters.slack.codes import outcome_of
from providers.base import Message
from providers.common.events import REFERENCE_TAG
from providers.http.api import ApiProvider, ApiSettings
from providers.http.response import Response
from providers.http.settings import BaseUrl, Credential, bearer
from schemas.outcomes import Failed, Fault, Outcome
from schemas.vocabulary import Channel

_HEADERS = {"content-type": "application/json; charset=utf-8"}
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
        return outcome_of(response) if isinstance(response, Response) else response
