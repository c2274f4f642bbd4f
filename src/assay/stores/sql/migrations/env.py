"""Alembic's entry point. `Schema.upgrade` supplies the connection and its transaction."""

from alembic import context

_given = context.config.attributes
context.configure(connection=_given["connection"], version_table=_given["table"])
context.run_migrations()
