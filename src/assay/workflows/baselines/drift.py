"""Finds a check that changed unseen between two runs, where neither can be scored again."""

from collections import Counter
from collections.abc import Collection, Iterable
from math import sqrt

from assay.core.experiments import Fingerprint
from assay.core.jsonform import digest
from assay.core.text import counted
from assay.core.trials import Trial
from assay.stores.record import Record

# How many standard deviations of an even split it takes to rule out a judge's noise.
_BEYOND_NOISE = 3


def why_drifted(baseline: Record, trials: Iterable[Trial], checks: Collection[str]) -> str | None:
    """A sentence on a check that rates the very same outputs higher than it did in the baseline.

    `checks` are those whose verdict should follow from the output.
    """
    checks = [name for name in checks if name in baseline.experiment.fingerprint.evaluators]
    if not checks:
        return None
    before = {
        _identity(trial): [_rating(trial, name) for name in checks]
        for trial in baseline.trials()
        if trial.checks
    }
    higher: Counter[str] = Counter()
    lower: Counter[str] = Counter()
    judges = set(baseline.experiment.judges)
    for trial in trials:
        for name, old in zip(checks, before.get(_identity(trial), ()), strict=False):
            if old and (new := _rating(trial, name)) and new != old:
                (higher if new > old else lower)[name] += 1
    for name, count in higher.items():
        noise = _BEYOND_NOISE * sqrt(count + lower[name]) if name in judges else 0
        if count - lower[name] > noise:
            return (
                f"The check {name!r} shows no change, yet it rates {counted(count, 'output')} "
                f"higher than it rated the very same in run {baseline.experiment.run_id}. If it "
                "changed, or its verdicts vary by nature, give it a `version`."
            )
    return None


def why_stricter_then(baseline: Record, trials: Iterable[Trial], today: Fingerprint) -> str | None:
    """A sentence on a baseline of another release, if its failures could hide a drop.

    A built-in check keeps its version where it learns to read more outputs, so each of those
    failures may be a pass today. One that this run repeats to the letter is not.
    """
    then = baseline.experiment.fingerprint
    if (then.assay_version, then.hash_revision) == (today.assay_version, today.hash_revision):
        return None
    before = {
        (trial.case, trial.repeat): (_identity(trial), _failed_checks(trial))
        for trial in baseline.trials()
        if trial.checks
    }
    hidden = gained = lost = False
    for trial in trials:
        if trial.checks and (earlier := before.get((trial.case, trial.repeat))):
            failed, fails = earlier[1], _failed_checks(trial)
            hidden |= bool(failed & fails) and earlier[0] != _identity(trial)
            gained |= bool(failed - fails)
            lost |= bool(fails - failed)
    if not (hidden or (gained and lost)):
        return None
    return (
        f"Run {baseline.experiment.run_id} was made by another release of Assay, which may have "
        "failed outputs that the same checks pass today. Run the baseline again with this release."
    )


def _failed_checks(trial: Trial) -> set[str]:
    return {name for name, verdict in trial.checks.items() if verdict.status == "fail"}


def _identity(trial: Trial) -> str:
    return digest([trial.case, trial.repeat, trial.case_hash, trial.output])


def _rating(trial: Trial, check: str) -> tuple[bool, float] | None:
    """None for a verdict that says nothing of the recorded output."""
    verdict = trial.checks.get(check)
    if verdict is None or verdict.status not in ("pass", "fail") or trial.lossy:
        return None
    return verdict.passed, verdict.score or 0
