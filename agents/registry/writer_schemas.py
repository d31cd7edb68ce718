"""What a worker has learnt from the schema registry, and when to ask it again."""

import asyncio
import time
from collections.abc import Collection
from dataclasses import dataclass

import structlog

from agents.registry.client import RegistryClient, RegistryUnavailable, pause_after
from schemas.avro_requests import Writer

log = structlog.get_logger()
_IDS_AT_ONCE = 32


@dataclass(slots=True)
class _Lookup:
    asked_at: float = 0
    denied_at: float = 0
    missing_at: float = 0


class WriterSchemas:
    """A cache of the registry's schemas, which asks less often while the registry is down."""

    def __init__(self, client: RegistryClient) -> None:
        self._client = client
        self.known: dict[int, Writer] = {}  # An id never changes its meaning.
        self._lookups: dict[int, _Lookup] = {}
        self._failures = 0
        self._next_round = 0.0

    def missing_at(self, schema_id: int) -> float:
        """Records that were read before this time name an id that does not exist.

        It takes two denials, since a registry's replica can lag. And it says nothing of later
        records, since the id may have been given out meanwhile.
        """
        return self._lookups.get(schema_id, _Lookup()).missing_at

    async def learn(self, wanted: Collection[int]) -> None:
        """Ask once for each id, if a round is due. A round's schemas become known together, so
        that records which waited for different ones keep their order."""
        lookups = self._lookups = {
            id: self._lookups.get(id) or _Lookup() for id in wanted if id not in self.known
        }
        ids = sorted(lookups, key=lambda id: lookups[id].asked_at)[:_IDS_AT_ONCE]
        if not ids or (lookups[ids[0]].asked_at and time.monotonic() < self._next_round):
            return
        began = time.time()
        results = await self._fetch_all(ids)
        failed = [id for id in ids if isinstance(results[id], RegistryUnavailable)]
        if 0 < len(failed) < len(ids):  # The outage may have ended during the round.
            results |= await self._fetch_all(failed)
        for id, result in results.items():
            lookup = lookups[id]
            lookup.asked_at = began
            if result is None:
                lookup.missing_at, lookup.denied_at = lookup.denied_at, began
            elif not isinstance(result, RegistryUnavailable):
                self.known[id] = result
        down = any(isinstance(result, RegistryUnavailable) for result in results.values())
        self._failures = self._failures + 1 if down else 0
        self._next_round = time.monotonic() + pause_after(self._failures or 2)

    def close(self) -> None:
        self._client.close()

    async def _fetch_all(self, ids: list[int]) -> dict[int, Writer | RegistryUnavailable | None]:
        return dict(zip(ids, await asyncio.gather(*map(self._fetch, ids)), strict=True))

    async def _fetch(self, schema_id: int) -> Writer | RegistryUnavailable | None:
        try:
            return await self._client.fetch(schema_id)
        except RegistryUnavailable as error:
            log.warning("schema_registry.unavailable", schema_id=schema_id, cause=str(error))
            return error
