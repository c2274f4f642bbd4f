"""Chooses which of a comparison's changes a report shows, and in what order."""

from collections.abc import Container, Iterable

from msgspec import Struct

from assay.core.results import Comparison, Flip, MetricChange
from assay.stats.proportions import ALPHA


class Change(Struct, frozen=True):
    """One metric's change, on the whole run or on a slice."""

    metric: str
    change: MetricChange
    slice: str | None = None


def got_worse(comparison: Comparison) -> list[Flip]:
    """The cases that pass less often, because they fail or because they error."""
    return [flip for flip in comparison.flips if flip.candidate < flip.baseline]


def got_better(comparison: Comparison) -> list[Flip]:
    """The largest gain first."""
    better = (flip for flip in comparison.flips if flip.candidate > flip.baseline)
    return sorted(better, key=lambda flip: flip.baseline - flip.candidate)


def critical_first(flips: Iterable[Flip], critical: Container[str]) -> list[Flip]:
    return sorted(flips, key=lambda flip: flip.case not in critical)


def shown_changes(comparison: Comparison) -> list[Change]:
    """The gated ones first. A latency that nothing gates or explains is left to one line."""
    metrics = dict(comparison.metrics)
    amounts = [name for name, change in metrics.items() if not change.higher_is_better]
    if amounts == ["latency_ms"] and not (metrics[amounts[0]].gated or metrics[amounts[0]].flagged):
        del metrics["latency_ms"]
    changes = [Change(name, change) for name, change in metrics.items()]
    return sorted(changes, key=lambda found: found.change.tolerance is None)


def moved_slices(comparison: Comparison) -> tuple[list[Change], list[str]]:
    """The slices' own changes, and the names of those that only moved with the whole run."""
    own, following = [], []
    for name, part in comparison.slices.items():
        if part.cases == comparison.cases:
            continue
        moved = [
            Change(metric, change, name)
            for metric, change in part.metrics.items()
            if change.adjusted_p < ALPHA or change.flagged or is_blocking(change)
        ]
        apart = [
            found
            for found in moved
            if is_blocking(found.change)
            or not found.change.only_follows(comparison.metrics[found.metric])
        ]
        own += apart
        if moved and not apart:
            following.append(name)
    return own, following


def is_blocking(change: MetricChange) -> bool:
    """Whether it alone keeps the run from exiting 0."""
    return change.verdict == "regressed" or (
        change.verdict == "inconclusive" and change.looks_worse
    )


def worsened(comparison: Comparison) -> list[Change]:
    """The metrics whose worse cases are worth reading: quality first, then what blocks the run.

    A score or an amount is a little worse on some cases of any run, so it must be worse overall.
    """
    in_slices = {found.metric for found in moved_slices(comparison)[0] if found.change.gain < 0}

    def matters(name: str, change: MetricChange) -> bool:
        if change.unit == "share" or name in in_slices or change.flagged or is_blocking(change):
            return True
        return change.higher_is_better and change.gain < 0 and change.adjusted_p < ALPHA

    found = [
        Change(name, change)
        for name, change in comparison.metrics.items()
        if change.worse and matters(name, change)
    ]
    return sorted(found, key=lambda x: (not x.change.higher_is_better, not is_blocking(x.change)))


def worsened_apart(comparison: Comparison) -> list[Change]:
    """Those of `worsened` that tell of other cases than the ones that now pass less often."""
    listed = {flip.case for flip in got_worse(comparison)}
    apart = []
    for found in worsened(comparison):
        cases = {flip.case for flip in found.change.worst_cases}
        if found.metric == "pass" or not cases:
            continue
        if not found.change.higher_is_better:
            apart.append(found)
        elif not (cases <= listed and found.change.worse <= len(listed)):
            apart.append(found)
            listed |= cases
    return apart


def first_to_read(comparison: Comparison) -> Change | None:
    """The metric whose worse cases best explain the verdict."""
    found = worsened(comparison)
    return next((x for x in found if is_blocking(x.change)), found[0] if found else None)
