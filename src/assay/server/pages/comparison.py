"""A run against its baseline, or against any other run."""

from collections.abc import Container, Sequence
from functools import partial
from itertools import islice
from math import ceil
from shlex import join
from typing import Any, TypeVar

from msgspec.structs import replace
from starlette.responses import Response

from assay.core.experiments import Experiment
from assay.core.results import Comparison
from assay.reports.changes import (
    Change,
    critical_first,
    first_to_read,
    got_better,
    got_worse,
    worsened_apart,
)
from assay.reports.report import Result
from assay.server.pages.page_request import PageRequest, one_of
from assay.workflows.browsing.cases import overview_of
from assay.workflows.browsing.flips import compared, flipped_cases, worse_cases
from assay.workflows.browsing.results import NotFoundError
from assay.workflows.catalog.current import baselines_first
from assay.workflows.catalog.run import Run

CASES_ON_A_PAGE = 20
_OFFERED_RUNS = 1000

_Row = TypeVar("_Row")


def show(page_request: PageRequest) -> Response:
    opened = page_request.run()
    results = page_request.results
    run = results.with_current_judges(opened)
    own = run.comparison.baseline if run.comparison else None
    baseline_id = page_request.query.get("baseline") or own
    shared = {"run": run, "others": _others(page_request, run), "baseline_id": baseline_id}
    if baseline_id is None:
        command = join(["assay", "run", run.eval, "--baseline", run.run_id])
        return page_request.page(
            "comparison.html", **shared, result=None, has_baseline=False, command=command
        )
    afresh = baseline_id != own
    try:
        baseline = results.open(baseline_id)
    except NotFoundError:
        if afresh:
            raise
        baseline = None
    if afresh and baseline is not None:
        run = replace(compared(results, baseline, opened), judges=run.judges)
    assert run.comparison is not None
    links = page_request.links
    view = partial(links.comparison, run.run_id, baseline=baseline_id if afresh else None)
    return page_request.page(
        "comparison.html",
        **shared,
        **_changed_cases(page_request, run.comparison, baseline, opened),
        result=Result(run),
        afresh=afresh,
        has_baseline=baseline is not None,
        view=view,
        metric_link=lambda row: row.change.worse and f"{view(metric=row.metric)}#cases",
        slice_link=lambda row: links.slice(run.run_id, row.slice),
    )


def _others(page_request: PageRequest, run: Experiment) -> dict[str, list[Experiment]]:
    """Earlier runs first, since a baseline is usually one of those."""
    runs = baselines_first(list(islice(page_request.results.runs(run.eval), _OFFERED_RUNS)))
    at = next((at for at, other in enumerate(runs) if other.run_id == run.run_id), len(runs))
    groups = {"Earlier runs": runs[at + 1 :], "Later runs": runs[:at]}
    return {title: group for title, group in groups.items() if group}


def _chosen_metric(
    page_request: PageRequest, comparison: Comparison, critical: Container[str]
) -> Change | None:
    """The metric whose worse cases to list: the address's, or else the one behind the verdict."""
    if "metric" in page_request.query:
        name = one_of(page_request.query, "metric", *comparison.metrics)
        return Change(name, comparison.metrics[name])
    found, dropped = first_to_read(comparison), got_worse(comparison)
    if {"show", "page"} & page_request.query.keys() or any(x.case in critical for x in dropped):
        return None
    # The cases that pass less often are listed in full, so that list serves where it can.
    is_covered = found and found.change.worse <= len(dropped)
    return None if is_covered and found not in worsened_apart(comparison) else found


def _changed_cases(
    page_request: PageRequest, comparison: Comparison, baseline: Run | None, run: Run
) -> dict[str, Any]:
    critical = overview_of(run).critical
    flips = {
        "worse": critical_first(got_worse(comparison), critical),
        "better": got_better(comparison),
    }
    totals = {kind: len(found) for kind, found in flips.items()}
    totals["unpaired"] = len(comparison.unpaired)
    kind = next((kind for kind in totals if totals[kind]), "worse")
    if "show" in page_request.query:
        kind = one_of(page_request.query, "show", *totals)
    on = _chosen_metric(page_request, comparison, critical)
    if on is not None and on.metric == "pass":
        on, kind = None, "worse"
    offered = worsened_apart(comparison)
    offered += [on] if on is not None and on not in offered else []
    shared = {"totals": totals, "on": on, "offered": offered, "critical": critical}
    number = max(page_request.number("page", 1), 1)

    def on_page(rows: Sequence[_Row]) -> Sequence[_Row]:
        return rows[(number - 1) * CASES_ON_A_PAGE : number * CASES_ON_A_PAGE]

    if on is not None:
        worse = critical_first(worse_cases(baseline, run, on), critical)
        return shared | {
            "show": "worse",
            "number": number,
            "pages": ceil(len(worse) / CASES_ON_A_PAGE),
            "listed": len(worse),
            "flipped": flipped_cases(baseline, run, on_page(worse), on.metric),
            "unpaired": [],
        }
    return shared | {
        "show": kind,
        "number": number,
        "pages": ceil(totals[kind] / CASES_ON_A_PAGE),
        "flipped": flipped_cases(baseline, run, on_page(flips.get(kind, []))),
        "unpaired": on_page(comparison.unpaired) if kind == "unpaired" else [],
    }
