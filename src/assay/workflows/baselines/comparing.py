"""Compares any two recorded runs."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from assay.core.errors import BaselineError
from assay.core.experiments import Experiment
from assay.core.policy import Gate, Tolerance
from assay.core.results import Doubt
from assay.gate import check_rules, conclude, why_not_comparable
from assay.gate.limits import Target
from assay.gate.rules import ExtraEvidence
from assay.stores.record import Record
from assay.workflows.baselines.check_inputs import Inputs, why_inputs_differ
from assay.workflows.baselines.differences import with_differences
from assay.workflows.baselines.drift import why_drifted, why_stricter_then
from assay.workflows.baselines.left_out import ArchivedAmong, unselected_cases
from assay.workflows.baselines.recorded_changes import doubts_of_servers, with_cases_of_the_system
from assay.workflows.baselines.search import as_baseline
from assay.workflows.baselines.unchecked_losses import (
    doubts_of_losses,
    doubts_of_shapes,
    doubts_of_spared_calls,
)
from assay.workflows.baselines.users import why_another_user
from assay.workflows.catalog.current import why_not_live
from assay.workflows.catalog.run import Run


def compare_runs(
    baseline: Record,
    candidate: Record,
    *,
    tolerance: Tolerance | Mapping[str, Tolerance] | None = None,
    strict: bool = False,
    metrics: tuple[str, ...] = (),
    archived_among: ArchivedAmong | None = None,
) -> Run:
    """The candidate with a fresh comparison and verdict. Neither record is changed.

    The candidate's thresholds play no part. Without a tolerance nothing is gated, and two runs
    whose checks differ can be compared, with a warning. No check is run, since there may be no
    project to load it from.
    """
    old, run = baseline.require_ended(), candidate.require_ended()
    own = replace(run.rules, metrics=metrics or run.rules.metrics)
    rules = Gate(
        baseline=old.run_id,
        tolerance=None if tolerance is None else own.with_tolerance(tolerance).tolerance,
        strict=strict,
        metrics=own.metrics,
        slices=run.rules.slices,
        must_pass_tag=run.rules.must_pass_tag,
        max_error_rate=run.rules.max_error_rate,
    )
    check_rules(replace(rules, baseline=None), run.fingerprint.evaluators, run.measures)
    absent = set(baseline.roster.ids).difference(candidate.roster.ids)
    earlier = replace(
        as_baseline(baseline, candidate.roster, None),
        archived=archived_among(absent) if absent and archived_among else (),
        unselected=unselected_cases(baseline, candidate, absent),
    )
    earlier = with_cases_of_the_system(earlier, baseline, candidate)
    objection = why_not_comparable(rules, candidate.roster, run.fingerprint.evaluators, earlier)
    objection = objection or why_drifted(baseline, candidate.trials(), run.fingerprint.may_drift)
    objection = objection or why_stricter_then(baseline, candidate.trials(), run.fingerprint)
    objection = objection or why_inputs_differ(old, _of_unchanged_checks(old, run))
    fix = f"`assay run --baseline {old.run_id}` scores both sides with today's checks."
    if other_user := why_another_user(old, run):
        objection, fix = other_user, "Run both with the same one, as --run-baseline does."
    if not old.is_complete:
        objection = f"Run {old.run_id} did not run all of its cases, so it is no baseline."
        fix = "Name a complete run."
    if replayed := why_not_live(old):
        objection, fix = replayed, "Name a run that was made without replay."
    if old.run_id == run.run_id:
        objection, fix = (
            f"Both names stand for run {run.run_id}.",
            "See that the later run was made.",
        )
    if objection and tolerance is not None:
        raise BaselineError(f"{objection} {fix}")
    conclusion = conclude(
        candidate.tally,
        rules,
        baseline=earlier,
        extra=_extra_evidence(candidate, old.run_id, rules),
        versions=run.fingerprint.evaluators if tolerance is not None else None,
        cut_short=None if run.is_complete else f"Run {run.run_id} did not run all of its cases.",
        doubts=_doubts(baseline, candidate, rules) if tolerance is not None else (),
    )
    if conclusion.comparison is None or not conclusion.comparison.cases:
        raise BaselineError(f"Runs {old.run_id} and {run.run_id} have no unchanged case in common.")
    compared = replace(
        run,
        rules=rules,
        baseline=old.run_id,
        comparison=conclusion.comparison,
        gate=conclusion.gate,
        stopped_early=None,
        warnings=(objection,) if objection else (),
    )
    return Run(candidate, baseline, with_differences(compared, old, candidate.folder))


def _doubts(baseline: Record, candidate: Record, rules: Gate) -> Iterator[Doubt]:
    """What the candidate's own run saw, and what needs no look at the project."""
    old, run = baseline.experiment, candidate.experiment
    yield from run.trial_doubts
    yield from doubts_of_losses(baseline, baseline.roster, candidate, candidate.tally, rules)
    yield from doubts_of_shapes(baseline, candidate)
    was_blocked = run.gate is not None and run.gate.exit_code == 2 and not run.rules.strict
    if run.gate and was_blocked and _is_same_comparison(run, old.run_id, rules):
        yield Doubt(run.gate.reasons[0])
    fix = f"`assay run --baseline {old.run_id}` looks for one."
    if run.is_complete:
        yield from doubts_of_spared_calls(baseline.tally, candidate.tally, fix)
    yield from doubts_of_servers(baseline, candidate)


def _is_same_comparison(run: Experiment, baseline: str, rules: Gate) -> bool:
    own = run.baseline, run.rules.tolerance, run.rules.metrics
    return own == (baseline, rules.tolerance, rules.metrics)


def _of_unchanged_checks(old: Experiment, new: Experiment) -> Inputs:
    """What the checks read whose versions show no change."""
    before, now = old.fingerprint.evaluators, new.fingerprint.evaluators
    inputs = new.fingerprint.check_inputs
    return {name: inputs[name] for name in inputs if before.get(name) == now.get(name)}


def _extra_evidence(candidate: Record, baseline: str, rules: Gate) -> ExtraEvidence | None:
    """What the candidate's extra trials showed, if they were for this very comparison."""
    run, found = candidate.experiment, candidate.experiment.comparison
    if not (found and found.extra_trials and _is_same_comparison(run, baseline, rules)):
        return None
    parts = {None: found.metrics} | {name: part.metrics for name, part in found.slices.items()}
    answers = {
        Target(metric, part): change.these_cases
        for part, changes in parts.items()
        for metric, change in changes.items()
        if change.these_cases is not None
    }
    own = len(candidate.tally.extra.statuses)
    return ExtraEvidence(answers, found.extra_trials - own, found.histories)
