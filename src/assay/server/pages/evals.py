"""The list of evals, and one eval's history."""

from contextlib import suppress
from itertools import chain, islice
from shlex import join
from typing import NamedTuple

from starlette.responses import Response

from assay.core.errors import AssayError, UsageError
from assay.core.experiments import Experiment
from assay.core.scores import LAST_TIMESTAMP
from assay.server.pages.page_request import PageRequest, see_other
from assay.workflows.browsing.results import NotFoundError, Results
from assay.workflows.browsing.traces import has_traces
from assay.workflows.browsing.variants import newest_variant_run
from assay.workflows.catalog.current import baselines_first, runs_in_trend

RUNS_ON_A_PAGE = 50
_RUNS_LOOKED_AT = 1000
_RUNS_IN_A_TREND = 20
_RUNS_IN_A_CHART = 150


class _Row(NamedTuple):
    name: str
    has_runs: bool
    current: Experiment | None
    trend: list[Experiment]


def _row(results: Results, name: str, runs: list[Experiment], are_all: bool) -> _Row:
    history = runs if are_all else islice(results.runs(name), _RUNS_LOOKED_AT)
    current = results.current(name, history)
    return _Row(name, bool(runs), current, runs_in_trend(runs)[:_RUNS_IN_A_TREND])


def every_eval(page_request: PageRequest) -> Response:
    newest = list(islice(page_request.results.runs(), _RUNS_LOOKED_AT))
    evals: dict[str, list[Experiment]] = {}
    for run in newest:
        evals.setdefault(run.eval, []).append(run)
    varied = {run.variant.of for run in newest if run.variant}
    for name in page_request.results.defined_evals():
        if name not in evals and name not in varied:
            evals[name] = list(islice(page_request.results.runs(name), _RUNS_IN_A_TREND))
    cut = _RUNS_LOOKED_AT if len(newest) == _RUNS_LOOKED_AT else None
    rows = [_row(page_request.results, name, runs, cut is None) for name, runs in evals.items()]
    monitors, only_traces = [], False
    with suppress(AssayError):  # Listing the runs has already told of a store that is down.
        store = page_request.results.trace_store()
        monitors, only_traces = store.monitors(), not evals and has_traces(store)
    return page_request.page(
        "evals.html", monitors=monitors, only_traces=only_traces, evals=rows, cut=cut
    )


def one_eval(page_request: PageRequest) -> Response:
    name, before = page_request.path["name"], _before(page_request)
    history = page_request.results.runs(name, before)
    runs = list(islice(history, RUNS_ON_A_PAGE + 1))
    if not runs and (variant := newest_variant_run(page_request.results, name)):
        return see_other(page_request.links.variants(variant.run_id))
    if not runs and name not in page_request.results.defined_evals():
        raise NotFoundError(f"There are no runs of an eval named {name[:200]!r}.")
    shown = runs[:RUNS_ON_A_PAGE]
    # The trend looks further back, so that a page of other kinds of run does not replace it.
    runs += islice(history, _RUNS_IN_A_CHART)
    return page_request.page(
        "eval.html",
        name=name,
        runs=baselines_first(shown),
        current=page_request.results.current(name, chain(runs, islice(history, _RUNS_LOOKED_AT))),
        counted=runs_in_trend(runs)[:RUNS_ON_A_PAGE],
        paged=before is not None,
        older=shown[-1].started_at if len(runs) > len(shown) else None,
        command=join(["assay", "run", name]),
    )


def _before(page_request: PageRequest) -> float | None:
    if "before" not in page_request.query:
        return None
    with suppress(ValueError):
        if 0 <= (before := float(page_request.query["before"])) <= LAST_TIMESTAMP:
            return before
    raise UsageError("The address's `before` must be a time in seconds since the epoch.")
