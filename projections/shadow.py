"""A rebuild's own copy of the tables, and making the live ones equal to it.

Users attach views and grants to the live tables, so those are corrected and never swapped.
"""

from datetime import datetime
from typing import LiteralString

from psycopg.errors import InsufficientPrivilege
from psycopg.sql import SQL, Identifier

from projections.batch import TARGETS
from projections.bulk import CopyTarget
from projections.database import REBUILD_QUERIES, Connection
from schemas.errors import NotifyError
from schemas.vocabulary import Record

SHADOW = Identifier("notify_rebuild")
_CREATE = """CREATE UNLOGGED TABLE {shadow}.{table} (LIKE {table}, PRIMARY KEY ({key}))"""
_REMOVE = """DELETE FROM {table} AS live
    WHERE NOT EXISTS (SELECT FROM {shadow}.{table} AS rebuilt WHERE {same_key})"""
_CORRECT = """UPDATE {table} AS live SET ({columns}) = ROW(rebuilt.*)
    FROM {shadow}.{table} AS rebuilt
    WHERE {same_key} AND ROW(live.*) IS DISTINCT FROM ROW(rebuilt.*)"""
_ADD = """INSERT INTO {table} SELECT * FROM {shadow}.{table} AS rebuilt
    WHERE NOT EXISTS (SELECT FROM {table} AS live WHERE {same_key})"""


class TableDifference(Record):
    removed: int
    corrected: int
    added: int


async def create_shadow(live: Connection) -> None:
    await drop_shadow(live)  # A crash leaves one behind.
    try:
        await live.execute(SQL("CREATE SCHEMA {}").format(SHADOW))
    except InsufficientPrivilege:
        raise NotifyError(
            "A rebuild works in a schema of its own, which this database user may not create.",
            "GRANT CREATE ON DATABASE to the user, and run it again.",
        ) from None
    for target in TARGETS:
        await _run(live, _CREATE, target)


async def drop_shadow(live: Connection) -> None:
    await live.execute(SQL("DROP SCHEMA IF EXISTS {} CASCADE").format(SHADOW))


async def keep_older_rows(
    live: Connection, log: datetime | None, rejected: datetime | None
) -> None:
    """Copy in the live rows whose first events Kafka may have lost.

    The replay replaces those that the log fully covers, and applies later events to the rest.
    """
    statement = SQL(REBUILD_QUERIES["keep_older_than_kafka"]).format(shadow=SHADOW)
    await live.execute(statement, {"log": log, "rejected": rejected})


async def merge(live: Connection, target: CopyTarget) -> TableDifference:
    """It writes only the rows that differ."""
    await _run(live, "ANALYZE {shadow}.{table}", target)
    return TableDifference(*[await _run(live, step, target) for step in (_REMOVE, _CORRECT, _ADD)])


async def _run(live: Connection, statement: LiteralString, target: CopyTarget) -> int:
    table, key = Identifier(target.name), list(map(Identifier, target.key))
    empty = await live.execute(SQL("SELECT * FROM {} LIMIT 0").format(table))
    composed = SQL(statement).format(
        shadow=SHADOW,
        table=table,
        key=SQL(", ").join(key),
        columns=SQL(", ").join(Identifier(column.name) for column in empty.description or ()),
        same_key=SQL(" AND ").join(SQL("live.{0} = rebuilt.{0}").format(name) for name in key),
    )
    return (await live.execute(composed)).rowcount
