"""Add the order in which traces arrived, monitors' states, and what the pages of traces read."""

from typing import Any

import msgspec
import sqlalchemy as sa
from alembic import op

from assay.stores.activity import rough_ms

revision = "0002"
down_revision = "0001"

_TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
_ROWS_AT_ONCE = 500
_LANES_LOCK = 0x61737379


class _Outcome(msgspec.Struct):
    error: str | None = None
    duration_ms: float | None = None


def upgrade() -> None:
    _describe_traces()
    _index("traces", "liveness", "time trace_id", only="live = 1")
    _index("traces", "name", "name time trace_id", only="live = 1")
    _index("traces", "failure", "time trace_id", only="failed = 1")
    for column in ("session_id", "user_id"):
        _index("traces", column, f"{column} time trace_id", only=f"{column} != ''")
    _index("scores", "failure", "time score_id name", only="passed = 0")
    _keep_hourly("traces", "@live = 1", "rough_ms", "failed")
    calls = "@live = 1 AND @is_call = 1"
    _keep_hourly("spans", calls, "model", "tokens_in tokens_out priced_usd unpriced")
    on_traces = "@run_id = '' AND @trace_id != ''"
    _keep_hourly("scores", on_traces, "name source rule", "value passed")
    op.create_table(
        "assay_arrivals",
        sa.Column("org", _TEXT, primary_key=True),
        sa.Column("trace_id", _TEXT, primary_key=True),
        sa.Column("version", sa.BigInteger()),
        sa.Column("time", sa.BigInteger()),
        sqlite_with_rowid=False,
    )
    # A trace that is already here is taken to have arrived when it began.
    op.execute(
        "INSERT INTO assay_arrivals SELECT org, trace_id, 0, time FROM assay_traces "
        "WHERE run_id = '' AND role = 'system'"
    )
    op.create_index("assay_arrivals_by_time", "assay_arrivals", ["org", "time", "trace_id"])
    op.create_table(
        "assay_monitors",
        sa.Column("org", _TEXT, primary_key=True),
        sa.Column("name", _TEXT, primary_key=True),
        sa.Column("version", sa.BigInteger()),
        sa.Column("body", sa.LargeBinary()),
    )


def _index(table: str, name: str, columns: str, only: str) -> None:
    op.create_index(
        f"assay_{table}_by_{name}",
        f"assay_{table}",
        ["org", *columns.split()],
        sqlite_where=sa.text(only),
        postgresql_where=sa.text(only),
    )


def _describe_traces() -> None:
    op.add_column("assay_spans", sa.Column("live", sa.SmallInteger(), server_default="0"))
    kinds: dict[str, Any] = {
        "live": sa.SmallInteger(),
        "failed": sa.SmallInteger(),
        "rough_ms": sa.Double(),
    }
    for name, kind in kinds.items():
        op.add_column("assay_traces", sa.Column(name, kind, server_default="0"))
    op.execute("UPDATE assay_traces SET live = 1 WHERE run_id = '' AND role = 'system'")
    op.execute(
        "UPDATE assay_spans SET live = 1 "
        "WHERE (org, trace_id) IN (SELECT org, trace_id FROM assay_traces WHERE live = 1)"
    )
    following = sa.text(
        "SELECT org, trace_id, body FROM assay_traces WHERE (org, trace_id) > (:org, :id) "
        f"ORDER BY org, trace_id LIMIT {_ROWS_AT_ONCE}"
    )
    update = sa.text(
        "UPDATE assay_traces SET failed = :failed, rough_ms = :ms "
        "WHERE org = :org AND trace_id = :id"
    )
    connection, changes = op.get_bind(), [{"org": "", "id": ""}]
    while rows := connection.execute(following, changes[-1]).all():
        changes = [{"org": org, "id": id, **_outcome(body)} for org, id, body in rows]
        connection.execute(update, changes)


def _outcome(body: bytes) -> dict[str, Any]:
    outcome = msgspec.json.decode(body, type=_Outcome)
    return {"failed": int(outcome.error is not None), "ms": rough_ms(outcome.duration_ms)}


def _keep_hourly(name: str, only: str, groups: str, summed: str) -> None:
    """A table of each hour's totals, which triggers keep equal to the rows that match `only`.

    Each summed column has its sum, and in `_count` how many were not null. `@` marks the row.
    """
    table, keys = f"assay_{name}", ["org", "time", *groups.split()]
    places = ["@org", "@time - @time % 3600000000", *(f"@{group}" for group in groups.split())]
    totals = {"row_count": "1"}
    for column in summed.split():
        totals |= {
            column: f"coalesce(@{column}, 0)",
            f"{column}_count": f"CAST(@{column} IS NOT NULL AS int)",
        }
    keep = _by_rows if op.get_bind().dialect.name == "sqlite" else _by_statements
    keep(table, only, keys, places, totals)


def _by_rows(
    table: str, only: str, keys: list[str], places: list[str], totals: dict[str, str]
) -> None:
    key = ", ".join(keys)
    op.execute(
        f"CREATE TABLE {table}_hourly ({key}, {', '.join(totals)}, PRIMARY KEY ({key})) "
        "WITHOUT ROWID"
    )

    def add(row: str, sign: str, source: str = "") -> str:
        values = ", ".join([*places, *(sign + total for total in totals.values())])
        sums = ", ".join(f"{total} = {total} + excluded.{total}" for total in totals)
        return (
            f"INSERT INTO {table}_hourly SELECT {values} {source} WHERE {only} "
            f"ON CONFLICT ({key}) DO UPDATE SET {sums};"
        ).replace("@", f"{row}.")

    same = " AND ".join(f"{column} = {place}" for column, place in zip(keys, places, strict=True))
    drop_empty = f"DELETE FROM {table}_hourly WHERE {same} AND row_count = 0;".replace("@", "old.")
    enter, leave = add("new", ""), add("old", "-") + drop_empty
    op.execute(add(table, "", f"FROM {table}"))
    for event, rows, steps in (
        ("insert", ["new"], enter),
        ("update", ["old", "new"], leave + enter),
        ("delete", ["old"], leave),
    ):
        when = " OR ".join(only.replace("@", f"{row}.") for row in rows)
        op.execute(
            f"CREATE TRIGGER {table}_on_{event} AFTER {event} ON {table} WHEN {when} "
            f"BEGIN {steps} END"
        )


def _by_statements(
    table: str, only: str, keys: list[str], places: list[str], totals: dict[str, str]
) -> None:
    """On PostgreSQL. Each transaction adds to the rows of a `lane` that no other is in, so that
    writers never queue for an hour's row. Readers add the lanes up.
    """
    key = ", ".join(keys)
    groups = ", ".join(f"{place} AS {name}" for name, place in zip(keys, places, strict=True))

    def changes(rows: str, sign: str) -> str:
        sums = ", ".join(f"{sign}sum(({total})::numeric) AS {n}" for n, total in totals.items())
        order = ", ".join(str(number + 1) for number in range(len(keys)))
        query = f"SELECT {groups}, own_lane AS lane, {sums} FROM {rows} WHERE {only}"
        return f"{query} GROUP BY {order}".replace("@", "")

    def add(rows: str, sign: str) -> str:
        sums = ", ".join(f"{total} = kept.{total} + excluded.{total}" for total in totals)
        return (
            f"INSERT INTO {table}_hourly AS kept {changes(rows, sign)} "
            f"ON CONFLICT ({key}, lane) DO UPDATE SET {sums};"
        )

    op.execute(f"CREATE TABLE {table}_hourly AS {changes(table, '').replace('own_lane', '0')}")
    op.execute(f"ALTER TABLE {table}_hourly ADD PRIMARY KEY ({key}, lane)")
    op.execute(
        f"CREATE FUNCTION {table}_count() RETURNS trigger LANGUAGE plpgsql AS $$ "
        "DECLARE own_lane int = 0; BEGIN "
        f"WHILE NOT pg_try_advisory_xact_lock({_LANES_LOCK}, own_lane) "
        "LOOP own_lane = own_lane + 1; END LOOP; "
        f"IF TG_OP != 'INSERT' THEN {add('gone', '-')} END IF; "
        f"IF TG_OP != 'DELETE' THEN {add('come', '')} END IF; "
        "RETURN NULL; END $$"
    )
    come, gone = "NEW TABLE AS come", "OLD TABLE AS gone"
    for event, rows in (("insert", come), ("update", f"{gone} {come}"), ("delete", gone)):
        op.execute(
            f"CREATE TRIGGER {table}_on_{event} AFTER {event} ON {table} REFERENCING {rows} "
            f"FOR EACH STATEMENT EXECUTE FUNCTION {table}_count()"
        )
