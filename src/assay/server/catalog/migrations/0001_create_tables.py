"""Create the service's tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def _texts(names: str, *, key: bool = False) -> list[sa.Column[str]]:
    return [sa.Column(name, _TEXT, primary_key=key, nullable=False) for name in names.split()]


def _numbers(names: str) -> list[sa.Column[int]]:
    return [sa.Column(name, sa.BigInteger(), nullable=False) for name in names.split()]


def upgrade() -> None:
    op.create_table("assay_service_orgs", *_texts("org", key=True))
    op.create_table(
        "assay_service_keys",
        *_texts("id", key=True),
        *_texts("hash org name"),
        *_numbers("can_write created revoked"),
        sa.UniqueConstraint("hash"),
    )
    op.create_table(
        "assay_service_definitions",
        *_texts("org kind name", key=True),
        *_numbers("created updated"),
        sa.Column("body", sa.LargeBinary(), nullable=False),
    )
    op.create_table(
        "assay_service_items",
        *_texts("org dataset item_id", key=True),
        *_numbers("position active created updated"),
        sa.Column("body", sa.LargeBinary(), nullable=False),
        sa.UniqueConstraint("org", "dataset", "position"),
    )
    op.create_table(
        "assay_service_runs",
        *_texts("org id", key=True),
        *_texts("dataset name status replica experiment_id"),
        *_numbers("attempt lease_until cancelling created updated"),
        sa.Column("plan", sa.LargeBinary(), nullable=False),
        sa.Column("outcome", sa.LargeBinary()),
        sa.UniqueConstraint("org", "dataset", "name"),
    )
    op.create_index("assay_service_runs_by_time", "assay_service_runs", ["org", "created", "id"])
    op.create_index("assay_service_runs_by_status", "assay_service_runs", ["status", "org"])
