"""A run's own numbers. With one trial per case and no clusters, it only counts bytes."""

from collections import Counter
from collections.abc import Mapping
from math import fsum, isfinite

from assay.core.results import CheckCounts, Estimate, Reliability, Summary
from assay.core.tally import ERROR, FAIL, PASS, SKIP, Tally
from assay.stats.proportions import proportion
from assay.stats.reliability import pass_hat_k


def count_statuses(column: bytearray) -> CheckCounts:
    return CheckCounts(*map(column.count, (PASS, FAIL, ERROR, SKIP)))


def estimate_metrics(tally: Tally) -> dict[str, Estimate]:
    """A metric that has no result on any case is left out."""
    if tally.repeats > 1 or tally.roster.clusters:
        from assay.gate.columns import estimate_columns

        return estimate_columns(tally)
    estimates = {}
    for name, column in tally.metrics.items():
        counts = count_statuses(column)
        if cases := counts.passed + counts.failed + counts.errored:
            estimates[name] = proportion(counts.passed, cases)
    return estimates


def summarise(tally: Tally, overall: Estimate | None) -> Summary:
    counts = count_statuses(tally.statuses)
    median_ms, p95_ms = latency(tally)
    return Summary(
        cases=overall.n if overall else 0,
        trials=counts.passed + counts.failed + counts.errored,
        planned=tally.planned,
        passed=counts.passed,
        failed=counts.failed,
        errored=counts.errored,
        pass_rate=overall.mean if overall else None,
        checks={name: count_statuses(column) for name, column in tally.checks.items()},
        median_ms=median_ms,
        p95_ms=p95_ms,
    )


def latency(tally: Tally) -> tuple[float | None, float | None]:
    """The median and the 95th percentile of the target's time, in milliseconds."""
    ordered = sorted(filter(isfinite, tally.durations_ms))
    if not ordered:
        return None, None

    def quantile(level: float) -> float:
        at = level * (len(ordered) - 1)
        below, above = ordered[int(at)], ordered[min(int(at) + 1, len(ordered) - 1)]
        return below + (above - below) * (at % 1)

    return quantile(0.5), quantile(0.95)


def measure_reliability(tally: Tally, summary: Summary) -> Reliability:
    cases: Mapping[tuple[int, int], int]
    if tally.repeats == 1:
        cases = +Counter({(1, 1): summary.passed, (0, 1): summary.trials - summary.passed})
    else:
        from assay.gate.columns import count_outcomes

        cases = count_outcomes(tally)
    stable_pass = sum(count for (passes, trials), count in cases.items() if passes == trials)
    stable_fail = sum(count for (passes, _), count in cases.items() if not passes)
    most_trials = max((trials for _, trials in cases), default=0)
    return Reliability(
        stable_pass=stable_pass,
        stable_fail=stable_fail,
        flaky=summary.cases - stable_pass - stable_fail,
        pass_hat_k={k: _mean_pass_hat_k(cases, k) for k in range(1, most_trials + 1)},
    )


def _mean_pass_hat_k(cases: Mapping[tuple[int, int], int], k: int) -> float:
    """Over the cases that ran at least `k` times."""
    enough = {outcome: count for outcome, count in cases.items() if outcome[1] >= k}
    total = fsum(pass_hat_k(*outcome, k) * count for outcome, count in enough.items())
    return total / sum(enough.values())
