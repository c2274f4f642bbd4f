"""Create the score store's tables."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

# Names are only ever compared, and bytewise order is the quickest and the same everywhere.
_TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
_TYPES: dict[str, Any] = {
    "": _TEXT,
    "int": sa.BigInteger(),
    "flag": sa.SmallInteger(),
    "float": sa.Double(),
    "json": sa.LargeBinary(),
}


def _table(name: str, key: str, others: str) -> None:
    """Columns are written `name:type`; one without a type is text."""
    columns = [word.partition(":") for word in f"org {key} version:int {others}".split()]
    names = [column for column, _, _ in columns]
    op.create_table(
        f"assay_{name}",
        *(sa.Column(column, _TYPES[kind]) for column, _, kind in columns),
        sa.PrimaryKeyConstraint(*names[: names.index("version")]),
    )


def _index(table: str, name: str, columns: str, only: str | None = None) -> None:
    where = None if only is None else sa.text(only)
    op.create_index(
        f"assay_{table}_by_{name}",
        f"assay_{table}",
        ["org", *columns.split()],
        sqlite_where=where,
        postgresql_where=where,
    )


def upgrade() -> None:
    _create_experiments()
    _create_scores()
    _create_traces()
    _table("alignments", "judge time:int judge_version", "body:json")
    _table("cache", "cache_key", "body:json")


def _create_experiments() -> None:
    _table(
        "experiments",
        "run_id",
        "time:int eval status origin code_version clean:flag dataset dataset_version "
        "evaluators_hash verdict rescored_from run_name body:json",
    )
    _index("experiments", "time", "time run_id")
    _index("experiments", "eval", "eval time run_id")
    _index("experiments", "commit", "code_version time run_id")
    _table("cases", "run_id byte_offset:int", "case_id body:json")
    _index("cases", "id", "run_id case_id byte_offset")
    _table("trials", "run_id byte_offset:int", "body:json")
    _table(
        "items",
        "run_id case_offset:int repeat:int",
        "trial_offset:int status checks tags search",
    )
    _index("items", "status", "run_id case_offset repeat status")


def _create_scores() -> None:
    _table(
        "scores",
        "score_id",
        "time:int name value:float passed:flag rule source target run_id trace_id case_id "
        "session_id evaluator_version author run_name dataset body:json",
    )
    # These two cover a series, so that it reads no row.
    _index("scores", "time", "time score_id name value passed rule")
    _index("scores", "name", "name time score_id value passed rule")
    for column in ("trace_id", "run_id", "run_name", "dataset"):
        _index("scores", column, f"{column} time score_id", only=f"{column} != ''")
    _index("scores", "people", "source time score_id", only="source = 'human'")
    _index("scores", "expiry", "time", only="rule != ''")
    _table("revisions", "score_id time:int", "body:json")


def _create_traces() -> None:
    _table(
        "traces",
        "trace_id",
        "time:int attempt:int name role run_id run_name dataset case_id session_id user_id "
        "body:json",
    )
    _index("traces", "time", "time trace_id")
    for column in ("run_id", "run_name", "dataset"):
        _index("traces", column, f"{column} time trace_id", only=f"{column} != ''")
    _table(
        "spans",
        "trace_id op_id time:int",
        "ordinal:int is_call:flag model provider user_id failed:flag duration_ms:float "
        "tokens_in:int tokens_out:int priced_usd:float unpriced:flag body:json",
    )
    _index("spans", "time", "time trace_id op_id", only="is_call = 1")
    for column in ("model", "user_id"):
        _index("spans", column, f"{column} time", only="is_call = 1")
