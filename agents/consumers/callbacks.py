"""The agent of `notify.webhooks`: from providers' callbacks to receipts and consent."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Any, cast

import msgspec
import structlog
from msgspec.structs import replace

from agents.core.context import LiveSetup, NewContext
from agents.core.parking import park, parked_name
from agents.core.router import Router
from agents.handlers.receipts import keep_until_matched
from agents.stores import PARKED_RECORDS
from agents.tables import CALLBACK_RETRIES
from delivery.decision import Context
from delivery.identity import notification_of
from delivery.signals import consent_commands, is_stop_or_start
from providers.base import BadCallback, LookUpFailed, NotYet, Provider
from schemas.auxiliary import ParkedRecord
from schemas.commands import ApplyReceipt, Command, Reject
from schemas.errors import describe_bug
from schemas.outcomes import Callback, ConsentSignal
from schemas.vocabulary import Evidence, Origin
from streams.back_pressure import BATCH_SIZE
from streams.client.connection import KafkaRecord
from streams.partition import CommitFuture, Partition
from streams.table import stamp_reached

log = structlog.get_logger()
_decode = msgspec.json.Decoder(Callback).decode
_RETRY_AFTER = timedelta(seconds=2)
_NO_NUMBER = "a STOP or START came from no valid phone number, so it changed nothing"


class CallbacksAgent:
    """Verifies each callback, and routes the receipts and changes of consent that it holds."""

    def __init__(
        self,
        partitions: Mapping[int, Partition],
        setup: LiveSetup,
        router: Router,
        new_context: NewContext,
    ) -> None:
        self._partitions, self._setup = partitions, setup
        self._router, self._new_context = router, new_context

    def __call__(self, partition: Partition, records: Sequence[KafkaRecord]) -> set[CommitFuture]:
        context = self._new_context()
        routed = set()
        for record in records:
            try:
                commands = self._commands(record, context)
            except NotYet:
                park(partition, record, context)
                continue
            for command in commands:
                if isinstance(command, ApplyReceipt) and command.notification_id is None:
                    keep_until_matched(partition, command, context)
                else:
                    routed.add(self._router.route(command, context))
        return routed

    async def unparked(self) -> AsyncIterator[tuple[Partition, Iterator[ParkedRecord]]]:
        until = stamp_reached(self._new_context().now.timestamp())
        for partition in list(self._partitions.values()):
            while partition.ready and (
                names := PARKED_RECORDS.take(partition, CALLBACK_RETRIES, BATCH_SIZE, until)
            ):
                due = filter(None, [PARKED_RECORDS.get(partition, name) for name in names])
                prepared = await asyncio.gather(*(self._prepare(partition, each) for each in due))
                yield partition, filter(None, prepared)

    def read_parked(
        self, partition: Partition, records: Sequence[ParkedRecord]
    ) -> set[CommitFuture]:
        return self(partition, cast(Sequence[KafkaRecord], records))

    async def _prepare(self, partition: Partition, parked: ParkedRecord) -> ParkedRecord | None:
        """Fetch what its provider needs to verify it. If that fails, it is left for later."""
        try:
            provider, callback = self._open(parked.value or b"")
            await provider.prepare(callback)
        except BadCallback:
            return parked  # Reading it again rejects it.
        except LookUpFailed as error:
            log.warning("callback.waiting", offset=parked.offset, cause=str(error))
            if partition.ready:
                later = replace(parked, retry_at=self._new_context().now + _RETRY_AFTER)
                PARKED_RECORDS.put(partition, parked_name(parked), later)
            return None
        return parked

    def _commands(self, record: KafkaRecord, context: Context) -> list[Command]:
        code, origin = "invalid_callback", Origin(record.topic, record.partition, record.offset)
        try:
            return list(self._read(record.value or b"", origin, context))
        except NotYet:
            raise
        except BadCallback as refusal:
            cause = str(refusal)
        except Exception as error:
            code, cause = "internal_error", f"A fault in Notify ({describe_bug(error)})."
            log.error("callback.failed", offset=record.offset, cause=cause)
        return [Reject(origin, code, cause)]

    def _open(self, value: bytes) -> tuple[Provider[Any], Callback]:
        try:
            callback = _decode(value)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise BadCallback(f"the record is not a callback: {error}") from None
        if callback.received_at.tzinfo is None:
            raise BadCallback("received_at: needs a UTC offset")
        provider = self._setup.current.providers.get((callback.tenant, callback.provider))
        if provider is None:
            raise BadCallback("the configuration has no such tenant and provider")
        if not all(map(str.islower, callback.headers)):
            callback = replace(
                callback, headers={k.lower(): v for k, v in callback.headers.items()}
            )
        return provider, callback

    def _read(self, value: bytes, origin: Origin, context: Context) -> Iterator[Command]:
        provider, callback = self._open(value)
        tenant, name = callback.tenant, callback.provider
        # Users' own edges write this topic too, so nothing in it is taken on trust.
        provider.verify(callback)
        received_at = min(callback.received_at, context.now)
        for event in provider.parse(callback):
            if not isinstance(event, ConsentSignal):
                target = event.reference and notification_of(event.reference)
                yield ApplyReceipt(target, tenant, name, event, Evidence.RECEIPT)
            elif commands := consent_commands(event, tenant, name, received_at, context.policy):
                yield from commands
            elif is_stop_or_start(event):
                yield Reject(origin, "invalid_callback", _NO_NUMBER, tenant=tenant)
