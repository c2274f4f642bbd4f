"""Keeps a rise in time or cost from exiting 0 behind trials that are in no such metric."""

from array import array
from collections.abc import Iterator, Mapping
from copy import copy
from math import isnan, nan
from typing import TYPE_CHECKING

from msgspec.structs import replace

from assay.core.policy import Gate
from assay.core.tally import ERROR, FAIL, Estimates, Tally
from assay.gate.findings import Finding, check_thresholds
from assay.gate.limits import named_by, reported_slices
from assay.gate.metrics import Metric
from assay.gate.summary import estimate_figures
from assay.gate.wording import in_brief

if TYPE_CHECKING:
    from assay.gate.comparison import Comparer

_REPLAYED = (
    "That counts replayed calls at the time that they took. To measure it, run without --replay."
)
_FRUITLESS = "That counts what trials used before they errored. See why they did."


def check_estimated_amounts(
    tally: Tally, gate: Gate, metrics: Mapping[str, Metric], comparer: "Comparer | None"
) -> Iterator[Finding]:
    """An estimate can block a run, and can neither pass nor fail one."""
    named = {target.metric for target in named_by(gate, metrics)}
    for estimates, how in ((tally.replayed_ms, _REPLAYED), (tally.fruitless, _FRUITLESS)):
        if not (gated := {x: metrics[x] for x in estimates if x in named and x in metrics}):
            continue
        whole = _with_estimates(tally, estimates)
        figures = estimate_figures(whole, gated, reported_slices(gate, metrics, tally.roster))
        reasons = [x.reason for x in check_thresholds(gate, gated, figures) if x.verdict != "pass"]
        if comparer and estimates is tally.fruitless:
            comparer = _with_fruitless(comparer, whole, gate)
        changes = comparer.changes(whole) if comparer else {}
        reasons += [
            f"The {'time' if change.unit == 'ms' else 'use of models'} is beyond the tolerance, "
            f"with {in_brief(at.metric, at.slice, change)}."
            for at, change in changes.items()
            if at.metric in gated and change.looks_worse
        ]
        for reason in reasons:
            yield Finding("inconclusive", f"{reason} {how}", blocks=True)


def _with_fruitless(comparer: "Comparer", whole: Tally, gate: Gate) -> "Comparer":
    """One whose baseline has what its errored trials used, so that those pair."""
    from assay.gate.comparison import Comparer

    old = _with_estimates(comparer.baseline.tally, comparer.baseline.tally.fruitless)
    timed = zip(old.statuses, old.durations_ms, strict=True)
    old.statuses = bytearray(FAIL if x == ERROR and not isnan(ms) else x for x, ms in timed)
    return Comparer(whole, gate, replace(comparer.baseline, tally=old))


def _with_estimates(tally: Tally, estimates: Estimates) -> Tally:
    whole = copy(tally)
    whole.durations_ms, whole.amounts = copy(tally.durations_ms), dict(tally.amounts)
    for name, values in estimates.items():
        column = whole.durations_ms
        if name != "latency_ms":
            blank = array("d", [nan]) * tally.planned
            column = whole.amounts[name] = copy(tally.amounts.get(name, blank))
        for row, value in enumerate(values):
            if not isnan(value):
                column[row] = value
    return whole
