"""Finds the errors that a resume took for an outage, and that the change itself brought on."""

from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from statistics import fmean

from assay.core.results import Doubt
from assay.core.spans import LLM, Span
from assay.core.trials import Trial
from assay.stores.record import Record


def doubts_of_retried(baseline: Record, run: Record, allowed: float) -> Iterator[Doubt]:
    """`allowed` is the number of trials that may be lost within the tolerance."""
    broken = [trial for trial in run.attempts() if trial.infrastructure and not trial.extra]

    def are_many(is_suspect: Callable[[Trial], object]) -> bool:
        return len({(x.case, x.repeat) for x in broken if is_suspect(x)}) > allowed

    if not are_many(bool):
        return
    survived = max((_failures(x) for x in baseline.trials() if x.error is None), default=0)
    if are_many(lambda trial: 0 < _failures(trial) <= survived):
        cause = (
            "gave up after no more failed requests than the baseline recovered from, so the change "
            "may have taken retries away"
        )
    elif are_many(lambda trial: "HTTP 500" in (trial.error or "") and not _failures(trial)):
        cause = "got HTTP 500 from the application, which may have been its own crash"
    elif are_many(lambda trial: "429" in (trial.error or "")) and _asks_more(baseline, run):
        cause = (
            "met a rate limit while making far more calls than the baseline did, in all or at "
            "once, so the change may have brought that on"
        )
    else:
        return
    yield Doubt(
        f"The resume repeated trials that {cause}. If a provider was at fault, start a new run."
    )


def _asks_more(baseline: Record, run: Record) -> bool:
    then, now = (fmean(len(_calls(trial)) for trial in side.trials()) for side in (baseline, run))
    first_tries = (trial for trial in run.attempts() if not trial.attempt)
    return 0 < 1.5 * then <= now or 0 < 2 * _crowding(baseline.trials()) <= _crowding(first_tries)


def _calls(trial: Trial) -> list[Span]:
    return [span for span in trial.spans if span.op_type == LLM]


def _failures(trial: Trial) -> int:
    """The most failed requests of one model call."""
    return max((call.retries + call.unanswered for call in _calls(trial)), default=0)


def _crowding(trials: Iterable[Trial]) -> float:
    """The most calls at once, for each trial at once, so that a run's concurrency is no part."""
    whole, calls = [], []
    for trial in trials:
        whole.append((trial.start, trial.duration_ms))
        calls += [(call.start, call.duration_ms) for call in _calls(trial)]
    return _most_at_once(calls) / max(_most_at_once(whole), 1)


def _most_at_once(periods: list[tuple[float, float]]) -> int:
    steps = sorted(step for at, ms in periods for step in ((at, 1), (at + ms / 1000, -1)))
    return max(accumulate(change for _, change in steps), default=0)
