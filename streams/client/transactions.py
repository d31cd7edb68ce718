"""Writing many records at once and, for a partition's owner, atomically."""

import asyncio
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from aiokafka import AIOKafkaProducer
from aiokafka.producer import sender

from schemas.config import Kafka
from streams.client.connection import abandon, client_options

Pairs = Iterable[tuple[bytes | None, bytes | None]]
# The broker aborts a transaction that is open for longer, which frees readers from a dead writer.
TRANSACTION_TIMEOUT = 10
_NO_HEADERS: list[tuple[str, bytes]] = []

# A transaction that begins while the last one's markers are being written is told to try again.
# That takes a millisecond or two, and aiokafka would wait twenty.
sender.BACKOFF_OVERRIDE = 0.003


def new_producer(kafka: Kafka, **options: Any) -> Any:
    return AIOKafkaProducer(
        **client_options(kafka),
        enable_idempotence=True,
        compression_type="snappy",  # aiokafka runs lz4 at its slowest level.
        max_batch_size=900_000,
        retry_backoff_ms=50,
        **options,
    )


async def write(
    producer: Any, records: Mapping[tuple[str, int], Pairs]
) -> dict[tuple[str, int], int]:
    """Each partition's last offset. Raises unless the broker acknowledged every record."""
    sent = []
    for place, pairs in records.items():
        topic, partition = place
        for batch in _batches(producer, pairs):
            result = await producer.send_batch(batch, topic, partition=partition)
            sent.append((place, batch.record_count(), result))
    written = await asyncio.gather(*(result for _, _, result in sent))
    return {
        place: first.offset + count - 1
        for (place, count, _), first in zip(sent, written, strict=True)
    }


def _batches(producer: Any, pairs: Pairs) -> Iterator[Any]:
    """Filled through aiokafka's compiled builder, since its wrapper adds two calls a record."""
    now = int(time.time() * 1000)
    batch, count = producer.create_batch(), 0
    append = batch._builder.append
    for key, value in pairs:
        while append(count, now, key, value, _NO_HEADERS) is None:
            batch._relative_offset = count
            yield batch
            batch, count = producer.create_batch(), 0
            append = batch._builder.append
        count += 1
    batch._relative_offset = count
    yield batch


class Transactor:
    """The one writer of a partition. Starting it fences every earlier one.

    It never aborts, and is never used again after an error: the next one's start does the abort.
    """

    def __init__(self, kafka: Kafka, transactional_id: str) -> None:
        self._producer = new_producer(
            kafka,
            transactional_id=transactional_id,
            transaction_timeout_ms=TRANSACTION_TIMEOUT * 1000,
        )
        # A request that went unanswered may still arrive, and a late commit would end the next
        # transaction halfway. So a producer that has lost one must be replaced.
        self.lost_a_request = False
        self._send = self._producer.client.send

    async def start(self) -> None:
        async with asyncio.timeout(TRANSACTION_TIMEOUT):
            await self._producer.start()
        self._producer.client.send = self._watched_send

    async def commit(self, records: Mapping[tuple[str, int], Pairs]) -> dict[tuple[str, int], int]:
        async with asyncio.timeout(TRANSACTION_TIMEOUT):
            await self._producer.begin_transaction()
            # aiokafka would commit even after a failed record, so `write` must check them first.
            offsets = await write(self._producer, records)
            await self._producer.commit_transaction()
        return offsets

    async def close(self) -> None:
        await abandon(self._producer)

    async def _watched_send(self, node: int, request: object, **options: Any) -> Any:
        try:
            return await self._send(node, request, **options)
        except Exception:
            self.lost_a_request |= isinstance(request, sender.EndTxnRequest)
            raise
