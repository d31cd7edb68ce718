"""Versioned migrations, embedded in the package."""

from importlib.resources import files

from projections.database import Connection, Database
from schemas.errors import NotifyError
from schemas.vocabulary import Record

_LOCK = 0x6E6F74696679  # "notify"
_CREATE_VERSION_TABLE = """CREATE TABLE IF NOT EXISTS schema_migration (
    version integer PRIMARY KEY, name text NOT NULL, applied_at timestamptz NOT NULL DEFAULT now()
)"""


class Migration(Record):
    version: int
    name: str
    sql: str


def migrations() -> list[Migration]:
    return [
        Migration(int(file.name[:4]), file.name.removesuffix(".sql"), file.read_text())
        for file in sorted((files("projections") / "migrations").iterdir(), key=str)
    ]


async def pending(connection: Connection) -> list[Migration]:
    known = migrations()
    cursor = await connection.execute("SELECT to_regclass('schema_migration') AS version_table")
    if not any(row["version_table"] for row in await cursor.fetchall()):
        return known
    cursor = await connection.execute("SELECT version FROM schema_migration")
    applied = {row["version"] for row in await cursor.fetchall()}
    if applied - {migration.version for migration in known}:
        raise NotifyError("The database was migrated by a newer Notify.", "Upgrade Notify.")
    return [migration for migration in known if migration.version not in applied]


async def migrate_database(database: Database, *, apply: bool) -> list[Migration]:
    """What was pending. Of two calls at once, one applies it all and the other finds nothing."""
    async with database.connect() as connection, connection.transaction():
        await connection.execute("SELECT pg_advisory_xact_lock(%s)", [_LOCK])
        steps = await pending(connection)
        if apply and steps:
            await connection.execute(_CREATE_VERSION_TABLE)
            for step in steps:
                await connection.execute(step.sql)
                await connection.execute(
                    "INSERT INTO schema_migration VALUES (%s, %s)", [step.version, step.name]
                )
    return steps
