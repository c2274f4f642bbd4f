"""What SQLite and PostgreSQL share."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import SQLAlchemyError

from assay.core.errors import StoreError
from assay.core.redaction import redact
from assay.stores.tables.schema import Query, Row, Table, Writes


class SqlDatabase:
    """A pool of connections. `engine`, `transaction` and `errors` serve other schemas too."""

    keeps_hourly_totals = True

    def __init__(self, engine: sa.Engine, description: str) -> None:
        self.engine = engine
        self.description = description

    @contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        """A transaction that may write. Failures come out as `StoreError`."""
        with self.errors(), self.engine.begin() as connection:
            yield connection

    @contextmanager
    def errors(self) -> Iterator[None]:
        """Turn the database's failures into a `StoreError` that holds no password or data."""
        try:
            yield
        except (SQLAlchemyError, OSError, self.engine.dialect.loaded_dbapi.Error) as error:
            cause = getattr(error, "orig", None) or error
            problem = str(cause).strip().partition("\n")[0]
            raise StoreError(redact(f"{self.description} cannot be used: {problem}")) from cause

    def read(self, query: Query) -> Sequence[Sequence[Any]]:
        with self.errors(), self.engine.connect() as connection:
            return connection.execute(query).all()

    def write(self, writes: Writes) -> None:
        tables = sorted((table for table in writes if writes[table]), key=lambda table: table.name)
        prepared = [(table, table.winners(writes[table])) for table in tables]
        if prepared:
            with self.transaction() as connection:
                for table, rows in prepared:
                    self._upsert(connection, table, rows)

    def _upsert(self, connection: sa.Connection, table: Table, rows: list[Row]) -> None:
        marks = ["?" if self.engine.dialect.paramstyle == "qmark" else "%s"] * len(table.columns)
        connection.exec_driver_sql(upsert_sql(table, f"VALUES ({', '.join(marks)})"), rows)

    def delete(self, doomed: Mapping[Table, sa.ColumnElement[bool]]) -> None:
        with self.transaction() as connection:
            for table in sorted(doomed, key=lambda table: table.name):  # As writers lock them.
                connection.execute(sa.delete(table.clause).where(doomed[table]))

    def close(self) -> None:
        self.engine.dispose()


@cache
def upsert_sql(table: Table, source: str) -> str:
    """Written as text, since the drivers' bulk paths take tuples far faster than SQLAlchemy's."""
    updates = ", ".join(f"{name} = excluded.{name}" for name in table.columns[len(table.key) :])
    return (
        f"INSERT INTO {table.name} ({', '.join(table.columns)}) {source} "
        f"ON CONFLICT ({', '.join(table.key)}) DO UPDATE SET {updates} "
        f"WHERE excluded.version >= {table.name}.version"
    )
