"""Lists: one message to many members, each of which becomes a notification of its own."""

from datetime import datetime
from typing import Any

from delivery.addresses import normalise
from delivery.admission import acceptance
from delivery.identity import notification_id
from delivery.policy import Policy
from schemas.commands import AcceptRequest, Member
from schemas.decoding import check_request
from schemas.errors import BadInput
from schemas.vocabulary import Channel, Error, Origin, Priority

MAX_MEMBERS = 1_000_000
ORIGIN_PREFIX = "list:"
ALREADY_SENT = Error("already_sent", "An earlier list with this key has sent to this address.")
DUPLICATE = Error("duplicate_member", "An earlier member has the same address.")


def key_prefix(tenant: str, key: str) -> str:
    """What all of a list's members' idempotency keys start with."""
    return f"list:{notification_id(tenant, key)[:16]}:"


def list_of(origin: Origin) -> str | None:
    """The id of the list that a notification came from."""
    return origin.topic[len(ORIGIN_PREFIX) :] if origin.topic.startswith(ORIGIN_PREFIX) else None


class Expansion:
    """Turns each member of a list into a request of its own.

    `message` holds a request's fields, with `tenant` and `channel` among them.
    """

    def __init__(self, list_id: str, key: str, message: dict[str, Any], at: datetime) -> None:
        self._topic, self._message, self._at = ORIGIN_PREFIX + list_id, message, at
        self._tenant, self._channel = message["tenant"], Channel(message["channel"])
        self._prefix = key_prefix(self._tenant, key)

    def member(self, member: Member, policy: Policy) -> AcceptRequest:
        """Raises `BadInput` for a member that cannot be sent to."""
        to = member.fields.get("to")
        if member.problem or not isinstance(to, str):
            raise BadInput("invalid_member", member.problem or "to: is required")
        address = normalise(self._channel, to, policy.tenant(self._tenant).region)
        key = self._prefix + policy.hasher.of(self._tenant, address.identity)
        fields = self._message | member.fields | {"idempotency_key": key, "priority": Priority.BULK}
        shared, own = self._message.get("data"), member.fields.get("data")
        if shared and isinstance(own, dict):
            fields["data"] = shared | own
        origin = Origin(self._topic, 0, member.line)
        return acceptance(check_request(fields, 0), origin, self._at, None, policy)
