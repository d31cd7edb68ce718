"""Submitting a list: its members in chunks, and then the seal that lets them be sent."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import Any

import msgspec
from msgspec.structs import replace
from pydantic import BaseModel

from delivery.lists import DUPLICATE, MAX_MEMBER_BYTES, MAX_MEMBERS, check_message
from delivery.policy import Policy
from delivery.text import sms_segments
from notify.client.client import Client, operator_fields
from notify.client.spreadsheet import Row
from schemas.commands import Member, SealList, StoreChunk
from schemas.decoding import check_value
from schemas.errors import BadInput
from schemas.log import ListSealed
from schemas.vocabulary import Channel

MEMBER_FIELDS = frozenset({"to", "data", "locale", "timezone"})
_CHUNK_MEMBERS = 1000
_CHUNK_BYTES = 400 * 1024
_PROBLEMS_SHOWN = 100
_REFUSALS = {
    "idempotency_conflict": "was already used for a list with other members or content",
    "incomplete": "some of the list was lost on its way; submit it again",
    "not_configured": "the workers' configuration cannot send this list yet; submit it again "
    "once they have the same as this one",
}
_SEAL_TRIES = 6  # A second apart, since a worker takes about that long to load a changed file.
_encode = msgspec.json.Encoder(order="sorted").encode


class DryRun(BaseModel):
    total: int = 0
    sendable: int = 0
    failed: int = 0
    sms_segments: int = 0
    reasons: dict[str, int] = {}
    problems: list[str] = []  # The first few.


def member_of_row(row: Row, templated: bool) -> Member:
    fields: dict[str, Any] = {n: row.cells[n] for n in MEMBER_FIELDS - {"data"} if n in row.cells}
    if templated:
        fields["data"] = row.cells
    return _member(row.line, fields, row.problem)


def member_of_json(line: int, value: object) -> Member:
    fields = {"to": value} if isinstance(value, str) else value
    if not isinstance(fields, dict) or not MEMBER_FIELDS.issuperset(fields):
        return Member(line, {}, "a member is an address, or has only to, data, locale and timezone")
    return _member(line, fields, None)


def _member(line: int, fields: dict[str, Any], problem: str | None) -> Member:
    try:
        check_value(fields, "member", depth=1)
    except BadInput as bad:
        problem = bad.message
    if not problem and len(_encode(fields)) > MAX_MEMBER_BYTES:
        problem = f"a member may hold at most {MAX_MEMBER_BYTES // 1024} KB"
    return Member(line, {} if problem else fields, problem)


def dry_run(key: str, message: dict[str, Any], members: Iterable[Member], policy: Policy) -> DryRun:
    """Check and render every member, and send nothing."""
    expansion, report = check_message(key, message, policy), DryRun()
    seen: set[int] = set()
    reasons: Counter[str] = Counter()
    for member in _at_most(members):
        report.total += 1
        try:
            accept = expansion.member(member, policy)
            if (recipient := int(accept.request.recipient[:15], 16)) in seen:
                raise BadInput(DUPLICATE.code, DUPLICATE.message)
        except BadInput as bad:
            reasons[bad.code] += 1
            if len(report.problems) < _PROBLEMS_SHOWN:
                report.problems.append(f"line {member.line}: {bad.message}")
            continue
        seen.add(recipient)
        if accept.content.channel is Channel.SMS:
            report.sms_segments += sms_segments(accept.content.body or "").segments
    report.sendable, report.failed, report.reasons = len(seen), reasons.total(), dict(reasons)
    return report


async def submit_list(
    client: Client, actor: str, key: str, message: dict[str, Any], members: Iterable[Member]
) -> ListSealed:
    """If this fails or is cut short, nothing is sent. Submitting the same list again is safe."""
    setup, envelope = client.setup, operator_fields(actor)
    check_message(key, message, setup.policy)
    tenant, list_id = message["tenant"], envelope["command_id"]
    content, chunks, count = sha256(_encode(message)), 0, 0
    client.require_kafka()
    for chunk in _chunks(_at_most(members), content):
        published = client.publish(StoreChunk(tenant, key, list_id, chunks, chunk))
        await (client.confirm(published) if client.publisher.full else asyncio.sleep(0))
        chunks, count = chunks + 1, count + len(chunk)
    if not count:
        raise BadInput("empty_list", "the list has no members")
    seal = SealList(
        **envelope,
        tenant=tenant,
        key=key,
        list_id=list_id,
        chunks=chunks,
        members=count,
        content_hash=setup.policy.hasher.digest(content.digest()),
        message=message,
        tenant_version=setup.policy.tenant_versions[tenant],
    )
    sealed = await client.execute(seal, ListSealed)
    for _ in range(_SEAL_TRIES - 1):
        if sealed.refusal != "not_configured":
            break
        await asyncio.sleep(1)
        sealed = await client.execute(replace(seal, **operator_fields(actor)), ListSealed)
    if sealed.refusal:
        field = None if sealed.refusal == "not_configured" else "key"
        raise BadInput(sealed.refusal, _REFUSALS[sealed.refusal], field)
    return sealed


def _at_most(members: Iterable[Member]) -> Iterator[Member]:
    for count, member in enumerate(members):
        if count == MAX_MEMBERS:
            raise BadInput("too_large", f"a list may have at most {MAX_MEMBERS:,} members")
        yield member


def _chunks(members: Iterable[Member], content: Any) -> Iterator[list[Member]]:
    """Line numbers are left out of the hash, so that reformatting a file does not change it."""
    chunk: list[Member] = []
    size = 0
    for member in members:
        encoded = _encode(member.fields)
        content.update(encoded)
        chunk.append(member)
        size += len(encoded)
        if len(chunk) == _CHUNK_MEMBERS or size > _CHUNK_BYTES:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
