"""Building a worker on Faust, Kafka, RocksDB, Postgres and the schema registry."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing
from functools import partial
from pathlib import Path
from random import Random

from agents.registry.client import RegistryClient
from agents.registry.writer_schemas import WriterSchemas
from agents.tables import CONSENT, POSITIONS_TABLE, by_changelog
from agents.worker import Worker
from configuration.setup import Setup
from projections.database import Databases
from projections.queries import match_provider_ids
from rate_limits.limiter import Limiter
from schemas.public_events import Encode
from streams.admin import Deployment
from streams.client.publisher import Publisher
from streams.clock import SYSTEM_CLOCK
from streams.faust_processor import FaustProcessor
from streams.replica import Replica
from streams.store.local_state import LocalState


@asynccontextmanager
async def open_worker(
    setup: Setup,
    deployment: Deployment,
    directory: Path,
    limiter: Limiter,
    databases: Databases,
    encode_public: Encode,
) -> AsyncIterator[Worker]:
    """No other running worker may have this directory."""
    kafka, registry, topics = setup.config.kafka, setup.config.schema_registry, setup.topics
    async with AsyncExitStack() as stack:
        state = stack.enter_context(closing(LocalState(directory / f"format-{deployment.format}")))
        schemas = None
        if registry:
            schemas = stack.enter_context(closing(WriterSchemas(RegistryClient(registry))))
        positions = topics.changelog(POSITIONS_TABLE.name)
        yield Worker(
            setup,
            processor=FaustProcessor(kafka, topics.group, state, by_changelog(topics), positions),
            publisher=await stack.enter_async_context(Publisher(kafka)),
            consent_replica=Replica(kafka, topics.changelog(CONSENT.name), CONSENT, state),
            limiter=limiter,
            match_provider_ids=partial(match_provider_ids, databases),
            writer_schemas=schemas,
            encode_public=encode_public,
            directory=directory,
            clock=SYSTEM_CLOCK,
            random=Random(),
        )
