"""Reading and writing the tenants' histories, in the `notify.deployment` topic."""

import asyncio
from dataclasses import dataclass, field

import msgspec

from configuration.tenant_history import TenantHistory, Tenants, without_dbpool
from schemas.config import Config
from schemas.errors import NotifyError
from streams.client.connection import explained
from streams.client.publisher import Publisher
from streams.client.reader import Reader
from streams.topics import Topics

_TENANT, _CONFIGURATION = "tenant/", "configuration/"
_WRITE_TIMEOUT = 20
_decode = msgspec.json.Decoder(TenantHistory).decode


@dataclass
class RecordedConfigurations:
    tenants: dict[str, TenantHistory] = field(default_factory=dict)  # All records, merged.
    last_written: dict[str, TenantHistory] = field(default_factory=dict)  # What compaction keeps.
    fingerprints: set[str] = field(default_factory=set)  # Of every configuration so far.


async def read_history(config: Config) -> RecordedConfigurations:
    history = RecordedConfigurations()
    with explained(config.kafka):
        async with Reader(config.kafka, {(Topics(config).deployment, 0): 0}, wait_ms=20) as reader:
            async for records in reader.until(await reader.ends()):
                for record in records:
                    key = (record.key or b"").decode(errors="replace")
                    if key.startswith(_CONFIGURATION):
                        history.fingerprints.add(key.removeprefix(_CONFIGURATION))
                    elif key.startswith(_TENANT) and record.value:
                        tenant = key.removeprefix(_TENANT)
                        last = history.last_written[tenant] = _decode(record.value)
                        history.tenants[tenant] = history.tenants.get(tenant, last).merged(last)
    return history


async def write_history(
    config: Config, history: RecordedConfigurations, wanted: Tenants, fingerprint: str | None = None
) -> None:
    """Write what differs from `history`, and then whatever a writer at the same moment added."""
    while True:
        records = {
            _TENANT + tenant: msgspec.json.encode(record)
            for tenant, record in wanted.items()
            if record != history.last_written.get(tenant)
        }
        # Last, so that a write that is cut short is made again.
        if fingerprint and fingerprint not in history.fingerprints:
            records[_CONFIGURATION + fingerprint] = b"{}"
        if not records:
            return
        await _publish(config, records)
        history = await read_history(config)
        wanted = history.tenants


async def forget_dbpool(config: Config, dbpool: str) -> None:
    """Record that a database is destroyed, or goes by another name, so `erase` stops asking."""
    history = await read_history(config)
    if dbpool in config.dbpools:
        raise NotifyError(f"dbpools.{dbpool}: is still configured.", "Remove it first.")
    if not any(dbpool in tenant.dbpools for tenant in history.tenants.values()):
        raise NotifyError(f"No tenant has had a dbpool named {dbpool}.", "Check the name.")
    wanted = {tenant: without_dbpool(held, dbpool) for tenant, held in history.tenants.items()}
    await write_history(config, history, wanted)


async def _publish(config: Config, records: dict[str, bytes]) -> None:
    topic = Topics(config).deployment
    try:
        async with asyncio.timeout(_WRITE_TIMEOUT), Publisher(config.kafka) as publisher:
            for key, value in records.items():
                publisher.publish(topic, 0, key, value)
            await publisher.flush()
    except TimeoutError:
        raise NotifyError(
            f"Kafka did not confirm a write to {topic}.",
            "Check that it is running, and that this principal may write to that topic.",
        ) from None
