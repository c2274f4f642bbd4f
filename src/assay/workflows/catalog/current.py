"""Which of an eval's runs count, and which is its current one."""

from collections.abc import Iterable, Sequence

from assay.core.experiments import Experiment
from assay.core.text import counted

_FULL, _SELECTION, _RESCORE, _NUMBERS_ONLY = range(4)


def runs_that_count(runs: Iterable[Experiment]) -> list[Experiment]:
    """The full runs. Without any, the runs of a selection; and without those, the rescores.

    A calibration or a run of the merge-base never counts.
    """
    candidates = [run for run in runs if _kind(run) != _NUMBERS_ONLY]
    best = min(map(_kind, candidates), default=None)
    return [run for run in candidates if _kind(run) == best]


def current_run(newest_first: Iterable[Experiment]) -> Experiment | None:
    """The newest run that counts. It reads no further than the first full run."""
    newer = []
    for run in newest_first:
        if _kind(run) == _FULL:
            return run
        newer.append(run)
    return next(iter(runs_that_count(newer)), None)


def baselines_first(newest_first: Sequence[Experiment]) -> list[Experiment]:
    """The runs, with each run of the merge-base placed just before the run that it was made for.

    It starts after that run, though its code is the older.
    """
    made_for = {run.baseline: run for run in newest_first if run.runs_baseline}

    def place(run: Experiment) -> tuple[float, bool]:
        asker = made_for.get(run.run_id, run) if run.only_supplies_numbers else run
        return min(run.started_at, asker.started_at), not run.only_supplies_numbers

    return sorted(newest_first, key=place, reverse=True)


def runs_in_trend(newest_first: Sequence[Experiment]) -> list[Experiment]:
    """The runs that count and ended with figures, and the merge-bases that were run for them."""
    counting = runs_that_count(newest_first)
    ids = {run.run_id for run in counting}
    baselines = {run.baseline for run in counting}
    return [
        run
        for run in baselines_first(newest_first)
        if run.run_id in ids or (run.only_supplies_numbers and run.run_id in baselines)
        if run.status == "finished" and "pass" in run.metrics
    ]


def _kind(run: Experiment) -> int:
    if run.only_supplies_numbers:
        return _NUMBERS_ONLY
    if run.rescored_from is not None:
        return _RESCORE
    return _SELECTION if run.is_selection else _FULL


def is_usable(run: Experiment) -> bool:
    """Whether it ran all of its cases, live, to a verdict on their quality."""
    has_verdict = run.gate is not None and run.gate.verdict != "error"
    return run.is_complete and has_verdict and not run.cost.replayed_calls


def why_not_live(run: Experiment) -> str | None:
    """Its replies are another run's, so it is no evidence of what the model does with its code."""
    if not run.cost.replayed_calls:
        return None
    calls = counted(run.cost.replayed_calls, "model call")
    return f"Run {run.run_id} replayed {calls}, so it cannot be a baseline."
