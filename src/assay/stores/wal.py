"""What every SQLite file here needs, with no more than the standard driver imported."""

import sqlite3
import time
from pathlib import Path
from typing import Any

BUSY_TIMEOUT_S = 60.0

# The driver's own errors, such as text that is not UTF-8, have the code 0.
_DAMAGE = (0, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


def _primary_code(error: BaseException | None) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def enable_wal(connection: Any) -> None:
    """SQLite does not wait for its lock on this one statement, so the waiting is done here."""
    deadline = time.monotonic() + BUSY_TIMEOUT_S
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL").fetchall()
            return
        except sqlite3.OperationalError as error:
            if _primary_code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def is_damage(error: BaseException | None) -> bool:
    """Whether an error says that the file is corrupt, or has lost a table."""
    return isinstance(error, sqlite3.DatabaseError) and _primary_code(error) in _DAMAGE


def remove_database(path: Path) -> None:
    for suffix in ("", "-wal", "-shm"):
        path.with_name(path.name + suffix).unlink(missing_ok=True)
