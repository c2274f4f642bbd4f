"""Brings a database's schema up to date."""

import threading
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa

from assay.core.errors import StoreError

_ENVIRONMENT = Path(__file__).with_name("migrations")
# Alembic keeps the migration in progress in module globals.
_ALEMBIC_LOCK = threading.Lock()


class NewerSchemaError(StoreError):
    def __init__(self, found: object, known: object) -> None:
        super().__init__(
            f"The store has schema version {found}, and this version of Assay knows up to "
            f"{known}. Nothing was changed. Upgrade Assay."
        )


class Schema(NamedTuple):
    """A chain of Alembic revisions, in files named `0001_what_it_does.py` and so on."""

    versions: Path
    version_table: str

    def is_current(self, connection: sa.Connection) -> bool:
        """It only reads, and refuses a database that a newer Assay has written."""
        if not sa.inspect(connection).has_table(self.version_table):
            return False
        known = sorted(path.name[:4] for path in self.versions.glob("[0-9]*.py"))
        query = sa.select(sa.column("version_num", sa.Text)).select_from(
            sa.table(self.version_table)
        )
        found = connection.scalar(query)
        if found is not None and found not in known:
            raise NewerSchemaError(found, known[-1])
        return bool(found == known[-1])

    def upgrade(self, connection: sa.Connection) -> None:
        """Call it in a transaction that keeps other processes out."""
        from alembic import command
        from alembic.config import Config

        if self.is_current(connection):
            return
        config = Config(attributes={"connection": connection, "table": self.version_table})
        config.set_main_option("script_location", str(_ENVIRONMENT).replace("%", "%%"))
        config.set_main_option("path_separator", "newline")
        config.set_main_option("version_locations", str(self.versions).replace("%", "%%"))
        with _ALEMBIC_LOCK:
            command.upgrade(config, "head")


STORE_SCHEMA = Schema(_ENVIRONMENT / "versions", "assay_store_version")
