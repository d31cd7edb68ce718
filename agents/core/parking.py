"""Input records that cannot be read until something is fetched, such as a schema or certificate.

They are parked in the auxiliary table, so that they delay no other record and survive a restart.
"""

from agents.stores import PARKED_RECORDS
from delivery.decision import Context
from schemas.auxiliary import ParkedRecord
from schemas.vocabulary import Origin
from streams.client.connection import KafkaRecord
from streams.partition import Partition


def parked_name(record: KafkaRecord | ParkedRecord) -> str:
    return f"{record.topic}/{record.partition}/{record.offset:016x}"


def parked_origin(key: bytes | None) -> Origin | None:
    """The input record that a row of the auxiliary table holds, if it holds one."""
    if not key or not key.startswith(PARKED_RECORDS.prefix.encode()):
        return None
    topic, partition, offset = PARKED_RECORDS.name(key.decode()).split("/")
    return Origin(topic, int(partition), int(offset, 16))


def park(
    partition: Partition, record: KafkaRecord, context: Context, schema_id: int | None = None
) -> None:
    place = (record.topic, record.partition, record.offset)
    parked = ParkedRecord(
        context.now, *place, record.timestamp, record.value, None, tuple(record.headers), schema_id
    )
    PARKED_RECORDS.put(partition, parked_name(record), parked)
