"""Finds a gain that an edited check made, by failing outputs that were right in their own day."""

from collections.abc import Iterator, Mapping

import numpy as np

from assay.core.policy import Gate
from assay.core.results import ROUNDING, Doubt
from assay.core.tally import Tally
from assay.core.text import counted
from assay.evaluators.evaluator import Evaluator
from assay.gate import Baseline
from assay.gate.columns import case_shares
from assay.gate.limits import tolerance_of_pass
from assay.gate.rules import pair_cases
from assay.stats.betting import Mask
from assay.stats.proportions import ALPHA
from assay.stats.signs import sign_test
from assay.stores.record import Record


def doubts_of_edited_checks(
    record: Record,
    baseline: Baseline,
    tally: Tally,
    checks: Mapping[str, Evaluator],
    gate: Gate,
    *,
    is_system_edited: bool,
) -> Iterator[Doubt]:
    """When a format changes in the system and in its check, the baseline fails for that alone.

    The cases that this run still fails are then no longer seen to have got worse, and its gains on
    the others offset those that did.
    """
    own = record.experiment.own_eval
    versions = (own.checks or {}) if own else record.experiment.fingerprint.evaluators
    has_replaced = bool(versions.keys() - checks.keys())
    for name, check in checks.items():
        is_edited = versions[name] != check.version if name in versions else has_replaced
        is_edited |= check.runs_case_checks and bool(baseline.rechecked)
        if not (is_edited and name in baseline.tally.checks):
            continue
        pairing = pair_cases(tally.roster, baseline.tally)
        before, after = (
            case_shares(baseline.tally, name)[pairing.there],
            case_shares(tally, name)[pairing.here],
        )
        # A run of the merge-base met only today's checks, so it may have passed its own anywhere.
        then = name if name in record.tally.checks else "pass"
        recorded = np.ones(len(before)) if own else case_shares(record.tally, then)[pairing.there]
        for kept in checks.keys() & baseline.tally.checks.keys():
            if versions.get(kept) == checks[kept].version and not checks[kept].runs_case_checks:
                recorded = np.fmin(recorded, case_shares(baseline.tally, kept)[pairing.there])
        lost = np.zeros(len(before))
        if _outnumber(after > before, after < before):
            lost += np.maximum(recorded - np.maximum(before, after), 0)
        is_own_gain = (after > before) & (recorded <= before)
        has_offsets = is_system_edited and ((after > before) & ~is_own_gain).any()
        if has_offsets and _outnumber(after < before, is_own_gain):
            lost += np.where((after < before) | is_own_gain, before - after, 0)
        lost = np.nan_to_num(lost)
        if (
            lost.any()
            and lost.mean() > tolerance_of_pass(gate, float(np.nanmean(after))) + ROUNDING
        ):
            cases = counted(int(np.sum(lost > 0)), "case")
            yield Doubt(
                f"The check {name!r} was edited along with the system, and marks the baseline "
                f"down. That may hide a drop on {cases} which this run fails. Have the check "
                "accept both forms for now, or edit it in a change of its own."
            )


def _outnumber(these: Mask, those: Mask) -> bool:
    more, fewer = int(these.sum()), int(those.sum())
    return more > fewer and sign_test(more, fewer) < ALPHA
