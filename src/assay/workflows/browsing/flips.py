"""Two runs side by side, and the cases that flipped between them."""

from collections.abc import Sequence
from functools import partial
from threading import Lock

from cachetools import LRUCache, cached
from msgspec import Struct

from assay.core.cases import Case
from assay.core.errors import BaselineError, UsageError
from assay.core.experiments import Experiment
from assay.core.results import Flip
from assay.core.trials import Trial
from assay.gate.comparison import Comparer
from assay.reports.changes import Change
from assay.reports.trial_scores import merit
from assay.stores import Item, ItemFilter
from assay.workflows.baselines.comparing import compare_runs
from assay.workflows.baselines.search import as_baseline
from assay.workflows.browsing.results import Results
from assay.workflows.catalog.run import Run


class FlippedCase(Struct, frozen=True):
    case: Case
    flip: Flip
    before: Trial | None
    """None where the baseline is no longer at hand."""
    trial: Trial


@cached(LRUCache(8), key=lambda _, old, new: (old.cache_key, new.cache_key), lock=Lock())
def compared(results: Results, baseline: Run, run: Run) -> Experiment:
    """The run against any other, at its own tolerance if the two can be held to one."""
    if "running" in (run.experiment.status, baseline.experiment.status):
        raise UsageError("Two runs can be compared once both have ended.")
    archived = partial(results.archived_among, baseline.experiment)
    compare = partial(compare_runs, baseline.record, run.record, archived_among=archived)
    try:
        return compare(tolerance=run.experiment.rules.tolerance).experiment
    except BaselineError:
        # Ungated, the objection comes back as a warning.
        return compare().experiment


@cached(
    LRUCache(8), key=lambda old, new, on: (old.cache_key, new.cache_key, on.metric), lock=Lock()
)
def _worse_in_records(baseline: Run, run: Run, on: Change) -> tuple[Flip, ...]:
    tally, earlier = run.record.tally, as_baseline(baseline.record, run.record.roster, None)
    comparer = Comparer(tally, run.experiment.rules, earlier)
    metrics = comparer.metrics(tally)
    # A metric of the whole confusion matrix lists the cases that its check passes less often.
    metric = metrics.get(on.metric) or metrics.get(on.metric.rpartition(".")[0])
    return comparer.worse_cases(tally, metric) if metric else ()


def worse_cases(baseline: Run | None, run: Run, on: Change) -> tuple[Flip, ...]:
    """Every case that got worse on a metric, or else the worst, which the comparison kept.

    The records give the rest only if they agree with it: today's checks may have scored the
    baseline afresh.
    """
    kept = on.change.worst_cases
    if baseline is None or not 0 < len(kept) < on.change.worse:
        return kept
    found = _worse_in_records(baseline, run, on)
    return found if len(found) == on.change.worse and found[: len(kept)] == kept else kept


def flipped_cases(
    baseline: Run | None, run: Run, flips: Sequence[Flip], metric: str = "pass"
) -> list[FlippedCase]:
    """Each with a trial from either side that shows the change. Only `pass` lists gains."""
    worse = {flip.case: metric != "pass" or flip.candidate < flip.baseline for flip in flips}
    now = _showing(run, {case: not fell for case, fell in worse.items()}, metric)
    old = _showing(baseline, worse, metric) if baseline else {}
    before = {case: item.trial for case, item in old.items()}
    return [
        FlippedCase(item.case, flip, before.get(flip.case), item.trial)
        for flip in flips
        if (item := now.get(flip.case))
    ]


def _showing(run: Run, best: dict[str, bool], metric: str) -> dict[str, Item]:
    """For each case, its best trial on the metric or its worst, as asked."""
    found: dict[str, Item] = {}
    where = ItemFilter(run_id=run.run_id, case_ids=list(best))
    for item in run.item_source.stream(where) if best else ():
        case = item.case.id
        choose = max if best[case] else min
        found[case] = choose(found.get(case, item), item, key=lambda x: merit(x.trial, metric))
    return found
