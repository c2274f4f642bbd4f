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
from assay.stats.proportions import ALPHA
from assay.stats.signs import sign_test
from assay.stores.record import Record


def doubts_of_edited_checks(
    record: Record, baseline: Baseline, tally: Tally, checks: Mapping[str, Evaluator], gate: Gate
) -> Iterator[Doubt]:
    """When a format changes in the system and in its check, the baseline fails for that alone.

    The cases that this run still fails are then no longer seen to have got worse.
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
        gains, losses = (int(np.count_nonzero(x)) for x in (after > before, after < before))
        if gains <= losses or sign_test(gains, losses) >= ALPHA:
            continue
        # A run of the merge-base met only today's checks, so it may have passed its own anywhere.
        then = name if name in record.tally.checks else "pass"
        recorded = 1.0 if own else case_shares(record.tally, then)[pairing.there]
        for kept in (x for x in baseline.tally.checks if versions.get(x) == checks[x].version):
            if not checks[kept].runs_case_checks:
                recorded = np.fmin(recorded, case_shares(baseline.tally, kept)[pairing.there])
        unseen = np.nan_to_num(np.maximum(recorded - np.maximum(before, after), 0))
        if unseen.mean() > tolerance_of_pass(gate) + ROUNDING:
            cases = counted(int(np.count_nonzero(unseen)), "case")
            yield Doubt(
                f"The check {name!r} was edited to suit this system, and fails the baseline's "
                f"outputs on {cases} that this run fails too. Those may have got worse. Have the "
                "check accept both forms for now, or edit it in a change of its own."
            )
