"""The `sqlite` backend: everything in one file."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from assay.config import Project
from assay.stores.opening import StoreSettings, note_store, parse_settings
from assay.stores.score_store import ScoreStore
from assay.stores.sql.database import SqlDatabase, upsert_sql
from assay.stores.sql.migrate import STORE_SCHEMA, Schema
from assay.stores.tables.schema import Row, Table
from assay.stores.tables.store import TableStore
from assay.stores.wal import BUSY_TIMEOUT_S, enable_wal

_ROWS_IN_A_STATEMENT = 64


class SqliteSettings(StoreSettings, frozen=True, kw_only=True):
    path: str = ".assay/scores.db"


def connect(settings: Mapping[str, Any], project: Project) -> ScoreStore:
    parsed = parse_settings(settings, SqliteSettings)
    database = SqliteDatabase(path := project.root / Path(parsed.path).expanduser())
    note_store(project, path, *(Path(f"{path}{part}") for part in ("-wal", "-shm", ".lock")))
    return TableStore(database, parsed.online_ttl_days)


class SqliteDatabase(SqlDatabase):
    """Opens the file, creating or migrating it. Unless `durable`, commits skip the fsync."""

    def __init__(self, path: Path, schema: Schema = STORE_SCHEMA, *, durable: bool = True) -> None:
        engine = sa.create_engine(
            sa.URL.create("sqlite", database=str(path)),
            connect_args={"timeout": BUSY_TIMEOUT_S, "isolation_level": None},
            pool_size=8,
            max_overflow=-1,
            pool_use_lifo=True,
        )
        super().__init__(engine, f"The SQLite store {path}")
        self._durable = durable
        # Threads queue here, since SQLite's own wait is a sleep and a retry.
        self._writing = threading.Lock()
        sa.event.listen(engine, "connect", self._configure)
        try:
            self._migrate(path, schema)
        except BaseException:
            self.close()
            raise

    def _configure(self, connection: Any, _record: object) -> None:
        connection.execute(f"PRAGMA synchronous = {'FULL' if self._durable else 'NORMAL'}")
        connection.execute("PRAGMA cache_size = -32768")
        connection.execute("PRAGMA wal_autocheckpoint = 8192")

    def _migrate(self, path: Path, schema: Schema) -> None:
        with self.errors():
            path.parent.mkdir(parents=True, exist_ok=True)
            with self.engine.connect() as connection:
                current = schema.is_current(connection)
                enable_wal(connection.connection.driver_connection)
        if not current:
            with self.transaction() as connection:
                schema.upgrade(connection)

    @contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        with self._writing, super().transaction() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def _upsert(self, connection: sa.Connection, table: Table, rows: list[Row]) -> None:
        """Many rows to a statement, since each one that fires a trigger keeps a journal."""
        size = _ROWS_IN_A_STATEMENT
        if whole := len(rows) - len(rows) % size:
            marks = ", ".join([f"({', '.join('?' * len(table.columns))})"] * size)
            values = [tuple(chain(*rows[at : at + size])) for at in range(0, whole, size)]
            connection.exec_driver_sql(upsert_sql(table, f"VALUES {marks}"), values)
        if rest := rows[whole:]:
            super()._upsert(connection, table, rest)
