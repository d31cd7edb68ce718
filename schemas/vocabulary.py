"""The enums and small records that requests, events, providers and tables share."""

from enum import StrEnum
from typing import dataclass_transform

import msgspec


@dataclass_transform(frozen_default=True)
class Record(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """An immutable value that is stored, or passed between workers."""


class Channel(StrEnum):
    EMAIL = "email"
    SMS = "sms"
    WHATSAPP = "whatsapp"
    PUSH = "push"
    CHAT = "chat"
    WEBHOOK = "webhook"


PHONE_CHANNELS = frozenset({Channel.SMS, Channel.WHATSAPP})


class Priority(StrEnum):
    CRITICAL = "critical"
    NORMAL = "normal"
    BULK = "bulk"


class Status(StrEnum):
    PENDING = "pending"
    SENDING = "sending"
    FAILED = "failed"
    SENT = "sent"
    IN_DOUBT = "in_doubt"
    DELIVERED = "delivered"
    DEAD = "dead"
    UNDELIVERED = "undelivered"
    UNKNOWN_TIMEOUT = "unknown_timeout"
    SUPPRESSED = "suppressed"
    EXPIRED = "expired"
    CANCELLED = "cancelled"


class Evidence(StrEnum):
    RECEIPT = "receipt"
    POLL = "poll"
    ACCEPTED = "accepted"


class Wait(StrEnum):
    """Why a notification is not being sent now. None of these spends an attempt."""

    SEND_AT = "send_at"
    QUIET_HOURS = "quiet_hours"
    THROTTLED = "throttled"
    RATE_LIMITED = "rate_limited"
    RECIPIENT_RATE = "recipient_rate"
    LIMITER_UNAVAILABLE = "limiter_unavailable"
    DAILY_CAP = "daily_cap"
    PAUSED = "paused"
    BREAKER_OPEN = "breaker_open"
    NOT_CONFIGURED = "not_configured"
    DIGEST = "digest"
    REDRIVE_PACE = "redrive_pace"
    CONSENT_CHANGING = "consent_changing"


class SuppressionReason(StrEnum):
    HARD_BOUNCE = "hard_bounce"
    COMPLAINT = "complaint"
    OPT_OUT = "opt_out"
    DEAD_ENDPOINT = "dead_endpoint"
    MANUAL = "manual"
    PREFERENCE = "preference"  # An opt-out from one category.


class Dated(StrEnum):
    """Whose clock gave a change of consent its time."""

    ON_ARRIVAL = "on_arrival"  # Ours, as we wrote it to Kafka. Its offset orders it exactly.
    BY_PROVIDER = "by_provider"
    ELSEWHERE = "elsewhere"  # A worker's or another edge's, some time before it reached us.


class Error(Record):
    code: str
    message: str


class Origin(Record):
    """An input record's position in Kafka.

    A list's member has the topic `list:ID` and its line as the offset. A digest has `digest:ID`.
    """

    topic: str
    partition: int
    offset: int
    epoch: int = 0  # How often its topic had been replaced, by a mirror or one of the same name.

    def __str__(self) -> str:
        place = f"{self.topic}/{self.partition}/{self.offset}"
        return f"{place}/{self.epoch}" if self.epoch else place
