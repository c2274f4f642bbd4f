"""Applications' traces together: the list, a session, and the dashboard."""

import math
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from starlette.responses import Response

from assay.conversations.transcripts import messages_of
from assay.core.errors import UsageError
from assay.reports.html.transcripts import exchange
from assay.server.pages.page_request import PageRequest, one_of
from assay.server.paging import bounded_page
from assay.stores import TraceFilter
from assay.workflows.browsing.dashboard import PERIODS, dashboard
from assay.workflows.browsing.results import NotFoundError
from assay.workflows.browsing.traces import TraceSearch, find_traces, has_traces
from assay.workflows.datasets.from_trace import served_in

_HOURS = {"1h": 1, "24h": 24, "7d": 7 * 24, "30d": 30 * 24}
_NAMES = ("name", "model", "user", "session", "score")
_FILTERS = ("q", "last", "since", "until", *_NAMES, "result", "at_most", "error")
_TURNS_ON_A_PAGE = 25


def every_trace(page_request: PageRequest) -> Response:
    store, filters = page_request.results.trace_store(), page_request.filters(*_FILTERS)
    return page_request.page(
        "traces.html",
        found=find_traces(store, _search(filters), page_request.cursor),
        filters=filters,
        cursor=page_request.cursor,
        monitors=store.monitors(),
    )


def session(page_request: PageRequest) -> Response:
    store, id = page_request.results.trace_store(), page_request.query.get("id", "")
    where = TraceFilter(session_id=id, live=True)
    page = bounded_page(store, where, _TURNS_ON_A_PAGE, page_request.cursor)
    turns = []
    for summary in store.trace_summaries([trace.trace_id for trace in reversed(page)]):
        # One at a time, since a trace with its spans may be large.
        trace = store.get_trace(summary.trace.trace_id) or summary.trace
        served, failed = served_in(trace), any(score.passed is False for score in summary.scores)
        turn = exchange(served.input, served.output, trace.spans, failed)
        turns.append((summary, turn, len(messages_of(served.input))))
    if not turns:
        raise NotFoundError(f"There is no session {id[:200]!r}.")
    return page_request.page(
        "session.html", id=id, turns=turns, earlier=page.next_cursor, cursor=page_request.cursor
    )


def overview(page_request: PageRequest) -> Response:
    store = page_request.results.trace_store()
    period = one_of({"last": page_request.query.get("last") or "24h"}, "last", *PERIODS)
    figures = dashboard(store, period, time.time())
    return page_request.page(
        "dashboard.html",
        period=period,
        figures=figures,
        monitors=store.monitors(),
        has_traces=figures.volume.traces or has_traces(store),
    )


def _search(filters: Mapping[str, str]) -> TraceSearch:
    fields: dict[str, Any] = {name: filters.get(name) for name in _NAMES}
    fields |= {name: _moment(name, filters[name]) for name in ("since", "until") if name in filters}
    if "last" in filters:
        hours = _HOURS[one_of(filters, "last", *_HOURS)]
        fields["since"] = max(fields.get("since", 0), time.time() - hours * 3600)
    if "result" in filters:
        fields["result"] = one_of(filters, "result", "fail", "pass")
    if "error" in filters:
        fields["errored"] = one_of(filters, "error", "yes", "no") == "yes"
    if "at_most" in filters:
        fields["at_most"] = _number(filters["at_most"])
    return TraceSearch(text=filters.get("q", "").strip() or None, **fields)


def _moment(name: str, text: str) -> float:
    try:
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        raise UsageError(f"The address's {name} must be a time like 2030-01-31T09:00.") from None


def _number(text: str) -> float:
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    raise UsageError("The address's at_most must be a number.")
