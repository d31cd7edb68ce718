"""A temporary SQLite file, so that memory does not grow with history."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

from schemas.errors import NotifyError


@contextmanager
def scratch(schema: str) -> Iterator[sqlite3.Connection]:
    """SQLite unlinks the file as it makes it, so even a killed process leaves nothing behind."""
    try:
        with closing(sqlite3.connect("")) as database:
            database.executescript(f"PRAGMA journal_mode=OFF; PRAGMA cache_size=-16000; {schema}")
            yield database
    except sqlite3.OperationalError as error:
        raise NotifyError(
            f"The temporary file could not be written: {error}.",
            "Set TMPDIR to a folder with room for one partition of the log.",
        ) from error
