"""SQLite and PostgreSQL, through SQLAlchemy and Alembic."""
