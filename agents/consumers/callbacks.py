"""The agent of `notify.webhooks`: from providers' callbacks to receipts and consent."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import structlog
from msgspec.structs import replace

from agents.core.environment import Environment
from agents.core.parking import park
from agents.core.router import Router
from agents.timers.unmatched_receipts import keep_unmatched
from delivery.decision import Context
from delivery.identity import notification_of
from delivery.signals import consent_commands, is_stop_or_start
from providers.base import BadCallback, LookUpFailed, NotYet, Provider
from schemas.commands import ApplyReceipt, Command, Reject
from schemas.errors import describe_bug
from schemas.outcomes import Callback, ConsentSignal
from schemas.vocabulary import Evidence, Origin
from streams.client.connection import KafkaRecord
from streams.partition import CommitFuture, Partition

log = structlog.get_logger()
_decode = msgspec.json.Decoder(Callback).decode
_UNHEARD = "a STOP or START came from no valid phone number, so it changed nothing"


class Callbacks:
    def __init__(self, environment: Environment, router: Router) -> None:
        self._environment, self._router = environment, router

    def __call__(self, partition: Partition, records: Sequence[KafkaRecord]) -> set[CommitFuture]:
        context = self._environment.context()
        handed = set()
        for record in records:
            try:
                commands = self._commands(record, context)
            except NotYet:
                park(partition, record, context)
                continue
            for command in commands:
                if isinstance(command, ApplyReceipt) and command.notification_id is None:
                    keep_unmatched(partition, command, context)
                else:
                    handed.add(self._router.send(command, context))
        return handed

    async def prepare(self, record: KafkaRecord) -> bool:
        try:
            provider, callback = self._open(record.value or b"")
            await provider.prepare(callback)
        except BadCallback:
            return True  # Reading it again rejects it.
        except LookUpFailed as error:
            log.warning("callback.waiting", offset=record.offset, cause=str(error))
            return False
        return True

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
        provider = self._environment.setup.providers.get((callback.tenant, callback.provider))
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
        for news in provider.parse(callback):
            if not isinstance(news, ConsentSignal):
                target = news.reference and notification_of(news.reference)
                yield ApplyReceipt(target, tenant, name, news, Evidence.RECEIPT)
            elif commands := consent_commands(news, tenant, name, received_at, context.policy):
                yield from commands
            elif is_stop_or_start(news):
                yield Reject(origin, "invalid_callback", _UNHEARD, tenant=tenant)
