"""Email addresses as they go on the wire, and the parties to a message."""

import re
from email.utils import quote, unquote
from functools import lru_cache

import idna

from providers.base import ProviderSettings
from schemas.content import Content
from schemas.errors import BadInput
from schemas.outcomes import Failed, Fault
from schemas.vocabulary import Record

# Nothing in these can end an address, so one address can never be read as two.
_ADDRESS = re.compile(r'([^\s\x00-\x20\x7f"(),:;<>@\[\\\]]{1,64})@([^\s@]{1,255})')
_ASCII_DOMAIN = re.compile(r"[A-Za-z0-9-]+(\.[A-Za-z0-9-]+)*")
_LINE_BREAKS_AND_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]+")


class Mailbox(Record):
    """An email address and its display name."""

    address: str  # Its domain is ASCII. Its local part may not be.
    name: str = ""

    def __str__(self) -> str:
        """For an API that encodes the header itself."""
        return f'"{quote(self.name)}" <{self.address}>' if self.name else self.address

    @property
    def domain(self) -> str:
        return self.address.rpartition("@")[2]


class Parties(Record):
    """The sender, recipient and reply-to mailbox of one email."""

    sender: Mailbox
    to: Mailbox
    reply_to: Mailbox | None

    @property
    def are_ascii(self) -> bool:
        mailboxes = (self.sender, self.to, self.reply_to)
        return all(mailbox.address.isascii() for mailbox in mailboxes if mailbox)


def one_line(text: str | None) -> str:
    return _LINE_BREAKS_AND_CONTROLS.sub(" ", text).strip() if text else ""


def configured_sender(settings: ProviderSettings) -> Mailbox:
    try:
        return _named_mailbox(settings.sender or "", "from")
    except BadInput:
        cause = "must be an email address, such as Acme <hello@acme.example>"
        raise BadInput("invalid_address", cause, "from") from None


def parties(content: Content, default_sender: Mailbox) -> Parties | Failed:
    try:
        return Parties(
            _named_mailbox(content.sender, "from") if content.sender else default_sender,
            Mailbox(_wire_address(content.to, "to"), one_line(content.to_name)),
            _named_mailbox(content.reply_to, "reply_to") if content.reply_to else None,
        )
    except BadInput as error:
        return Failed(Fault.MESSAGE, error.code, error.message)


def _named_mailbox(text: str, field: str) -> Mailbox:
    name, address = "", text.strip()
    if address.endswith(">"):
        name, _, address = address[:-1].rpartition("<")
    name = one_line(name)
    return Mailbox(_wire_address(address, field), unquote(name) if name[:1] == '"' else name)


def _wire_address(text: str, field: str) -> str:
    match = _ADDRESS.fullmatch(text)
    domain = _ascii_domain(match[2]) if match else None
    if not match or not domain:
        raise BadInput("invalid_address", "is not one email address", field)
    return f"{match[1]}@{domain}"


@lru_cache(maxsize=4096)
def _ascii_domain(domain: str) -> str | None:
    if _ASCII_DOMAIN.fullmatch(domain):
        return domain
    try:
        # The standard library's codec is IDNA 2003, which turns ß into ss: another domain.
        return idna.encode(domain, uts46=True).decode()
    except UnicodeError:
        return None
