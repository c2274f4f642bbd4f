"""Which of the runs stored at a merge-base may be a git baseline, and in what order."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from math import sqrt

from assay.core.cases import without_checks
from assay.core.experiments import Experiment, Fingerprint
from assay.core.jsonform import to_json
from assay.core.roster import Roster
from assay.core.tally import PASS, Tally
from assay.stores.record import Record
from assay.workflows.baselines.variables import other_variables
from assay.workflows.catalog.current import is_usable
from assay.workflows.catalog.run_catalog import RunCatalog

_BEYOND_NOISE = 2
"""In standard errors."""


def ranked(runs: Iterable[Experiment], today: Experiment) -> Iterator[Experiment]:
    """The complete, live runs on a clean tree, those most like `today` first.

    Of several alike, the middle one leads, so that running the commit again cannot set the bar.
    """
    mine = today.fingerprint

    def unlikeness(run: Experiment) -> tuple[object, ...]:
        theirs = run.fingerprint
        cases = run.own_eval.made_for_cases if run.own_eval else theirs.dataset_version
        return (
            theirs.user_version != mine.user_version,
            not (run.summary and run.summary.passed),
            is_another_environment(theirs, mine),
            is_another_environment(theirs, mine, before_calls=True),
            len(other_variables(theirs)),
            is_in_doubt(run),
            cases != mine.dataset_version,
            theirs.config_hash != mine.config_hash,
            theirs.evaluators_hash != mine.evaluators_hash,
            -(run.summary.cases if run.summary else 0),
            run.repeats < today.repeats,
            run.origin == "run-baseline",  # It had the packages of a branch.
        )

    live = (run for run in runs if is_usable(run) and run.rescored_from is None)
    clean = (run for run in live if run.fingerprint.version_dirty is False)
    for _, group in groupby(sorted(clean, key=unlikeness), key=unlikeness):
        alike = list(group)
        middle = sorted(map(_pass_rate, alike))[len(alike) // 2]
        yield from sorted(alike, key=lambda run: abs(_pass_rate(run) - middle))


def is_in_doubt(run: Experiment) -> bool:
    """Whether it may hold a branch's change. Without `own_eval`, it had that branch's cases."""
    return bool(run.doubts) or (run.origin == "run-baseline" and run.own_eval is None)


def _pass_rate(run: Experiment) -> float:
    return (run.summary and run.summary.pass_rate) or 0.0


def clearly_better(catalog: RunCatalog, fresh: Experiment, tally: Tally) -> str | None:
    """The id of a run that was stored at a merge-base, and that a new run there falls short of."""
    passed, trials = tally.statuses.count(PASS), tally.completed
    for run in catalog.own_runs(fresh.eval, fresh.fingerprint.code_version) if trials else ():
        is_stored = run.origin == "run" and run.fingerprint.version_dirty is False
        if is_stored and run.summary and is_usable(run) and not run.is_selection:
            old, new = _pass_rate(run), passed / trials
            variance = old * (1 - old) / run.summary.cases + new * (1 - new) / trials
            margin = _BEYOND_NOISE * sqrt(variance)
            if old - new > margin and _paired_drop(catalog.record_of(run).tally, tally) > margin:
                return run.run_id
    return None


def _paired_drop(stored: Tally, fresh: Tally) -> float:
    """The old code may well fail the cases that a branch has added."""
    from assay.gate.columns import case_shares
    from assay.gate.rules import pair_cases

    pairs = pair_cases(fresh.roster, stored)
    drops = case_shares(stored, "pass")[pairs.there] - case_shares(fresh, "pass")[pairs.here]
    drops = drops[drops == drops]  # NaN where a case has not been run.
    return float(drops.mean()) if len(drops) else 1.0


def is_another_environment(
    theirs: Fingerprint, mine: Fingerprint, *, before_calls: bool = False
) -> bool:
    """Whether the models or endpoints differ. Before its calls, a run may yet show more of each."""
    return any(
        not {*new} <= {*old} if before_calls else old != new
        for old, new in ((theirs.models, mine.models), (theirs.endpoints, mine.endpoints))
        if old is not None and new is not None
    )


def edited_since(record: Record, roster: Roster) -> dict[str, str]:
    """By id, today's hash of each case of which a run of the merge-base had its own version."""
    if (own := record.experiment.own_eval) is None or record.roster.hashes == roster.hashes:
        return {}
    ids = set(record.roster.ids).difference(own.borrowed)
    contents = set(map(without_checks, record.roster.hashes))
    cases = zip(roster.ids, roster.hashes, strict=True)
    return {id: now for id, now in cases if id in ids and without_checks(now) not in contents}


def why_too_narrow(record: Record, today: Experiment, roster: Roster) -> str | None:
    """Cases that a run merely left out would pass for new ones, and go uncompared."""
    run = record.experiment
    # A run of the merge-base had the cases of whichever branch asked for it.
    partial = run.origin == "run-baseline" or (
        run.is_selection and run.selection != to_json(today.selection)
    )
    lacking = set(roster.ids).difference(record.roster.ids) if partial else ()
    return f"Run {run.run_id} left out {len(lacking):,} of this run's cases." if lacking else None


def why_broken(record: Record, today: Experiment) -> str | None:
    """Old code that is merely broken here would make any branch look good."""
    run_id, tally = record.experiment.run_id, record.tally
    for name in today.rules.metrics:
        if name in tally.outcomes and PASS not in tally.outcomes[name]:
            what = "no trial" if name == "pass" else f"{name!r} on no trial"
            return f"Run {run_id} of the merge-base passed {what}, so any branch would look good."
    return None
