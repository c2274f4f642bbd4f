"""A run's cases and metrics, narrowed by a page's filters."""

from collections.abc import Sequence
from threading import Lock

from cachetools import LRUCache, cached
from msgspec.structs import replace

from assay.core.experiments import Experiment
from assay.core.measures import TAGS, slice_prefix
from assay.core.tally import Tally
from assay.gate import estimate_metrics
from assay.gate.classification import classify
from assay.gate.metrics import count_statuses
from assay.stores import ItemFilter
from assay.stores.filters import MAX_CASE_IDS
from assay.workflows.browsing.cases import count_matches
from assay.workflows.catalog.run import Run

MOST_SEARCHED = 5000
"""The most trials that a search may match and still have its metrics, since each is read."""


@cached(LRUCache(2), key=lambda run: run.cache_key, lock=Lock())
def _tally_of(run: Run) -> Tally:
    return run.record.tally


def within_slice(run: Run, where: ItemFilter, slice: str | None) -> tuple[ItemFilter, ...]:
    """Filters that together match the slice's part of `where`, in the cases' order."""
    if slice is None:
        return (where,)
    roster = _tally_of(run).roster
    ids = tuple(roster.ids[position] for position in roster.slices.get(slice, ()))
    starts = range(0, len(ids), MAX_CASE_IDS)
    return tuple(replace(where, case_ids=ids[start : start + MAX_CASE_IDS]) for start in starts)


@cached(LRUCache(50), key=lambda run, *filters: (run.cache_key, *filters), lock=Lock())
def narrowed(run: Run, tag: str | None, slice: str | None, search: str | None) -> Experiment | None:
    """The ended run with the figures of the cases that match, over all their repeats.

    None where no case does, or a search matches too many.
    """
    where = ItemFilter(run_id=run.run_id, tag=tag, search=search)
    if search is not None and not 0 < count_matches(run, where, None).total <= MOST_SEARCHED:
        return None
    tally = _tally_of(run)
    roster = tally.roster
    groups = [roster.slices.get(slice, ())] if slice is not None else []
    if search is not None:
        groups.append([roster.positions[item.case.id] for item in run.item_source.stream(where)])
    elif tag is not None and TAGS in roster.by_value:
        groups.append(roster.slices.get(slice_prefix(TAGS) + tag, ()))
    elif tag is not None:
        groups.append([at for at, case in enumerate(run.record.cases()) if tag in case.tags])
    cases = sorted(set(groups[0]).intersection(*groups[1:]))
    return _on_cases(run, tally, cases) if cases else None


def _on_cases(run: Run, tally: Tally, cases: Sequence[int]) -> Experiment | None:
    metrics = estimate_metrics(tally, cases)
    if "pass" not in metrics:
        return None
    counts = {
        name: count_statuses(b"".join(column[tally.rows(at)] for at in cases))
        for name, column in tally.outcomes.items()
    }
    overall = counts.pop("pass")
    summary = replace(
        run.summary,
        cases=metrics["pass"].n,
        trials=overall.passed + overall.failed + overall.errored,
        planned=len(cases) * tally.repeats,
        passed=overall.passed,
        failed=overall.failed,
        errored=overall.errored,
        pass_rate=metrics["pass"].mean,
        checks=counts,
    )
    matrices = {check: classify(tally, check, cases) for check in run.classifications}
    classifications = {check: found for check, found in matrices.items() if found}
    return replace(
        run.experiment, summary=summary, metrics=metrics, classifications=classifications
    )
