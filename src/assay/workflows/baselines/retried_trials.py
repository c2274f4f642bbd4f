"""Finds the errors that a resume took for an outage, and that the change itself brought on."""

from collections.abc import Iterable, Iterator
from itertools import accumulate

from assay.core.results import Doubt
from assay.core.spans import LLM, Span
from assay.core.text import counted
from assay.core.trials import Trial
from assay.stores.record import Record

_AFRESH = "If the provider was at fault, start a new run."


def doubts_of_retried(baseline: Record, run: Record, allowed: float) -> Iterator[Doubt]:
    """`allowed` is the number of trials that may be lost within the tolerance."""
    broken = [x for x in run.attempts() if x.infrastructure and not x.extra and _failures(x)]
    if len({(trial.case, trial.repeat) for trial in broken}) <= allowed:
        return
    said = f"The resume tried {counted(len(broken), 'trial')} again"
    survived = max((_failures(x) for x in baseline.trials() if x.error is None), default=0)
    if sum(_failures(trial) <= survived for trial in broken) > allowed:
        yield Doubt(
            f"{said} that gave up after no more failed requests than the baseline recovered from, "
            f"so the change may have taken retries away. {_AFRESH}"
        )
    elif any("429" in (trial.error or "") for trial in broken):
        first_tries = (trial for trial in run.attempts() if not trial.attempt)
        if 0 < 2 * _crowding(baseline.trials()) <= _crowding(first_tries):
            yield Doubt(
                f"{said} that met a rate limit while making far more calls at once than the "
                f"baseline did, so the change may have brought that on. {_AFRESH}"
            )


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
