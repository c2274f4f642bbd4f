"""From measured changes to their verdicts, allowing for how many were measured."""

from collections import defaultdict
from collections.abc import Mapping
from math import ceil, log2

from msgspec.structs import replace

from assay.core.results import ROUNDING, GateVerdict, MetricChange
from assay.gate.limits import Target
from assay.stats.multiplicity import benjamini_hochberg, holm
from assay.stats.proportions import ALPHA
from assay.stats.shares import Paired

_MOST_CASES = 10_000_000
_FEWEST_MOVED = ceil(log2(2 / ALPHA))
"""With fewer cases that moved, not even all of them falling would be significant."""
_FEWEST_WIPED_OUT = 3
_LARGE_DROP = 0.05
"""As a share of the scale."""
_LARGE_RISE = 0.25
"""As a share of the baseline's figure."""
NOTICEABLE_MS = 5.0


def judge_change(diff: float, ci_lo: float, significant: bool, tolerance: float) -> GateVerdict:
    """For a metric where higher is better."""
    if ci_lo >= -tolerance:
        return "pass"
    return "regressed" if significant and diff < -tolerance - ROUNDING else "inconclusive"


def decide(change: MetricChange, level: float = ALPHA) -> GateVerdict | None:
    """One metric's verdict. None where it has no limit, or only must not regress and did not."""
    if (tolerance := change.tolerance) is None:
        return None
    verdict = judge_change(change.gain, change.least_gain, change.adjusted_p < level, tolerance)
    if not change.comparable or (change.caveat and verdict == "pass"):
        return "inconclusive"
    if verdict == "inconclusive" and change.these_cases is not None:
        verdict = change.these_cases.verdict
    if verdict == "inconclusive" and not change.must_pass and not change.looks_worse:
        return None
    return verdict


def adjust_p_values(changes: Mapping[Target, MetricChange]) -> dict[Target, float]:
    """Holm's over all that is gated, where the whole run and its slices each get half the risk.

    Slices that are not gated get Holm's among themselves. The other metrics get q-values, with
    amounts apart, so that the clock's noise moves no pass rate's.
    """
    families: dict[tuple[bool, bool, bool], list[Target]] = defaultdict(list)
    for target, change in changes.items():
        gated, sliced = change.tolerance is not None, target.slice is not None
        if not sliced or change.worse + change.better >= _FEWEST_MOVED:
            families[gated, sliced, gated or change.higher_is_better].append(target)
    parts = sum(gated for gated, _, _ in families)
    adjusted = dict.fromkeys(changes, 1.0)
    for (gated, sliced, _), targets in families.items():
        adjust = holm if gated or sliced else benjamini_hochberg
        for target, p in zip(targets, adjust(changes[x].p for x in targets), strict=True):
            adjusted[target] = min(p * parts, 1.0) if gated else p
    return adjusted


def is_alarming(change: MetricChange) -> bool:
    """Whether it got worse significantly, and by enough for a headline."""
    if change.higher_is_better:
        low, high = change.scale or (0.0, 1.0)
        large = _LARGE_DROP * (high - low)
    else:
        large = max(_LARGE_RISE * change.baseline, NOTICEABLE_MS * (change.unit == "ms"))
    return change.adjusted_p < ALPHA and change.gain < -large


def is_wiped_out(change: MetricChange) -> bool:
    """Whether every case went from best to worst, which is news even where too few to test."""
    low, high = change.scale or (0.0, 1.0)
    fell_wholly = change.higher_is_better and change.gain <= low - high + ROUNDING
    return fell_wholly and change.cases >= _FEWEST_WIPED_OUT


def with_cases_needed(change: MetricChange, paired: Paired) -> MetricChange:
    """Adds how many more cases like these would give a verdict, unless no number would."""
    if change.verdict != "inconclusive" or change.caveat or (limit := change.tolerance) is None:
        return change
    level = ALPHA * change.p / change.adjusted_p

    def settles(cases: int) -> bool:
        evidence = paired.evidence.scaled(cases / change.cases)
        if change.gain < -limit - ROUNDING:
            return evidence.p() < level
        if change.higher_is_better:
            return paired.assured(cases / change.cases) * paired.unit >= -limit
        return -evidence.interval()[1] * paired.unit >= -limit

    few, enough = change.cases, 2 * change.cases
    while not settles(enough):
        few, enough = enough, 2 * enough
        if few > _MOST_CASES:
            return change
    while enough - few > ceil((enough - change.cases) / 50):
        middle = (few + enough) // 2
        few, enough = (few, middle) if settles(middle) else (middle, enough)
    more = enough - change.cases
    step: int = 10 ** max(len(str(more)) - 2, 0)
    return replace(change, cases_needed=ceil(more / step) * step)
