"""Postgres's `suppression` and `pause` tables, compared with the consent table."""

import sqlite3
from collections.abc import Callable, Iterator
from datetime import datetime
from itertools import groupby
from operator import itemgetter

import msgspec
from psycopg.rows import tuple_row

from agents.tables import CONSENT
from delivery.consent import RULE_PREFIX
from delivery.identity import Hasher, home_partition
from notify.verify.postgres import Snapshot
from notify.verify.report import Discrepancy, Kind, Report
from projections.database import Connection
from schemas.config import Config
from schemas.consent import ConsentRow, PauseRow, RecipientRow
from streams.topics import Topics

# Rows are kept as keyed hashes, since they hold addresses.
SCHEMA = """
CREATE TABLE consent_stored (partition, key, pool, tenant, digest);
CREATE TABLE consent_expected (partition, key, position, tenant, digests,
                               PRIMARY KEY (partition, key)) WITHOUT ROWID;
"""
# Each starts with the key, and the tenant whose database has the row. A pause is in them all.
_QUERIES = (
    "SELECT recipient_hash, tenant, reason, scope, category, address, source, created_at,"
    " expires_at FROM suppression",
    "SELECT key, NULL, tenant, channel, provider, reason, paused_at FROM pause",
)
_BY_KEY = """
SELECT partition, key, NULL, tenant, digests, position FROM consent_expected
UNION ALL SELECT partition, key, pool, tenant, digest, NULL FROM consent_stored
ORDER BY partition, key"""
_PAGE = 2000
_Row = tuple[object, ...]


class ProjectedConsent:
    """Compares each key that a database has projected to its last change."""

    def __init__(self, config: Config, database: sqlite3.Connection) -> None:
        self._database, self._partitions = database, config.kafka.partitions
        self._changelog = Topics(config).changelog(CONSENT.name)
        self._hasher = Hasher(config.hash_key.get_secret_value())

    async def copy(self, connection: Connection, pool: str, on_rows: Callable[[int], None]) -> None:
        for query in _QUERIES:
            async with connection.cursor("verify", binary=True, row_factory=tuple_row) as cursor:
                await cursor.execute(query)
                while rows := await cursor.fetchmany(_PAGE):
                    self._database.executemany(
                        "INSERT INTO consent_stored VALUES (?, ?, ?, ?, ?)",
                        [
                            (
                                home_partition(r[0], self._partitions),
                                r[0],
                                pool,
                                r[1],
                                self._hash(r),
                            )
                            for r in rows
                        ],
                    )
                    on_rows(len(rows))

    def expect(self, partition: int, key: str, offset: int, row: ConsentRow | None) -> None:
        tenant = row.tenant if isinstance(row, RecipientRow) else None
        digests = " ".join(map(self._hash, _columns(key, row)))
        self._database.execute(
            "INSERT OR REPLACE INTO consent_expected VALUES (?, ?, ?, ?, ?)",
            (partition, key, offset, tenant, digests),
        )

    def conclude(self, snapshot: Snapshot, report: Report) -> None:
        for (partition, key), group in groupby(self._database.execute(_BY_KEY), itemgetter(0, 1)):
            offset, owner, expected = -1, None, set()
            stored: dict[str, set[str]] = {pool: set() for pool in snapshot.offsets}
            for _, _, pool, tenant, digests, position in group:
                if pool is None:
                    offset, owner, expected = position, tenant, set(digests.split())
                elif not (tenant and snapshot.may_be_left_in(pool, tenant)):
                    stored[pool].add(digests)
            home = snapshot.dbpool(owner) if owner else None
            table = "pause" if key.startswith(RULE_PREFIX) else "suppression"
            for pool, held in stored.items():
                wanted = expected if owner is None or pool == home else set()
                if wanted == held:
                    continue
                if offset >= snapshot.offsets[pool].get((self._changelog, partition), 0):
                    report.waiting["consent_behind_in_postgres"] += 1
                else:
                    detail = f"dbpools.{pool}: {table} {_difference(wanted, held)}"
                    report.add(Discrepancy(Kind.POSTGRES_CONSENT_DIFFERS, key, detail))

    def _hash(self, row: _Row) -> str:
        columns = [each.timestamp() if isinstance(each, datetime) else each for each in row]
        return self._hasher.digest(msgspec.json.encode(columns))


def _difference(wanted: set[str], held: set[str]) -> str:
    if held < wanted:
        return "lacks a row that the consent table has"
    return "has a row that the consent table does not"


def _columns(key: str, row: ConsentRow | None) -> Iterator[_Row]:
    if isinstance(row, PauseRow):
        switch = row.switch
        yield key, None, switch.tenant, switch.channel, switch.provider, row.reason, row.at
    elif isinstance(row, RecipientRow):
        for entry in row.suppressions:
            if not entry.lifted:
                ban = entry.reason, entry.scope or "all", entry.category or ""
                yield key, row.tenant, *ban, row.address, entry.source, entry.at, entry.expires_at
