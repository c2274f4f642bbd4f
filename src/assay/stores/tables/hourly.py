"""Adds up applications' traces by time, from each hour's totals where the database keeps them."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from assay.core.errors import UsageError
from assay.stores.activity import Scoring, Spending, Traffic
from assay.stores.tables.queries import EMPTY, Condition
from assay.stores.tables.rows import key, micros, unescape
from assay.stores.tables.schema import SCORES, SPANS, TRACES, Database, Table

_HOUR = 3600 * 10**6
_MOST_HOURS = 24 * 366
_YES = sa.text("1")
_COUNTED: dict[Table, list[Condition]] = {
    TRACES: [sa.column("live") == _YES],
    SPANS: [sa.column("live") == _YES, sa.column("is_call") == _YES],
    SCORES: [sa.column("run_id") == EMPTY, sa.column("trace_id") != EMPTY],
}
"""The rows that the hourly tables hold."""


class Totals:
    def __init__(
        self, database: Database, org: str, since: float, until: float, bucket_hours: int
    ) -> None:
        if not 1 <= bucket_hours <= _MOST_HOURS:
            raise UsageError(f"bucket_hours is from 1 to {_MOST_HOURS:,}, not {bucket_hours!r}.")
        self._database = database
        time = sa.column("time", sa.BigInteger)
        first, end = (micros(moment) // _HOUR * _HOUR for moment in (since, until))
        self._within = [sa.column("org") == key(org), time >= first, time < end]
        width = sa.literal_column(str(bucket_hours * _HOUR), sa.BigInteger)
        self._bucket = (time - time % width).label("bucket")

    def traffic(self) -> list[Traffic]:
        rows = self._read(TRACES, "rough_ms", "row_count failed")
        return [Traffic(at / 1e6, ms, int(count), int(errors)) for at, ms, count, errors in rows]

    def spending(self) -> list[Spending]:
        rows = self._read(SPANS, "model", "row_count tokens_in tokens_out priced_usd unpriced")
        return [
            Spending(
                *(at / 1e6, unescape(model), int(calls), int(sent + got)),
                *(max(float(usd), 0.0), int(unpriced)),
            )
            for at, model, calls, sent, got, usd, unpriced in rows
        ]

    def scores(self, online_since: float) -> list[Scoring]:
        kept = (sa.column("rule") == EMPTY) | (sa.column("time") >= micros(online_since))
        sums = "row_count passed passed_count value value_count"
        return [
            Scoring(
                *(at / 1e6, unescape(name), source, unescape(rule), int(count)),
                *(int(passed or 0), int(judged), float(total or 0), int(valued)),
            )
            for at, name, source, rule, count, passed, judged, total, valued in self._read(
                SCORES, "name source rule", sums, kept
            )
        ]

    def _read(
        self, table: Table, groups: str, sums: str, *conditions: Condition
    ) -> Sequence[Sequence[Any]]:
        keys: list[Any] = [self._bucket, *map(sa.column, groups.split())]
        if self._database.keeps_hourly_totals:
            totals: list[Any] = [sa.func.sum(sa.column(name)) for name in sums.split()]
            query = sa.select(*keys, *totals).select_from(sa.table(f"{table.name}_hourly"))
            query = query.having(totals[0] > 0)
        else:
            query = sa.select(*keys, *map(_total, sums.split())).select_from(sa.table(table.name))
            query = query.where(*_COUNTED[table])
        query = query.where(*self._within, *conditions)
        return self._database.read(query.group_by(*keys).order_by(*keys))


def _total(name: str) -> sa.ColumnElement[Any]:
    """What an hourly table's column of this name holds."""
    if name == "row_count":
        return sa.func.count()
    column = name.removesuffix("_count")
    return sa.func.sum(sa.column(name)) if column == name else sa.func.count(sa.column(column))
