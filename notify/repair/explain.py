"""Explaining a notification's history in plain words, given any of its identifiers."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

import msgspec

from delivery.addresses import likely_channel, normalise
from delivery.policy import Policy
from delivery.state import Notification
from notify.repair.outlook import outlook
from notify.repair.wording import WAITS, sentence, verdict, when
from projections.database import REPAIR_QUERIES, Database, Databases, DatabaseUnavailable
from projections.fold import decode_snapshot
from projections.queries import Found, as_tenants_see_it, pauses, rejections_by_key
from providers.common.untrusted import without_number
from schemas.decoding import is_storable
from schemas.errors import BadInput
from schemas.vocabulary import Channel, Status

By = Literal["id", "key", "to", "provider_message_id"]
ID = re.compile(r"[0-9a-f]{32}")
_OPEN = {
    Status.PENDING: "Not sent yet",
    Status.SENDING: "Being sent now",
    Status.FAILED: "The last attempt failed, and it will be retried",
    Status.SENT: "The provider has it, and has not said that it arrived",
    Status.IN_DOUBT: "In doubt: the provider may or may not have it",
}


@dataclass
class Step:
    at: datetime
    type: str
    status: str
    text: str
    config: str  # The version of the configuration that decided.


@dataclass
class Story:
    """One generation of a notification. It holds no address and no content."""

    notification_id: str
    generation: str
    tenant: str
    idempotency_key: str
    channel: Channel
    status: Status
    run: int
    duplicates: int
    summary: str
    facts: list[str]
    steps: list[Step]
    next: list[str]


@dataclass
class Refusal:
    """A request that was rejected."""

    at: datetime
    tenant: str | None
    idempotency_key: str | None
    code: str
    text: str


class Explained(msgspec.Struct):
    stories: list[Story]  # Newest first.
    rejections: list[Refusal]
    more: bool  # There are older stories than the limit let through.
    config: str  # The version of the configuration that this was asked with.
    warnings: list[str]


async def explain(
    policy: Policy,
    databases: Databases,
    text: str,
    *,
    tenant: str | None = None,
    by: By | None = None,
    limit: int = 5,
) -> Explained:
    """`text` is tried as an id, a key, a recipient and a provider's id, unless `by` says which."""
    if not text.strip() or not is_storable(text):
        raise BadInput("invalid_field", "give an id, a key, an address or a provider's id")
    wanted = _parameters(policy, text, tenant, by) | {"limit": limit + 1}
    by_generation: dict[tuple[str, str], Story] = {}
    rejections: list[Refusal] = []
    failures = []
    for database in databases.searched_for(tenant):
        try:
            found = await _stories(database, wanted, policy)
            refused = await _rejections(database, wanted, found)
            # A tenant that has moved has rows in two databases.
            rejections += [refusal for refusal in refused if refusal not in rejections]
            by_generation |= {(story.notification_id, story.generation): story for story in found}
        except DatabaseUnavailable as error:
            failures.append(error)
    stories = sorted(by_generation.values(), key=lambda story: story.generation, reverse=True)
    if failures and not stories and not rejections:
        raise failures[0]
    warnings = [f"Not searched: {failure.cause}" for failure in failures]
    return Explained(stories[:limit], rejections, len(stories) > limit, policy.version, warnings)


def _parameters(policy: Policy, text: str, tenant: str | None, by: By | None) -> dict[str, Any]:
    name, hashes = text.strip().lower(), []
    for owner in [tenant] if tenant else policy.config.tenants:
        # A device token or a chat address can look like anything.
        for channel in {likely_channel(text) or Channel.PUSH, Channel.PUSH}:
            with suppress(BadInput):
                address = normalise(channel, text, policy.tenant(owner).region)
                hashes.append(policy.hasher.of(owner, address.identity))
    return {
        "tenant": tenant,
        "id": name if by in (None, "id") and ID.fullmatch(name) else None,
        "key": text if by in (None, "key") else None,
        "message_id": without_number(text.strip()) if by in (None, "provider_message_id") else None,
        "hashes": hashes if by in (None, "to") and hashes else None,
    }


async def _stories(database: Database, wanted: dict[str, Any], policy: Policy) -> list[Story]:
    rows = await database.fetch(REPAIR_QUERIES["stories"], wanted)
    held = await pauses(database) if rows else []
    if wanted["tenant"]:
        held = list(map(as_tenants_see_it, held))
    return [_story(row, held, policy) for row in rows]


async def _rejections(
    database: Database, wanted: dict[str, Any], stories: list[Story]
) -> list[Refusal]:
    keys = [wanted["key"], *(story.idempotency_key for story in stories)]
    rows = await rejections_by_key(database, wanted["tenant"], *keys)
    explained = {(story.tenant, story.idempotency_key) for story in stories}
    rows = [
        row
        for row in rows
        if row["idempotency_key"] == wanted["key"]
        or (row["tenant"], row["idempotency_key"]) in explained
    ]
    if wanted["id"] and not stories and not rows:
        rows = await database.fetch(REPAIR_QUERIES["recent_rejections_by_id"], wanted)
    return [_refusal(row) for row in rows]


def _refusal(row: Found) -> Refusal:
    advice = "Nothing was sent for it, and a corrected request may use the same key."
    if row["code"] == "idempotency_conflict":
        advice = "The first request stands. To send other content, use a new key."
    place = f"{row['topic']}/{row['partition']}/{row['offset']}"
    text = f"The request at {place} was rejected: {row['message']} [{row['code']}]. {advice}"
    return Refusal(row["rejected_at"], row["tenant"], row["idempotency_key"], row["code"], text)


def _story(row: Found, held: list[Found], policy: Policy) -> Story:
    state = decode_snapshot(row["snapshot"])
    steps = [
        Step(datetime.fromisoformat(e["at"]), e["type"], e["status"], sentence(e), e["config"])
        for e in sorted(row["timeline"], key=lambda entry: entry["seq"])
    ]
    return Story(
        notification_id=state.id,
        generation=state.generation,
        tenant=state.tenant,
        idempotency_key=state.request.idempotency_key,
        channel=state.request.channel,
        status=state.status,
        run=state.run,
        duplicates=row["duplicates"],
        summary=_summary(state),
        facts=list(_facts(state, row)),
        steps=steps,
        next=outlook(state, held, policy, datetime.now(UTC)),
    )


def _summary(state: Notification) -> str:
    if state.finished_at:
        named = ("status", "error", "evidence", "provider")
        return verdict(msgspec.to_builtins({name: getattr(state, name) for name in named}))
    why = f", because {WAITS[state.waiting_for]}" if state.waiting_for else ""
    error = state.error and f" Last error: {state.error.message.rstrip('.')} [{state.error.code}]."
    return f"{_OPEN[state.status]}{why}.{error or ''}"


def _facts(state: Notification, row: Found) -> Iterator[str]:
    request = state.request
    terms = [f"priority {request.priority}"]
    terms += [f"category {request.category}"] if request.category else []
    terms += [f"template {request.template}"] if request.template else []
    yield f"Requested at {when(request.requested_at)}, with {', '.join(terms)}."
    if row["list_id"]:
        yield f"It is line {row['list_line']} of list {row['list_key']} ({row['list_id']})."
    elif state.items:
        others = f" and {len(state.items) - 5} more" if len(state.items) > 5 else ""
        yield f"It is the digest of {', '.join(state.items[:5])}{others}."
    else:
        yield f"It was read from {request.origin}."
    if state.steps:
        channels = ", then ".join(step.channel for step in state.steps)
        yield f"It is a fallback chain ({channels}), and reached step {state.step + 1}."
    if count := row["duplicates"]:
        times = "once more" if count == 1 else f"{count} more times"
        yield f"The same request came {times}, and was ignored as a duplicate."
