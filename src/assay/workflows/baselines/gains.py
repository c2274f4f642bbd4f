"""Tells a real gain from luck. Each comparison is of one run with the same baseline."""

from collections.abc import Sequence
from math import sqrt

from assay.core.results import ROUNDING, Comparison, MetricChange

_BEYOND_LUCK = 0.001
_SIGNIFICANT = 0.05
_STANDARD_ERRORS = 3

SIGNIFICANT_RUNS = 3
STEADY_RUNS = 5
"""How many runs in a row must show a gain that is significant in each, or one that is smaller."""


def gains(comparison: Comparison) -> dict[str, float]:
    """How much better each gated metric is. A loss is negative."""
    return {name: _gain(x) for name, x in comparison.metrics.items() if _is_gated(x)}


def _is_gated(change: MetricChange) -> bool:
    """A mean score that fell within its tolerance has no verdict, and is gated all the same."""
    return change.gated or change.tolerance is not None


def _gain(change: MetricChange) -> float:
    return change.gain if abs(change.diff) > ROUNDING else 0.0


def is_tie(comparison: Comparison) -> bool:
    """Whether no case moved, and no gated metric."""
    return bool(comparison.cases) and not comparison.flips and not any(gains(comparison).values())


def improved(comparison: Comparison) -> list[str]:
    """The gated metrics that are better."""
    return [name for name, gain in gains(comparison).items() if gain > 0]


def lost_nothing(comparison: Comparison) -> bool:
    """On the whole run, and on each gated slice."""
    return all(_gain(change) >= 0 for change in gated_changes(comparison))


def gated_changes(comparison: Comparison) -> list[MetricChange]:
    parts = (comparison.metrics, *(part.metrics for part in comparison.slices.values()))
    return [change for part in parts for change in part.values() if _is_gated(change)]


def is_beyond_luck(comparison: Comparison) -> bool:
    """Whether one run is enough to show the gain."""
    return any(comparison.metrics[name].p < _BEYOND_LUCK for name in improved(comparison))


def lasting_gain(comparisons: Sequence[Comparison]) -> str | None:
    """A metric on which every one of these runs gained more than noise explains."""
    for name in improved(comparisons[0]):
        if not all(name in improved(each) for each in comparisons):
            continue
        changes = [each.metrics[name] for each in comparisons]
        if all(change.p < _SIGNIFICANT for change in changes):
            return name
        if name == "pass" and len(comparisons) >= STEADY_RUNS:
            least = min(change.diff * change.cases for change in changes)
            if least > _STANDARD_ERRORS * _noise(comparisons):
                return name
    return None


def _noise(comparisons: Sequence[Comparison]) -> float:
    """The standard deviation of one run's passing cases, from how the runs differ case by case."""
    moves: dict[str, list[float]] = {}
    for comparison in comparisons:
        for flip in comparison.flips:
            moves.setdefault(flip.case, []).append(flip.candidate - flip.baseline)
    runs = len(comparisons)
    squares = sum(sum(m * m for m in case) - sum(case) ** 2 / runs for case in moves.values())
    return sqrt(max(squares, 0) / (runs - 1))
