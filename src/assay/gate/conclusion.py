"""From a tally to a run's numbers and its verdict."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from assay.core.policy import Gate, is_git_reference
from assay.core.results import (
    Classification,
    Comparison,
    Doubt,
    EarlyStop,
    Estimate,
    GateResult,
    GateVerdict,
    MetricChange,
    Reliability,
    SliceSummary,
    Summary,
)
from assay.core.tally import PASS, Tally
from assay.core.text import counted
from assay.gate import findings
from assay.gate.change_findings import Changes, alerts, check_changes
from assay.gate.critical_cases import check_critical
from assay.gate.estimated_amounts import check_estimated_amounts
from assay.gate.findings import RED, SEVERITY, Finding, forgive_errors, worst
from assay.gate.limits import Limit, Target, reported_slices
from assay.gate.metrics import Metric
from assay.gate.rules import Baseline, ExtraEvidence, why_too_few_pair
from assay.gate.run_metrics import Aggregates, metrics_of
from assay.gate.settling_words import Resources
from assay.gate.summary import (
    Figures,
    classify_all,
    estimate_figures,
    measure_reliability,
    summarise,
)
from assay.gate.wording import listed

if TYPE_CHECKING:
    from assay.gate.comparison import Comparer

_EXIT_CODES = {"pass": 0, "inconclusive": 0, "failed": 1, "regressed": 1, "error": 3}


class Conclusion(Struct, frozen=True, kw_only=True):
    summary: Summary
    metrics: dict[str, Estimate]
    """A check that judged no trial has no entry."""
    slices: dict[str, SliceSummary]
    classifications: dict[str, Classification]
    reliability: Reliability
    comparison: Comparison | None
    gate: GateResult


def conclude(
    tally: Tally,
    gate: Gate,
    *,
    baseline: Baseline | None = None,
    cut_short: str | None = None,
    stopped_early: EarlyStop | None = None,
    is_merge_base: bool = False,
    versions: Mapping[str, str] | None = None,
    aggregates: Aggregates | None = None,
    extra: ExtraEvidence | None = None,
    can_repeat: bool = False,
    only_supplies_numbers: bool = False,
    doubts: Iterable[Doubt] = (),
) -> Conclusion:
    """Summarise a run, compare it with its baseline, and hold it to the gate.

    `cut_short` is a sentence on why the run ended before its time. `is_merge_base` says that the
    run is of the very commit that it would be compared with. Given this run's `versions`, a
    check that has changed since the baseline is left out of the comparison. `extra` is what
    trials beyond the plan showed, and `can_repeat` says whether the target could have such trials.
    `doubts` are reasons why the trials may flatter the system.
    """
    metrics = metrics_of(tally, gate, baseline.tally if baseline else None, aggregates)
    slices = reported_slices(gate, metrics, tally.roster)
    figures = estimate_figures(tally, metrics, slices)
    summary = summarise(tally, figures.metrics)
    comparer = comparison = None
    if baseline is not None:
        from assay.gate.comparison import Comparer

        comparer = Comparer(tally, gate, baseline, versions, aggregates)
        comparison = comparer.compare(tally, summary, extra, can_repeat=can_repeat)
    stop = stopped_early if cut_short is None and summary.trials else None
    thin = comparer is not None and _is_thin_latest(gate, comparer)

    found = [] if stop else list(findings.check_completion(summary, cut_short))
    changes = _changes_in(comparison) if comparison else None
    flagged = alerts(changes or {})
    if summary.trials:
        limits = comparer.limits(tally) if comparer else {}
        check_numbers = partial(
            _check_numbers,
            gate=gate,
            metrics=metrics,
            limits=limits,
            is_merge_base=is_merge_base,
            thin=thin,
            has_unpaired_failure=bool(comparer and thin and _fails_unpaired(tally, comparer)),
            resources=_resources(tally, gate, comparison, can_repeat),
        )
        measured = list(check_numbers(tally, figures, changes))
        is_foreseen = stop is not None and (baseline is not None or stop.beaten_by is None)
        if stop and stop.beaten_by:
            measured.append(_dropped(stop, gate, figures, is_foreseen))
        if stop and is_foreseen:
            measured = _after_stop(measured, stop, summary)
            comparison = comparison and _as_foreseen(comparison, stop)
        evidence = list(findings.check_evidence(tally, gate, metrics, figures))
        # Why a metric is unknown says more than that it could not be compared.
        found += (x for x in evidence if x.verdict == "error" and not summary.errored)
        found += [*measured, *check_critical(tally, gate, comparer)]
        found += _hidden(comparer, tally, gate, limits, changes)
        found += check_estimated_amounts(tally, gate, metrics, comparer)
        found += _check_held_gains(tally, gate, baseline, versions, aggregates)
        found += findings.check_error_rate(summary, gate)
        found += (x for x in evidence if x not in found)
        found += _check_aggregates(tally, metrics, aggregates or {})
        found += _check_baseline(gate, comparer, is_merge_base, only_supplies_numbers)
        found += (Finding("inconclusive", x.reason, blocks=x.blocks) for x in doubts)
        compares = baseline is not None or gate.baseline is not None
        if compares and not only_supplies_numbers and not _is_red(found, or_blocked=False):
            found += findings.check_any_passed(summary, gate)
        if not is_foreseen and summary.errored and _is_red(found):
            # An outage must not be reported as a drop in quality.
            forgiven = forgive_errors(tally)
            changes = comparer.changes(forgiven, extra) if comparer else None
            hoped = estimate_figures(forgiven, metrics, slices)
            left = check_numbers(forgiven, hoped, changes)
            if not _is_red(
                [
                    *left,
                    *_hidden(comparer, forgiven, gate, limits, changes),
                    *check_estimated_amounts(forgiven, gate, metrics, comparer),
                    *_check_held_gains(forgiven, gate, baseline, versions, aggregates),
                    *check_critical(forgiven, gate, comparer),
                ]
            ):
                errored = counted(summary.errored, "trial")
                why = f"The run is red only because {errored} errored, so its quality is unknown."
                found.append(Finding("error", why))
        found += findings.check_live_errors(tally, gate)
    return Conclusion(
        summary=summary,
        metrics=figures.metrics,
        slices=figures.slices,
        classifications=classify_all(tally),
        reliability=measure_reliability(tally, summary),
        comparison=comparison,
        gate=replace(_decide(found, gate), alerts=flagged),
    )


def _check_numbers(
    tally: Tally,
    figures: Figures,
    changes: Changes | None,
    *,
    gate: Gate,
    metrics: Mapping[str, Metric],
    limits: Mapping[Target, Limit],
    is_merge_base: bool,
    thin: bool,
    has_unpaired_failure: bool,
    resources: Resources,
) -> Iterator[Finding]:
    """Holds the run to its baseline and thresholds. With neither, every trial must pass."""
    if changes is not None and (changes or not thin):
        limits = dict(limits)
        for target in [at for at in limits if at not in changes and at.metric in metrics]:
            if (gap := metrics[target.metric].gap(tally)) and gap.asked_for:
                yield Finding(gap.verdict, gap.reason)
                del limits[target]
        yield from check_changes(limits, changes, resources)
    if (
        (changes is None or has_unpaired_failure)
        and not gate.has_quality_threshold
        and not is_merge_base
    ):
        yield from findings.check_every_trial(tally, gate)
    yield from findings.check_thresholds(gate, metrics, figures)


def _changes_in(comparison: Comparison) -> dict[Target, MetricChange]:
    changes = {Target(name): change for name, change in comparison.metrics.items()}
    for part, found in comparison.slices.items():
        changes |= {Target(name, part): change for name, change in found.metrics.items()}
    return changes


def _check_aggregates(
    tally: Tally, metrics: Mapping[str, Metric], aggregates: Aggregates
) -> Iterator[Finding]:
    """A user's function that fails is an error, as a check that fails to run is."""
    for name in aggregates:
        if name in metrics and (gap := metrics[name].gap(tally)):
            yield Finding(gap.verdict, gap.reason)


def _check_baseline(
    gate: Gate, comparer: "Comparer | None", is_merge_base: bool, only_supplies_numbers: bool
) -> Iterator[Finding]:
    if comparer is not None:
        for doubt in comparer.baseline.doubts:
            reason = f"The baseline cannot rule out a drop. {doubt.reason}"
            yield Finding("inconclusive", reason, blocks=doubt.blocks)
        if edited := sorted(comparer.baseline.edited):
            yield Finding(
                "pass",
                f"The merge-base ran its own version of {counted(len(edited), 'edited case')}: "
                f"{listed(edited, 3)}.",
            )
        if problem := why_too_few_pair(comparer.pairing, comparer.baseline):
            verdict: GateVerdict = "inconclusive" if gate.baseline == "latest" else "error"
            yield Finding("pass" if gate.tolerance is None else verdict, problem)
    elif only_supplies_numbers:
        yield Finding(
            "pass",
            "This run only supplies numbers, as a baseline or for a calibration, so its quality "
            "is not gated.",
        )
    elif is_merge_base:
        yield Finding(
            "pass",
            "This is the merge-base itself, so there is nothing to compare with. "
            "Only thresholds, critical cases and errors decide.",
        )
    elif gate.baseline is not None:
        yield Finding("pass", "There is no comparable earlier run yet, so no comparison was made.")


def _is_thin_latest(gate: Gate, comparer: "Comparer") -> bool:
    """Too few pairs may show a drop from `latest`, but cannot vouch for the run."""
    return gate.baseline == "latest" and bool(why_too_few_pair(comparer.pairing, comparer.baseline))


def _fails_unpaired(tally: Tally, comparer: "Comparer") -> bool:
    return any(set(tally.statuses_of(at)) != {PASS} for at in comparer.pairing.left_out)


def _hidden(
    comparer: "Comparer | None",
    tally: Tally,
    gate: Gate,
    limits: Mapping[Target, Limit],
    changes: Changes | None,
) -> Iterator[Finding]:
    if comparer is not None and changes is not None:
        from assay.gate.diluted_amounts import check_diluted_amounts
        from assay.gate.lost_evidence import check_lost_evidence

        yield from check_lost_evidence(comparer, tally, gate, limits, changes)
        yield from check_diluted_amounts(comparer, tally, limits, changes)


def _check_held_gains(
    tally: Tally,
    gate: Gate,
    baseline: Baseline | None,
    versions: Mapping[str, str] | None,
    aggregates: Aggregates | None,
) -> Iterator[Finding]:
    if baseline is not None and baseline.held_gains:
        from assay.gate.held_gains import check_held_gains

        yield from check_held_gains(tally, gate, baseline.held_gains, versions, aggregates)


def _resources(
    tally: Tally, gate: Gate, comparison: Comparison | None, can_repeat: bool
) -> Resources:
    cost = tally.spending.cost
    usd = (cost.system + cost.judges + cost.user).cost_usd if cost.system.calls else None
    trials = tally.completed + len(tally.extra.statuses)
    return Resources(
        settles=bool(gate.settle),
        can_repeat=can_repeat,
        has_git_baseline=is_git_reference(gate.baseline),
        usd_per_trial=None if usd is None else usd / trials,
        extra_trials=comparison.extra_trials if comparison else 0,
        repeats=tally.repeats,
    )


def _is_red(found: list[Finding], *, or_blocked: bool = True) -> bool:
    verdict = worst(finding.verdict for finding in found)
    return verdict in RED or (
        or_blocked and verdict == "inconclusive" and any(x.blocks for x in found)
    )


def _as_foreseen(comparison: Comparison, stop: EarlyStop) -> Comparison:
    """Caps each verdict at the early stop's: the trials then in flight are no random sample."""
    metrics = dict(comparison.metrics)
    for name, change in metrics.items():
        if change.verdict and SEVERITY[change.verdict] > SEVERITY[stop.verdict]:
            verdict: GateVerdict = "pass" if stop.verdict == "pass" else "inconclusive"
            metrics[name] = replace(change, verdict=verdict, cases_needed=None)
    return replace(comparison, metrics=metrics)


def _dropped(stop: EarlyStop, gate: Gate, figures: Figures, is_foreseen: bool) -> Finding:
    """A variant that ran only some cases passes only if their intervals clear its thresholds."""
    reason = f"It was dropped, since {stop.beaten_by} had clearly beaten it."
    if is_foreseen or findings.foresee_thresholds(gate, figures) == "pass":
        return Finding("pass", reason)
    return Finding("inconclusive", f"{reason} It ran too few cases to show that it meets its gate.")


def _after_stop(measured: list[Finding], stop: EarlyStop, summary: Summary) -> list[Finding]:
    kept = [finding for finding in measured if SEVERITY[finding.verdict] <= SEVERITY[stop.verdict]]
    reason = (
        f"The run stopped early: after {counted(stop.cases_decided_on, 'case')}, the full run's "
        f"verdict was all but certain to be {stop.verdict!r}. That saved "
        f"{summary.planned - summary.trials:,} of {counted(summary.planned, 'trial')}."
    )
    return [*kept, Finding(stop.verdict, reason)]


def _decide(found: list[Finding], gate: Gate) -> GateResult:
    verdict = worst(finding.verdict for finding in found)
    ranked = sorted(dict.fromkeys(found), key=lambda x: (-SEVERITY[x.verdict], not x.blocks))
    in_doubt = verdict == "inconclusive" and (gate.strict or any(x.blocks for x in found))
    exit_code = 2 if in_doubt else _EXIT_CODES[verdict]
    return GateResult(verdict, exit_code, tuple(finding.reason for finding in ranked))
