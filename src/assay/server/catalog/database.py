"""Opens the catalog, on SQLite or PostgreSQL. Its times are microseconds since the epoch."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from assay.core.errors import StoreError
from assay.stores import Page
from assay.stores.sql.database import SqlDatabase
from assay.stores.sql.migrate import Schema
from assay.stores.sql.postgres import PostgresDatabase
from assay.stores.sql.sqlite import SqliteDatabase
from assay.stores.tables.queries import read_cursor, write_cursor
from assay.stores.tables.schema import Query

SQLITE_FILE = "service.db"

_SCHEMA = Schema(Path(__file__).with_name("migrations"), "assay_service_version")
_CLOCKS = {
    "sqlite": "CAST((julianday('now') - 2440587.5) * 86400000000 AS INTEGER)",
    "postgresql": "CAST(extract(epoch FROM clock_timestamp()) * 1000000 AS BIGINT)",
}
_Row = TypeVar("_Row")


def table(name: str, columns: str) -> sa.TableClause:
    return sa.table(f"assay_service_{name}", *map(sa.column, columns.split()))


def now() -> int:
    return time.time_ns() // 1000


_ORGS = table("orgs", "org")


class Catalog:
    def __init__(self, data: Path, url: str | None = None) -> None:
        try:
            data.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise StoreError(f"The data folder {data} cannot be made: {error.strerror}.") from None
        self.database: SqlDatabase = (
            PostgresDatabase(url, _SCHEMA) if url else SqliteDatabase(data / SQLITE_FILE, _SCHEMA)
        )
        self.read = self.database.read
        self.close = self.database.close
        self._dialect = self.database.engine.dialect.name
        self.clock = sa.literal_column(_CLOCKS[self._dialect], sa.BigInteger)
        """The database's time, on which replicas agree whatever their own clocks say."""

    @contextmanager
    def writing(self, org: str) -> Iterator[sa.Connection]:
        """A transaction that one org's other writers wait for, on any replica."""
        with self.database.transaction() as connection:
            connection.execute(self.upsert(_ORGS, "org", "org"), {"org": org})
            yield connection

    @contextmanager
    def streaming(self, query: Query) -> Iterator[Iterable[Sequence[Any]]]:
        """A query's rows, with only a few in memory at a time."""
        with (
            self.database.errors(),
            self.database.engine.connect() as connection,
            connection.execute(query.execution_options(yield_per=32)) as rows,
        ):
            yield rows

    def upsert(self, into: sa.TableClause, key: str, changing: str) -> sa.Insert:
        insert: Any = (sqlite if self._dialect == "sqlite" else postgresql).insert(into)
        changes = {name: insert.excluded[name] for name in changing.split()}
        statement: sa.Insert = insert.on_conflict_do_update(
            index_elements=key.split(), set_=changes
        )
        return statement

    def newest_first(
        self,
        query: Query,
        order: tuple[sa.ColumnClause[Any], sa.ColumnClause[Any]],
        limit: int,
        cursor: str | None,
        build: Callable[..., _Row],
    ) -> Page[_Row]:
        """A page in the order of a time, and then of a name."""
        if cursor is not None:
            query = query.where(sa.tuple_(*order) < sa.tuple_(*read_cursor(cursor, [int, str])))
        query = query.add_columns(*(column.label(None) for column in order))
        rows = self.read(query.order_by(*(column.desc() for column in order)).limit(limit + 1))
        return page_of(rows, limit, 2, build)


def page_of(
    rows: Sequence[Sequence[Any]], limit: int, cursor_width: int, build: Callable[..., _Row]
) -> Page[_Row]:
    """`rows` has one more than `limit` if there are more, and each ends with its cursor."""
    cursor = write_cursor(rows[limit - 1][-cursor_width:]) if len(rows) > limit else None
    return Page((build(*row[:-cursor_width]) for row in rows[:limit]), cursor)
