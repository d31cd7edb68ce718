"""A send request, as producers write it."""

import re
from base64 import b64decode
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    AliasChoices,
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    WithJsonSchema,
)

from schemas.tenant import Name, TimeZone
from schemas.units import Duration
from schemas.vocabulary import Channel, Priority

MAX_REQUEST_BYTES = 512 * 1024
MAX_DEPTH = 32
MAX_KEY_LENGTH = 256
_TRACEPARENT = re.compile(r"00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")


def _in_range(moment: datetime) -> datetime:
    if not 1971 <= moment.year <= 2999:
        raise ValueError("must be between the years 1971 and 2999")
    return moment.astimezone(UTC)


Moment = Annotated[AwareDatetime, AfterValidator(_in_range)]


def _from_base64(value: object) -> object:
    try:
        return b64decode("".join(value.split()), validate=True) if isinstance(value, str) else value
    except ValueError:
        raise ValueError("must be base64") from None


def valid_traceparent(value: object) -> str | None:
    """A bad one is ignored, as the standard asks: a tracing error must not reject a message."""
    return value if isinstance(value, str) and _TRACEPARENT.fullmatch(value) else None


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)


class File(_Strict):
    filename: str = Field(min_length=1, max_length=255)
    content: Annotated[
        bytes,
        BeforeValidator(_from_base64),
        WithJsonSchema({"type": "string", "contentEncoding": "base64"}),
    ]
    content_type: str | None = Field(default=None, pattern=r"^[\w.+-]{1,64}/[\w.+-]{1,128}$")
    content_id: str | None = Field(default=None, pattern=r"^[A-Za-z0-9._@-]{1,128}$")


class Fallback(_Strict):
    """The next way to reach the person. It sends the same content, unless it has its own."""

    channel: Channel
    to: str = Field(min_length=1, max_length=4096)
    after: Duration | None = None  # Left out: only when the step before has failed.
    subject: str | None = Field(default=None, max_length=4096)
    body: str | None = None


class Digest(_Strict):
    key: str = Field(min_length=1, max_length=MAX_KEY_LENGTH)
    window: Duration = timedelta(minutes=5)
    max: int = Field(default=100, ge=1, le=200)
    template: Name | None = None


class Request(_Strict):
    tenant: str
    idempotency_key: str = Field(min_length=1, max_length=MAX_KEY_LENGTH)
    channel: Channel
    to: str = Field(min_length=1, max_length=4096)
    subject: str | None = Field(default=None, max_length=4096)
    body: str | None = None
    html: str | None = None
    sender: str | None = Field(default=None, alias="from", max_length=1024)
    reply_to: str | None = Field(default=None, max_length=1024)
    attachments: list[File] | None = Field(default=None, max_length=32)
    template: Name | None = None
    data: dict[str, Any] | None = None
    locale: str | None = Field(default=None, pattern=r"^[A-Za-z]{2,8}([_-][A-Za-z0-9]{1,8}){0,4}$")
    category: Name | None = None
    priority: Priority | None = None
    send_at: Moment | None = Field(default=None, validation_alias=AliasChoices("send_at", "sendat"))
    expires_at: Moment | None = None
    timezone: TimeZone | None = None
    fallback: list[Fallback] | None = Field(default=None, max_length=4)
    digest: Annotated[
        Digest | None, BeforeValidator(lambda v: {"key": v} if isinstance(v, str) else v)
    ] = None
    metadata: dict[str, Any] | None = None
    traceparent: Annotated[str | None, BeforeValidator(valid_traceparent)] = None
