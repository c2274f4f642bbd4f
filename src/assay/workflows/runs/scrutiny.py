"""Looks, once the planned trials have run, for what would make a comparison unfair."""

from collections.abc import Mapping
from functools import partial

import numpy as np
from msgspec.structs import replace

from assay.core.errors import BaselineError
from assay.core.file_activity import unobserved
from assay.datasets import Dataset
from assay.evaluators.evaluator import Evaluator
from assay.gate import Baseline
from assay.gate.columns import case_shares
from assay.gate.limits import tolerance_of_pass
from assay.gate.rules import pair_cases
from assay.workflows.baselines.check_inputs import merged
from assay.workflows.baselines.edits import Edits
from assay.workflows.baselines.marked_down import doubts_of_edited_checks
from assay.workflows.baselines.moved_cases import MovedCases
from assay.workflows.baselines.moved_checks import MovedChecks
from assay.workflows.baselines.repricing import doubts_of_prices, reprice
from assay.workflows.baselines.retried_trials import doubts_of_retried
from assay.workflows.baselines.unchecked_losses import (
    doubts_of_losses,
    doubts_of_shapes,
    doubts_of_spared_calls,
)
from assay.workflows.baselines.users import why_user_drifted
from assay.workflows.project.loading import LoadedEval
from assay.workflows.runs.footprint import Footprint
from assay.workflows.runs.lifecycle import OpenRun
from assay.workflows.runs.stored_setup import note_other_setup


def scrutinize(
    seen: Footprint, loaded: LoadedEval, dataset: Dataset, *, may_be_cached: bool
) -> None:
    """Each finding corrects the baseline, raises a doubt about it, or refuses it."""
    run = seen.run
    with unobserved():
        note_other_setup(seen)
    _require_same_user(run, loaded)
    _allow_for_moved_eval(run, loaded, dataset)
    _allow_for_prices(run, loaded)
    note_unchecked_losses(run, loaded.evaluators)
    if run.spec.resumes and run.chosen.record:
        allowed = tolerance_of_pass(run.experiment.rules, 1.0) * run.tally.planned
        run.doubts += doubts_of_retried(run.chosen.record, run.journal(), allowed)
    if may_be_cached and run.chosen.record and seen.is_whole:
        fix = "Run it in a new process, where no earlier run has filled one."
        run.doubts += doubts_of_spared_calls(run.chosen.record.tally, run.tally, fix)


def _allow_for_moved_eval(run: OpenRun, loaded: LoadedEval, dataset: Dataset) -> None:
    """A change to the system may have taken the eval's checks or cases with it."""
    record, baseline, mine = run.chosen.record, run.chosen.baseline, run.experiment
    if record is None or baseline is None or run.cut_short:
        return
    if (own := record.experiment.own_eval) and own.former_name:
        run.warnings.append(
            f"The merge-base has no such variant, so its eval {own.former_name!r} is the baseline."
            if mine.variant and mine.variant.of == own.former_name
            else f"The merge-base's eval {own.former_name!r} is gone. It had the same cases, so "
            "its target is the baseline."
        )
    now = run.tally.spending.with_seen(mine.fingerprint)
    edits = Edits(loaded, record.experiment.fingerprint, now)
    cases, checks = MovedCases(loaded, record, edits), MovedChecks(loaded, record, now, edits)
    vanished = cases.vanished_cases(baseline, run.tally.roster, dataset)
    relabelled = cases.relabelled_cases(run.tally.roster, run.journal())
    baseline = replace(baseline, vanished=vanished, relabelled=relabelled)
    run.chosen = replace(run.chosen, baseline=baseline)
    run.doubt_baseline(
        doubts_of_edited_checks(
            record,
            baseline,
            run.tally,
            loaded.evaluators,
            mine.rules,
            is_system_edited=edits.is_system_edited,
        )
    )
    inputs = merged(mine.fingerprint.check_inputs, run.input_watch.inputs())
    run.doubt_baseline(
        [
            *cases.doubts_of_cases(),
            *checks.doubts_of_state(run.input_watch),
            *cases.doubts_of_groups(mine.rules, run.tally.roster),
            *checks.doubts_of_user(),
            *checks.doubts_of_gate(mine.rules),
            *cases.doubts_of_lost_tests(),
            *cases.doubts_of_load(),
            *checks.doubts_of_lost_checks(baseline),
            *checks.doubts_of_checks(run.journal().trials, inputs, partial(_slack, run, baseline)),
        ]
    )


def _slack(run: OpenRun, baseline: Baseline) -> float:
    """How many more cases could fail within the tolerance. A gain adds none, as it may be false."""
    tally, gate = run.tally, run.experiment.rules
    has_other_limits = gate.compared != ("pass",) or gate.slices or gate.thresholds
    if has_other_limits or tally.roster.critical or tally.scores:
        return 0
    pairing = pair_cases(tally.roster, baseline.tally)
    then = case_shares(baseline.tally, "pass")[pairing.there]
    now = case_shares(tally, "pass")[pairing.here]
    allowed = tolerance_of_pass(gate, float(np.nanmean(then))) * len(then) if len(then) else 0
    return allowed - float(np.nansum(np.maximum(then - now, 0)))


def _allow_for_prices(run: OpenRun, loaded: LoadedEval) -> None:
    record, baseline, mine = run.chosen.record, run.chosen.baseline, run.experiment
    if record and baseline and any(name.startswith("cost_usd") for name in mine.rules.compared):
        known = [pricer for model in loaded.models if (pricer := model.pricer)]
        run.warnings += reprice(baseline.tally, record.trials(), run.journal().trials(), known)
        if run.tally.spending.system_models - baseline.tally.spending.system_models:
            run.doubts += doubts_of_prices(record.trials(), run.journal().trials(), known)


def note_unchecked_losses(run: OpenRun, checks: Mapping[str, Evaluator] | None = None) -> None:
    if (record := run.chosen.record) and (baseline := run.chosen.baseline):
        paired, journal = baseline.tally.roster, run.journal()
        run.doubts += doubts_of_losses(record, paired, journal, run.tally, run.experiment.rules)
        run.doubts += doubts_of_shapes(record, journal, checks)


def _require_same_user(run: OpenRun, loaded: LoadedEval) -> None:
    """A user that is a function may have changed unseen since a stored baseline ran."""
    stored, mine = run.chosen.record, run.experiment
    if stored is None or mine.runs_baseline or not loaded.has_opaque_user:
        return
    if drifted := why_user_drifted(stored, run.journal().trials()):
        raise BaselineError(drifted)
