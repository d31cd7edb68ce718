"""Who may do what."""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple


class Right(StrEnum):
    """The permission that a route requires of its caller."""

    PUBLIC = "public"  # No credential: the route checks a signature, or reveals nothing.
    SEND = "send"
    VIEW = "view"
    MANAGE = "manage"  # Cancels and consent.
    OPERATE = "operate"  # What reaches all of a tenant's traffic, or cannot be undone.
    ADMINISTER = "administer"  # The platform, and no one tenant.

    @property
    def of_a_tenant(self) -> bool:
        return self not in (Right.PUBLIC, Right.ADMINISTER)


API_KEY_RIGHTS = frozenset({Right.SEND, Right.VIEW, Right.MANAGE})
ROLE_RIGHTS = {
    "sender": frozenset({Right.SEND}),
    "viewer": frozenset({Right.VIEW}),
    "operator": API_KEY_RIGHTS | {Right.OPERATE},
    "superadmin": API_KEY_RIGHTS | {Right.OPERATE, Right.ADMINISTER},
}


class Principal(NamedTuple):
    actor: str  # As the audit table names them.
    tenant: str | None  # Only a superadmin has none.
    rights: frozenset[Right]


NOBODY = Principal("public", None, frozenset())


def rights_of(roles: Iterable[str]) -> frozenset[Right]:
    """An identity provider's other roles grant nothing."""
    return frozenset(right for role in roles for right in ROLE_RIGHTS.get(role, ()))
