"""Everything in `notify.log`: notifications' events, and those that belong to no notification."""

from datetime import datetime

import msgspec

from schemas.consent import CancelRule, Switch
from schemas.events import VERSION, NotificationEvent
from schemas.outcomes import ReceiptStatus
from schemas.vocabulary import Channel, Error, Origin, SuppressionReason


class SideEvent(msgspec.Struct, tag_field="type", kw_only=True, gc=False):
    """An event of no one notification. It has the same envelope, so one filter reads the log."""

    version: int = VERSION
    notification_id: None = None
    generation: None = None
    seq: int = 0
    tenant: str | None
    at: datetime


class CommandResult(SideEvent, kw_only=True):
    command_id: str
    actor: str
    changed: bool = True


class SuppressionAdded(CommandResult, tag="suppression_added", kw_only=True):
    recipient: str
    reason: SuppressionReason
    scope: Channel | None
    expires_at: datetime | None
    category: str | None = None
    acknowledged_at: datetime | None = None  # When our edge or CLI took it, if one did.


class SuppressionLifted(CommandResult, tag="suppression_lifted", kw_only=True):
    recipient: str
    reason: SuppressionReason | None
    scope: Channel | None
    category: str | None = None


class Paused(CommandResult, tag="paused", kw_only=True):
    switch: Switch
    reason: str | None
    acknowledged_at: datetime | None = None


class Resumed(CommandResult, tag="resumed", kw_only=True):
    switch: Switch


class CancelAnswered(CommandResult, tag="cancel_answered", kw_only=True):
    target: str
    cancelled: bool
    status: str | None  # None when the request has not arrived: it is cancelled when it does.


class CancelRuleAdded(CommandResult, tag="cancel_rule_added", kw_only=True):
    rule: CancelRule


class CancelSwept(CommandResult, tag="cancel_swept", kw_only=True):
    """One partition has applied a rule to all that it held."""

    cancelled: int
    too_late: int


class RedriveAnswered(CommandResult, tag="redrive_answered", kw_only=True):
    target: str
    refusal: str | None  # None when a new run has begun.


class EraseAnswered(CommandResult, tag="erase_answered", kw_only=True):
    target: str


class ListSealed(CommandResult, tag="list_sealed", kw_only=True):
    """`changed` is false for a key that was used before, and `list_id` is then the first list's."""

    list_id: str
    key: str
    members: int
    refusal: str | None = None


class ListMemberRefused(SideEvent, tag="list_member_refused", kw_only=True):
    list_id: str
    line: int
    error: Error


class ReceiptUnmatched(SideEvent, tag="receipt_unmatched", kw_only=True):
    """A verified receipt that belongs to no notification we know."""

    provider: str
    provider_message_id: str | None
    status: ReceiptStatus
    provider_status: str


class InputLost(SideEvent, tag="input_lost", kw_only=True):
    """Kafka's retention removed these offsets before we read them."""

    topic: str
    partition: int
    first_offset: int
    last_offset: int


class InputReplaced(SideEvent, tag="input_replaced", kw_only=True):
    """The topic is not the one that we had been reading, so we read it from its beginning."""

    topic: str
    partition: int
    epoch: int


class InputRepeated(SideEvent, tag="input_repeated", kw_only=True):
    """This record had its verdict already, in the topic that its own has replaced."""

    origin: Origin


class AdminAction(SideEvent, kw_only=True):
    actor: str


class PlanMade(AdminAction, tag="plan_made", kw_only=True):
    plan: str
    steps: list[str]


class PlanApplied(AdminAction, tag="plan_applied", kw_only=True):
    plan: str
    steps: list[str]


class ConfigReloaded(AdminAction, tag="config_reloaded", kw_only=True):
    before: str
    after: str


class ConfigRefused(AdminAction, tag="config_refused", kw_only=True):
    cause: str


LogEvent = (
    NotificationEvent
    | SuppressionAdded
    | SuppressionLifted
    | Paused
    | Resumed
    | CancelAnswered
    | CancelRuleAdded
    | CancelSwept
    | RedriveAnswered
    | EraseAnswered
    | ListSealed
    | ListMemberRefused
    | ReceiptUnmatched
    | InputLost
    | InputReplaced
    | InputRepeated
    | PlanMade
    | PlanApplied
    | ConfigReloaded
    | ConfigRefused
)

encode_event = msgspec.json.Encoder().encode
decode_event = msgspec.json.Decoder[LogEvent](LogEvent).decode
