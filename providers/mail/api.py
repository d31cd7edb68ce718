"""The base of the providers that take email through an HTTP API."""

from abc import abstractmethod

from providers.base import Message, Site
from providers.http.api import ApiProvider, ApiSettingsT
from providers.mail.mailbox import Parties, configured_sender, one_line, parties
from schemas.content import Content
from schemas.outcomes import Failed, Fault, Outcome
from schemas.vocabulary import Channel

INCOMPLETE = Failed(Fault.REFUSED, "incomplete", "this provider needs a subject and a body")


def is_complete(content: Content) -> bool:
    return bool(one_line(content.subject) and (content.body or content.html))


class EmailApi(ApiProvider[ApiSettingsT]):
    """An HTTP API for email. It checks a message's addresses, and then calls `submit`."""

    channels = frozenset({Channel.EMAIL})

    def __init__(self, settings: ApiSettingsT, site: Site) -> None:
        super().__init__(settings, site)
        self._sender = configured_sender(settings)
        # For tags, which take only letters, digits, "_" and "-".
        self.tenant_tag = site.tenant.replace(".", "-dot-")

    async def send(self, message: Message) -> Outcome:
        people = parties(message.content, self._sender)
        return people if isinstance(people, Failed) else await self.submit(message, people)

    @abstractmethod
    async def submit(self, message: Message, people: Parties) -> Outcome:
        """Send, with the addresses checked."""

    def sender_fault(self, people: Parties) -> Fault:
        """One message's unverified `from` must not open the breaker on everyone else's."""
        return Fault.PROVIDER if people.sender.address == self._sender.address else Fault.REFUSED
