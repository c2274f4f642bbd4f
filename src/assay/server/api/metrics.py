"""Totals of an org's model calls."""

import time
from datetime import datetime
from typing import Annotated, Any, Literal

from fastapi import Query
from msgspec.structs import asdict

from assay.core.spans import Usage
from assay.server.api.routing import Caller, tenant_router
from assay.server.api.wire import View, moment
from assay.stores import ObservationFilter
from assay.stores.shapes import CallTotals

router = tenant_router("traces")

Range = Literal["24h", "7d", "30d"]
Interval = Literal["hour", "day"]

_SECONDS = {"hour": 3600, "day": 86400, "24h": 86400, "7d": 7 * 86400, "30d": 30 * 86400}
_TOP_MODELS = 10
_MAX_USD = 1e15


class Spending(View):
    """Costs are of the calls that have a price, and `unpricedCalls` counts the rest."""

    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    cost_usd: float
    cost_cents: int
    unpriced_calls: int
    errors: int


class Percentiles(View):
    p50_ms: float | None = None
    p95_ms: float | None = None
    p99_ms: float | None = None


class Latency(Percentiles):
    available: bool


class Totals(Spending):
    generations: int
    success_rate: float | None
    models: int
    users: int


class Point(Spending):
    t: datetime
    generations: int


class ModelTotals(Spending, Percentiles):
    model: str | None
    provider: str | None
    requests: int
    cost_pct: float
    error_rate: float
    model_count: int = 0


class Window(View):
    range: Range
    interval: Interval
    start: datetime
    end: datetime


class Scope(View):
    org: str
    project: str = ""
    all_orgs: bool = False


class Metrics(View):
    scope: Scope
    range: Window
    totals: Totals
    series: list[Point]
    by_model: list[ModelTotals]
    other: ModelTotals | None
    latency: Latency


def cents(usd: float) -> int:
    return round(max(0, min(usd, _MAX_USD)) * 100)


@router.get("/metrics")
def get_metrics(
    call: Caller,
    length: Annotated[Range, Query(alias="range")] = "24h",
    interval: Interval | None = None,
) -> Metrics:
    """The series has every bucket. The ten dearest models are listed, and the rest are `other`."""
    interval = interval or ("hour" if length == "24h" else "day")
    end, width = time.time(), _SECONDS[interval]
    start = end - _SECONDS[length]
    report = call.tenant.store.usage_report(ObservationFilter(since=start, until=end), width)
    total, filled = report.total, {row.start: row for row in report.series}
    calls, spent = total.usage.calls, total.usage.priced_usd
    buckets = range(int(start // width) * width, int(end) + 1, width)
    return Metrics(
        scope=Scope(org=call.principal.org),
        range=Window(range=length, interval=interval, start=moment(start), end=moment(end)),
        totals=Totals(
            **_spending(total),
            generations=calls,
            success_rate=1 - total.errors / calls if calls else None,
            models=len({row.model for row in report.by_model}),
            users=report.users,
        ),
        series=[_point(at, filled.get(at) or CallTotals()) for at in buckets],
        by_model=[_model(row, spent) for row in report.by_model[:_TOP_MODELS]],
        other=_folded(report.by_model[_TOP_MODELS:], spent),
        latency=Latency(available=total.latency is not None, **_percentiles(total)),
    )


def _spending(row: CallTotals) -> dict[str, Any]:
    return {
        "prompt_tokens": row.usage.tokens_in,
        "completion_tokens": row.usage.tokens_out,
        "total_tokens": row.usage.tokens,
        "cost_usd": row.usage.priced_usd,
        "cost_cents": cents(row.usage.priced_usd),
        "unpriced_calls": row.usage.unpriced,
        "errors": row.errors,
    }


def _percentiles(row: CallTotals) -> dict[str, Any]:
    return asdict(row.latency) if row.latency else {}


def _point(start: float, row: CallTotals) -> Point:
    return Point(**_spending(row), t=moment(start), generations=row.usage.calls)


def _model(row: CallTotals, spent: float, model_count: int = 0) -> ModelTotals:
    return ModelTotals(
        **_spending(row),
        **_percentiles(row),
        model=row.model,
        provider=row.provider,
        requests=row.usage.calls,
        cost_pct=100 * row.usage.priced_usd / spent if spent else 0,
        error_rate=row.errors / row.usage.calls,
        model_count=model_count,
    )


def _folded(rows: list[CallTotals], spent: float) -> ModelTotals | None:
    usage, errors = sum((row.usage for row in rows), Usage()), sum(row.errors for row in rows)
    rest = CallTotals(model="other", usage=usage, errors=errors)
    return _model(rest, spent, len(rows)) if rows else None
