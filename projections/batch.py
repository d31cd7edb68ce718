"""Writing one batch of records, from every topic that is projected, to its tables."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import msgspec
import structlog
from msgspec.structs import replace
from psycopg.rows import tuple_row

from delivery.sensitive import without_words
from projections.bulk import BulkWriter, CopyTarget, Row
from projections.database import QUERIES, Connection
from projections.fold import DeliveryRow, Fold, decode_snapshot
from projections.placement import DatabaseTenants
from schemas.answers import Rejection
from schemas.consent import ConsentRow, PauseRow, RecipientRow
from schemas.content import Content
from schemas.events import Accepted
from schemas.log import LogEvent, decode_event
from schemas.public_events import as_json
from streams.client.connection import KafkaRecord
from streams.table import is_row

log = structlog.get_logger()
T = TypeVar("T")

DELIVERY = CopyTarget("delivery", ("id", "generation"))
ATTEMPT = CopyTarget("delivery_attempt", ("delivery_id", "generation", "run"), ("status_timeline",))
OUTBOX = CopyTarget("outbox", ("id",))
RECEIPT = CopyTarget("provider_receipt", ("provider_message_id", "provider", "status", "tenant"))
SUPPRESSION = CopyTarget("suppression", ("recipient_hash", "reason", "scope", "category"))
PAUSE = CopyTarget("pause", ("key",))
REJECTION = CopyTarget("rejection", ("topic", "partition", "offset", "rejected_at"))
AUDIT = CopyTarget("notification_audit", ("log_partition", "log_offset"))
OFFSET = CopyTarget("projector_offset", ("topic", "partition"))
ABSENT = CopyTarget("absent_tenant", ("tenant",))
LIST = CopyTarget("list", ("id",))
LIST_REFUSAL = CopyTarget("list_refusal", ("list_id", "line"))
TARGETS = (
    *(DELIVERY, ATTEMPT, OUTBOX, RECEIPT, SUPPRESSION, PAUSE),
    *(REJECTION, AUDIT, LIST, LIST_REFUSAL, ABSENT, OFFSET),
)

_decode_content = msgspec.json.Decoder(Content).decode
_decode_consent = msgspec.json.Decoder[ConsentRow](ConsentRow).decode


class BatchWriter:
    """Writes each topic's records to Postgres, inside the caller's transaction."""

    def __init__(self, connection: Connection, tenants: DatabaseTenants) -> None:
        self._connection, self.tenants = connection, tenants
        self.bulk = BulkWriter(connection)

    async def write_log(self, records: list[KafkaRecord]) -> None:
        read, ours = list(_decoded(records, decode_event)), self.tenants.with_history
        fold = await self._fold([pair for pair in read if pair[1].tenant in ours])
        if fold.orphans:
            log.error("projector.events_without_history", count=fold.orphans)
        if moved := self.tenants.moved_away:
            later = [(r, e) for r, e in read if e.tenant in moved and type(e) is not Accepted]
            fold.deliveries |= (await self._fold(later)).deliveries
        await self._note_passed_over({event.tenant for _, event in read})
        await self.bulk.insert(DELIVERY, fold.delivery_rows())
        await self.bulk.insert(ATTEMPT, fold.attempt_rows(new=True))
        await self.bulk.upsert(ATTEMPT, fold.attempt_rows(new=False))
        await self.bulk.upsert(RECEIPT, fold.receipts.values(), replace=False)
        await self.bulk.insert(AUDIT, fold.audit)
        await self.bulk.insert(LIST, fold.lists)
        await self.bulk.upsert(LIST_REFUSAL, fold.list_refusals.values())
        # The outbox changelog has these deletions too, but compaction drops its tombstones sooner.
        await self.bulk.delete(OUTBOX, fold.deleted_content)

    async def write_outbox(self, records: list[KafkaRecord]) -> None:
        latest = _latest(records, _decode_content)
        await self.bulk.delete(OUTBOX, [key for key, content in latest.items() if content is None])
        await self._note_passed_over({content.tenant for content in latest.values() if content})
        own = [(key, c) for key, c in latest.items() if c and c.tenant in self.tenants.own]
        await self.bulk.insert(OUTBOX, [_outbox_row(key, c) for key, c in own if not c.sensitive])
        # A worker writes these a second time, when it deletes their words.
        sensitive = [_outbox_row(key, without_words(c)) for key, c in own if c.sensitive]
        await self.bulk.upsert(OUTBOX, sensitive)

    async def write_consent(self, records: list[KafkaRecord]) -> None:
        latest = _latest(records, _decode_consent)
        suppressions: list[Row] = []
        pauses: list[Row] = []
        for key, row in latest.items():
            if isinstance(row, PauseRow):
                switch = row.switch
                pauses.append(
                    (key, switch.tenant, switch.channel, switch.provider, row.reason, row.at)
                )
            elif isinstance(row, RecipientRow) and row.tenant in self.tenants.own:
                suppressions += [
                    (
                        key,
                        s.reason,
                        s.scope or "all",
                        row.tenant,
                        row.address,
                        s.source,
                        s.at,
                        s.expires_at,
                        s.category or "",
                    )
                    for s in row.suppressions
                    if not s.lifted
                ]
        for target, rows in ((SUPPRESSION, suppressions), (PAUSE, pauses)):
            await self.bulk.delete(target, latest)
            await self.bulk.insert(target, rows)
        await self._note_passed_over(
            {row.tenant for row in latest.values() if isinstance(row, RecipientRow)}
        )

    async def write_rejections(self, records: list[KafkaRecord]) -> None:
        tenant_id = self.tenants.placement.tenant_id
        rows = [
            (
                r.topic,
                r.partition,
                r.offset,
                tenant,
                r.idempotency_key,
                r.code,
                r.field,
                r.message,
                r.occurred_at,
            )
            for _, r in _decoded(records, _decode_rejection)
            if self.tenants.takes_rejections_of(tenant := r.tenant and tenant_id(r.tenant))
        ]
        await self.bulk.upsert(REJECTION, rows, replace=False)

    async def _fold(self, read: list[tuple[KafkaRecord, LogEvent]]) -> Fold:
        opened: set[str] = set()
        continued: set[str] = set()
        for _, event in read:
            if type(event) is Accepted:
                opened.add(event.notification_id)
            elif event.notification_id and event.notification_id not in opened:
                continued.add(event.notification_id)
        fold = Fold(await self._stored(continued))
        for record, event in read:
            fold.add(event, record.partition, record.offset)
        return fold

    async def _note_passed_over(self, seen: set[str | None]) -> None:
        """Those with no known database. Should one return, a rebuild fills it in."""
        if unplaced := seen - self.tenants.own - self.tenants.elsewhere - {None}:
            await self._connection.execute(QUERIES["note_absent"], [list(unplaced)])

    async def _stored(self, ids: set[str]) -> dict[tuple[str, str], DeliveryRow]:
        if not ids:
            return {}
        async with self._connection.cursor(binary=True, row_factory=tuple_row) as cursor:
            await cursor.execute(QUERIES["take_deliveries"], {"ids": "{" + ",".join(ids) + "}"})
            taken = [
                DeliveryRow(decode_snapshot(row[0]), *row[1:]) for row in await cursor.fetchall()
            ]
        return {(delivery.state.id, delivery.state.generation): delivery for delivery in taken}


def _decode_rejection(value: bytes) -> Rejection:
    return msgspec.json.decode(as_json("notify.rejected", value), type=Rejection)


def _outbox_row(key: str, content: Content) -> Row:
    attachments = [
        {"filename": file.filename, "content_type": file.content_type, "size": len(file.content)}
        for file in content.attachments
    ]
    fallback = [replace(step, attachments=()) for step in content.fallback]
    return (
        *(key, content.tenant, content.to, content.subject, content.body, content.html),
        *(content.sender, content.reply_to, content.data, content.metadata),
        *(fallback or None, attachments or None),
    )


def _decoded(
    records: Iterable[KafkaRecord], decode: Callable[[bytes], T]
) -> Iterator[tuple[KafkaRecord, T]]:
    for record in records:
        try:
            yield record, decode(record.value or b"")
        except ValueError:
            place = {"topic": record.topic, "partition": record.partition, "offset": record.offset}
            log.error("projector.unreadable_record", **place)


def _latest(records: list[KafkaRecord], decode: Callable[[bytes], T]) -> dict[str, T | None]:
    """Each key's last row in a batch of changelog records, or None where it was deleted."""
    last = {record.key: record for record in records if is_row(record.key)}.values()
    rows: dict[str, T | None] = {(r.key or b"").decode(): None for r in last if r.value is None}
    for record, row in _decoded((record for record in last if record.value), decode):
        rows[(record.key or b"").decode()] = row
    return rows
