"""Writing many rows at once, through COPY."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from psycopg.sql import SQL, Identifier

from projections.database import QUERIES, Connection

Row = Sequence[Any]
_REPLACE = SQL("{0} = excluded.{0}")
_APPEND = SQL("{0} = {1}.{0} || excluded.{0}")


class CopyTarget(NamedTuple):
    """A table, whose rows are given in the order of its columns."""

    name: str
    key: tuple[str, ...]
    appended: tuple[str, ...] = ()  # JSON arrays, which a later row extends.


class BulkWriter:
    """Inserts, upserts and deletes rows in bulk on one connection."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._columns: dict[str, dict[str, int]] = {}
        self.expect_conflicts = False

    async def insert(self, target: CopyTarget, rows: Collection[Row]) -> None:
        """For new rows. They exist already only if the projector's offsets have been lost."""
        if rows and self.expect_conflicts:
            await self.upsert(target._replace(appended=()), rows)
        elif rows:
            await self._copy(target, target.name, rows)

    async def upsert(
        self, target: CopyTarget, rows: Collection[Row], *, replace: bool = True
    ) -> None:
        if not rows:
            return
        staging = f"staged_{target.name}"
        await self._copy(target, staging, rows)
        table = Identifier(target.name)
        assignments = SQL(", ").join(
            (_APPEND if name in target.appended else _REPLACE).format(Identifier(name), table)
            for name in self._columns[target.name]
            if name not in target.key
        )
        await self._connection.execute(
            SQL("INSERT INTO {} SELECT * FROM {} ON CONFLICT ({}) DO {}").format(
                table,
                Identifier(staging),
                SQL(", ").join(map(Identifier, target.key)),
                SQL("UPDATE SET {}").format(assignments) if replace else SQL("NOTHING"),
            )
        )
        if self.expect_conflicts:  # One transaction may then stage the same table twice.
            await self._connection.execute(SQL("DELETE FROM {}").format(Identifier(staging)))

    async def delete(self, target: CopyTarget, first_keys: Collection[str]) -> None:
        if first_keys:
            statement = SQL("DELETE FROM {} WHERE {} = ANY(%s)")
            await self._connection.execute(
                statement.format(Identifier(target.name), Identifier(target.key[0])),
                [list(first_keys)],
            )

    async def prepare(self, *targets: CopyTarget) -> None:
        # A table that is filling quickly has no statistics yet, and would be scanned whole.
        await self._connection.execute("SET enable_seqscan = off; SET jit = off")
        await self._connection.execute(QUERIES["compress_quickly"])
        for target in targets:
            table, staging = Identifier(target.name), Identifier(f"staged_{target.name}")
            cursor = await self._connection.execute(SQL("SELECT * FROM {} LIMIT 0").format(table))
            self._columns[target.name] = {c.name: c.type_code for c in cursor.description or ()}
            await self._connection.execute(
                SQL("CREATE TEMP TABLE {} (LIKE {}) ON COMMIT DELETE ROWS").format(staging, table)
            )

    async def _copy(self, target: CopyTarget, into: str, rows: Collection[Row]) -> None:
        statement = SQL("COPY {} FROM STDIN (FORMAT BINARY)").format(Identifier(into))
        async with self._connection.cursor() as cursor, cursor.copy(statement) as copy:
            copy.set_types(list(self._columns[target.name].values()))
            for row in rows:
                await copy.write_row(row)
