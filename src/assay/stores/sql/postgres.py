"""The `postgres` backend."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from zlib import crc32

import sqlalchemy as sa

from assay.config import Project
from assay.core.lazy import require_extra
from assay.stores.addresses import parse_address
from assay.stores.contract import ScoreStore
from assay.stores.opening import StoreSettings, parse_settings
from assay.stores.sql.database import SqlDatabase, upsert_sql, values_sql
from assay.stores.sql.migrate import STORE_SCHEMA, Schema
from assay.stores.tables.schema import Row, Table
from assay.stores.tables.store import TableStore

_SCHEMES = ("postgresql", "postgres", "postgresql+psycopg")
# A URL's own parameters override these. They bound the wait for a server that has gone silent.
_CONNECTION = {
    "connect_timeout": "5",
    "tcp_user_timeout": "30000",
    "keepalives_idle": "30",
    "client_encoding": "utf8",
    "application_name": "assay",
}
_COPY_FROM_ROWS = 100


class PostgresSettings(StoreSettings, frozen=True, kw_only=True):
    url: str
    password: str | None = None


def connect(settings: Mapping[str, Any], project: Project) -> ScoreStore:
    parsed = parse_settings(settings, PostgresSettings)
    database = PostgresDatabase(parsed.url, password=parsed.password)
    return TableStore(database, parsed.online_ttl_days)


class PostgresDatabase(SqlDatabase):
    """Connects, and creates or migrates the schema."""

    def __init__(
        self, url: str, schema: Schema = STORE_SCHEMA, *, password: str | None = None
    ) -> None:
        require_extra("psycopg", "postgres", "A PostgreSQL store")
        address = parse_address(url, _SCHEMES, password)
        target = sa.URL.create(
            "postgresql+psycopg",
            *(address.user, address.password, address.host, address.port, address.database),
            query=_CONNECTION | address.options,
        )
        engine = sa.create_engine(
            target,
            pool_pre_ping=True,
            pool_size=8,
            hide_parameters=True,
            # A prepared statement's generic plan ignores the filter's values, and poolers
            # such as PgBouncer may not keep it.
            connect_args={"prepare_threshold": None},
        )
        super().__init__(engine, f"The PostgreSQL store {address.public}")
        try:
            self._migrate(schema)
        except BaseException:
            self.close()
            raise

    def _migrate(self, schema: Schema) -> None:
        with self.transaction() as connection:
            if schema.is_current(connection):
                return
        with self.transaction() as connection:
            lock = sa.func.pg_advisory_xact_lock(crc32(schema.version_table.encode()))
            connection.execute(sa.select(lock))
            schema.upgrade(connection)

    @contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        with self.errors(), self.engine.begin() as connection:
            yield connection

    def _upsert(self, connection: sa.Connection, table: Table, rows: list[Row]) -> None:
        if len(rows) < _COPY_FROM_ROWS:
            connection.exec_driver_sql(values_sql(table, "%s"), rows)
            return
        staging, columns = f"new_{table.name}", ", ".join(table.columns)
        driver: Any = connection.connection.driver_connection
        with driver.cursor() as cursor:
            cursor.execute(f"CREATE TEMPORARY TABLE {staging} (LIKE {table.name}) ON COMMIT DROP")
            cursor.execute(f"SELECT {columns} FROM {staging}")
            types = [column.type_code for column in cursor.description]
            with cursor.copy(f"COPY {staging} ({columns}) FROM STDIN (FORMAT BINARY)") as copy:
                copy.set_types(types)
                for row in rows:
                    copy.write_row(row)
            cursor.execute(upsert_sql(table, f"SELECT {columns} FROM {staging}"))
