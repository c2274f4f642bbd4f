"""The list of evals, and one eval's history."""

from itertools import islice
from shlex import join

from starlette.responses import Response

from assay.core.errors import UsageError
from assay.core.experiments import Experiment
from assay.core.scores import LAST_TIMESTAMP
from assay.server.pages.visit import Visit
from assay.workflows.browsing.results import NotFoundError

RUNS_ON_A_PAGE = 50
_RUNS_LOOKED_AT = 1000
_RUNS_IN_A_TREND = 20


def every_eval(visit: Visit) -> Response:
    newest = list(islice(visit.results.runs(), _RUNS_LOOKED_AT))
    evals: dict[str, list[Experiment]] = {}
    for run in newest:
        evals.setdefault(run.eval, []).append(run)
    for name in visit.results.defined_evals():
        if name not in evals:
            evals[name] = list(islice(visit.results.runs(name), _RUNS_IN_A_TREND))
    cut = _RUNS_LOOKED_AT if len(newest) == _RUNS_LOOKED_AT else None
    trends = {name: _telling(runs)[:_RUNS_IN_A_TREND] for name, runs in evals.items()}
    return visit.page("evals.html", evals=trends, cut=cut)


def _telling(runs: list[Experiment]) -> list[Experiment]:
    """Without calibrations and runs of an older commit, unless there are no others."""
    return [run for run in runs if run.origin not in ("calibrate", "run-baseline")] or runs


def one_eval(visit: Visit) -> Response:
    name, before = visit.path["name"], _before(visit)
    runs = list(islice(visit.results.runs(name, before), RUNS_ON_A_PAGE + 1))
    if not runs and name not in visit.results.defined_evals():
        raise NotFoundError(f"There are no runs of an eval named {name[:200]!r}.")
    shown = runs[:RUNS_ON_A_PAGE]
    return visit.page(
        "eval.html",
        name=name,
        runs=shown,
        paged=before is not None,
        older=shown[-1].started_at if len(runs) > len(shown) else None,
        command=join(["assay", "run", name]),
    )


def _before(visit: Visit) -> float | None:
    if "before" not in visit.query:
        return None
    try:
        if 0 <= (before := float(visit.query["before"])) <= LAST_TIMESTAMP:
            return before
    except ValueError:
        pass
    raise UsageError("The address's `before` must be a time in seconds since the epoch.")
