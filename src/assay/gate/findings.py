"""The gate's rules. Each gives findings, and the worst finding is the verdict."""

from collections.abc import Iterable, Iterator, Mapping
from copy import copy

from msgspec import Struct

from assay.core.policy import Gate
from assay.core.results import ROUNDING, GateVerdict, Summary
from assay.core.tally import ERROR, FAIL, PASS, REPLAYED, Tally
from assay.core.text import counted
from assay.gate.limits import named_by, target_of
from assay.gate.metrics import Metric
from assay.gate.summary import Figures
from assay.gate.wording import figure, hundredths, setting, subject

SEVERITY: Mapping[GateVerdict, int] = {
    "pass": 0,
    "inconclusive": 1,
    "failed": 2,
    "regressed": 3,
    "error": 4,
}
RED = ("failed", "regressed")


class Finding(Struct, frozen=True):
    verdict: GateVerdict
    reason: str
    blocks: bool = False
    """For an `inconclusive` on a measured drop beyond the tolerance, which must not exit 0."""


def worst(verdicts: Iterable[GateVerdict]) -> GateVerdict:
    return max(verdicts, key=SEVERITY.__getitem__, default="pass")


def forgive_errors(tally: Tally) -> Tally:
    """The same run, had everything that errored passed."""
    if ERROR not in tally.statuses:
        return tally
    forgiven, error, passed = copy(tally), bytes([ERROR]), bytes([PASS])
    forgiven.checks = {name: column.replace(error, passed) for name, column in tally.checks.items()}
    forgiven.statuses = tally.statuses.copy()
    at = -1
    while (at := tally.statuses.find(ERROR, at + 1)) >= 0:
        failed = any(column[at] == FAIL for column in tally.checks.values())
        forgiven.statuses[at] = FAIL if failed else PASS
    return forgiven


def check_completion(summary: Summary, cut_short: str | None) -> Iterator[Finding]:
    progress = f"{summary.trials:,} of {counted(summary.planned, 'trial')} ran"
    if cut_short is not None:
        yield Finding("error", f"{cut_short.rstrip('.')}. {progress}.")
    elif summary.trials < summary.planned:
        yield Finding("error", f"The run is incomplete: {progress}.")
    elif not summary.trials:
        yield Finding("error", "The run has no trials, so there is nothing to judge it on.")


def check_error_rate(summary: Summary, gate: Gate) -> Iterator[Finding]:
    if not summary.errored:
        return
    rate, limit = summary.errored / summary.trials, gate.max_error_rate
    errored = (
        f"{summary.errored:,} of {counted(summary.trials, 'trial')} errored "
        f"({hundredths(rate, limit)}%)"
    )
    if rate > limit + ROUNDING:
        yield Finding("error", f"{errored}, over the limit of {setting(limit)}%.")
    elif summary.errored == summary.trials:
        yield Finding("error", f"{errored}, so there is nothing to judge the run on.")
    else:
        yield Finding("pass", f"{errored} and counted as not passing.")


def check_live_errors(tally: Tally, gate: Gate) -> Iterator[Finding]:
    """A replayed call cannot fail, so it hides how the system copes when a real one does."""
    if REPLAYED in tally.amounts and (lost := len(tally.outages)) > 1:
        live = tally.completed - tally.amounts[REPLAYED].count(1.0)
        if lost > gate.max_error_rate * live:
            reason = (
                f"{lost:,} of the {counted(live, 'trial')} with live calls met an outage, which "
                "replayed ones cannot. To see how many would, run without --replay."
            )
            yield Finding("inconclusive", reason, blocks=True)


def check_evidence(
    tally: Tally, gate: Gate, metrics: Mapping[str, Metric], figures: Figures
) -> Iterator[Finding]:
    """What the gate depends on must have been measured. A comparison gives its own doubts."""
    with_threshold = {target_of(name, metrics).metric for name in gate.thresholds}
    for target in named_by(gate, metrics):
        gap = metrics[target.metric].gap(tally) if target.metric in metrics else None
        is_missing = figures.of(target) is None
        if gap is not None and (gap.verdict == "error" or (gap.asked_for and is_missing)):
            yield Finding(gap.verdict, gap.reason)
        elif is_missing:
            where = "" if target.slice is None else f" in {target.slice!r}"
            yield Finding(
                "error", f"The gate depends on {target.metric!r}, which judged no trial{where}."
            )
        elif gap is not None and (gap.blocks or target.metric in with_threshold):
            yield Finding(gap.verdict, gap.reason, blocks=gap.blocks)


def check_every_trial(tally: Tally, gate: Gate) -> Iterator[Finding]:
    trials, passed = tally.completed, tally.statuses.count(PASS)
    if passed < trials:
        threshold = "threshold on the checks" if gate.thresholds else "threshold"
        yield Finding(
            "failed",
            f"{trials - passed:,} of {counted(trials, 'trial')} did not pass. "
            f"With no {threshold} and no baseline, every trial must.",
        )
    elif trials:
        yield Finding("pass", f"{passed:,} of {counted(trials, 'trial')} passed.")


def check_any_passed(summary: Summary, gate: Gate) -> Iterator[Finding]:
    """A system that gets nothing right is not green, however badly its baseline did."""
    if (
        summary.failed
        and not summary.passed
        and "pass" in gate.compared
        and "pass" not in gate.thresholds
    ):
        yield Finding("failed", "No trial passed.")


def check_thresholds(
    gate: Gate, metrics: Mapping[str, Metric], figures: Figures
) -> Iterator[Finding]:
    for name, limit in gate.thresholds.items():
        target = target_of(name, metrics)
        if (estimate := figures.of(target)) is None:
            continue
        value, unit = getattr(estimate, target.statistic), estimate.unit
        margin = value - limit if estimate.higher_is_better else limit - value
        met = margin >= -ROUNDING * max(abs(limit), 1)
        missed = "under" if estimate.higher_is_better else "over"
        wanted = f"{setting(limit)}%" if unit == "share" else figure(limit, unit, value)
        yield Finding(
            "pass" if met else "failed",
            f"{subject(target.metric, unit, target.slice, target.statistic)} is "
            f"{figure(value, unit, limit)}, {'which meets' if met else missed} the threshold of "
            f"{wanted}.",
        )


def foresee_thresholds(gate: Gate, figures: Figures) -> GateVerdict:
    """What the intervals of a run's first cases say of the thresholds on its means."""
    verdicts: list[GateVerdict] = []
    for name, floor in gate.thresholds.items():
        found = figures.metrics.get(name)
        if found is None or not found.higher_is_better or found.ci_lo < floor <= found.ci_hi:
            verdicts.append("inconclusive")
        else:
            verdicts.append("pass" if found.ci_lo >= floor else "failed")
    return worst(verdicts or ["inconclusive"])
