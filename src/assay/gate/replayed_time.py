"""Keeps a slowdown from exiting 0 behind replay, whose trials are in no metric of time."""

from array import array
from collections.abc import Iterator, Mapping
from copy import copy
from math import isnan, nan
from typing import TYPE_CHECKING

from assay.core.policy import Gate
from assay.core.tally import Tally
from assay.gate.findings import Finding, check_thresholds
from assay.gate.limits import named_by, reported_slices
from assay.gate.metrics import Metric
from assay.gate.summary import estimate_figures
from assay.gate.wording import in_brief

if TYPE_CHECKING:
    from assay.gate.comparison import Comparer

_HOW = "That counts replayed calls at the time that they took. To measure it, run without --replay."


def check_replayed_time(
    tally: Tally, gate: Gate, metrics: Mapping[str, Metric], comparer: "Comparer | None"
) -> Iterator[Finding]:
    """The time is an estimate, so it can block a run, and can neither pass nor fail one."""
    named = {target.metric for target in named_by(gate, metrics)}
    timed = {name: metrics[name] for name in tally.replayed_ms if name in named}
    if not timed:
        return
    live = _as_if_live(tally)
    figures = estimate_figures(live, timed, reported_slices(gate, metrics, tally.roster))
    reasons = [x.reason for x in check_thresholds(gate, timed, figures) if x.verdict != "pass"]
    changes = comparer.changes(live) if comparer else {}
    reasons += [
        f"The time is beyond the tolerance, with {in_brief(at.metric, at.slice, change)}."
        for at, change in changes.items()
        if at.metric in timed and change.looks_worse
    ]
    for reason in reasons:
        yield Finding("inconclusive", f"{reason} {_HOW}", blocks=True)


def _as_if_live(tally: Tally) -> Tally:
    live = copy(tally)
    live.durations_ms, live.amounts = copy(tally.durations_ms), dict(tally.amounts)
    for name, times in tally.replayed_ms.items():
        column = live.durations_ms
        if name != "latency_ms":
            blank = array("d", [nan]) * tally.planned
            column = live.amounts[name] = copy(tally.amounts.get(name, blank))
        for row, ms in enumerate(times):
            if not isnan(ms):
                column[row] = ms
    return live
