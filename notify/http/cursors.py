"""Where a page ended, as text that a caller hands back."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec

from schemas.decoding import is_storable
from schemas.errors import BadInput

PositionT = TypeVar("PositionT", bound=tuple[Any, ...])


def page_of(rows: list[dict[str, Any]], limit: int, order: Sequence[str]) -> dict[str, Any]:
    """`items` and `next`. A row beyond the limit is what shows that another page follows."""
    last = tuple(rows[limit - 1][column] for column in order) if len(rows) > limit else None
    return {"items": rows[:limit], "next": last and write_cursor(last)}


def write_cursor(position: tuple[object, ...]) -> str:
    return urlsafe_b64encode(msgspec.json.encode(position)).decode().rstrip("=")


def read_cursor(cursor: str | None, kind: type[PositionT]) -> PositionT | None:
    """It only narrows a query that is already the tenant's, so it needs no signature."""
    if cursor is None:
        return None
    try:
        position: PositionT = msgspec.json.decode(urlsafe_b64decode(cursor + "=="), type=kind)
        if all(is_storable(str(part)) for part in position):
            return position
    except (ValueError, RecursionError):
        pass
    raise BadInput("invalid_cursor", "is not the `next` of a page of this kind", "cursor")
