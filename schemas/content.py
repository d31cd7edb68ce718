"""What a notification says and to whom. It lives in the outbox, and never in the log."""

from typing import Any

from schemas.vocabulary import Channel, Record


class Attachment(Record):
    filename: str
    content_type: str
    content: bytes
    content_id: str | None = None  # Makes it an inline image, which HTML names as `cid:…`.


class Content(Record):
    tenant: str
    channel: Channel
    to: str  # Normalised: a bare email address, an E.164 number, a URL or a token.
    to_name: str | None = None
    subject: str | None = None
    body: str | None = None
    html: str | None = None
    sender: str | None = None  # Replaces the provider's `from`. Email may be `Name <address>`.
    reply_to: str | None = None
    data: dict[str, Any] | None = None
    metadata: dict[str, Any] | None = None
    attachments: tuple[Attachment, ...] = ()
    unsubscribe_url: str | None = None  # For one-click unsubscribe headers.
    # A template wrote `body` in the channel's markup, and escaped its variables. Otherwise
    # `body` is plain text.
    markup: bool = False
    fallback: tuple["Content", ...] = ()  # The later steps of a fallback chain.
    sensitive: bool = False
