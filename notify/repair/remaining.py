"""What still suppresses an address, after some of its suppressions were lifted."""

import asyncio

from notify.client.operations import HashedAddress
from notify.repair.projected import projected
from projections.database import Databases
from projections.queries import Found, suppressions
from schemas.errors import NotifyError
from streams.topics import TableName, Topics

_TIMEOUT = 3


async def still_suppressed(databases: Databases, recipient: HashedAddress) -> list[Found] | None:
    """None if Postgres is down or behind, which must not fail the lift."""
    config, database = databases.config, databases.of(recipient.tenant)
    try:
        async with asyncio.timeout(_TIMEOUT):
            await projected(config, database, topics=[Topics(config).changelog(TableName.CONSENT)])
            return await suppressions(database, recipient.tenant, address=recipient.address)
    except (NotifyError, TimeoutError):
        return None
