"""Finds a rise in time or cost that the gated mean does not show."""

from collections.abc import Iterator, Mapping

import numpy as np

from assay.core.results import MetricChange
from assay.core.spans import Usage
from assay.core.tally import Tally
from assay.gate.columns import without_errors
from assay.gate.comparison import Comparer
from assay.gate.deciding import NOTICEABLE_MS
from assay.gate.findings import Finding
from assay.gate.limits import Limit, Target
from assay.gate.metrics import Amount
from assay.gate.wording import subject
from assay.stats.proportions import ALPHA
from assay.stats.signs import sign_test

_VAST, _LEAST_SHARE = 10, 0.05
_MUCH_WAITING = 0.1
_MUCH_MORE_CACHED = 0.25
"""As a share of the input tokens."""


def check_diluted_amounts(
    comparer: Comparer,
    tally: Tally,
    limits: Mapping[Target, Limit],
    changes: Mapping[Target, MetricChange],
) -> Iterator[Finding]:
    metrics = comparer.metrics(tally)
    for target, limit in limits.items():
        metric, change = metrics.get(target.metric), changes.get(target)
        if not isinstance(metric, Amount) or target.slice is not None or change is None:
            continue
        if change.looks_worse or not change.comparable:
            continue
        reasons = [_why_typically_worse(comparer, tally, metric, limit)]
        if metric.unit == "ms":
            reasons.append(_why_throttled(comparer.baseline.tally))
        if metric.name == "first_token_ms":
            reasons.append(_why_buffered(comparer.baseline.tally, tally))
        if metric.name == "cost_usd":
            reasons.append(_why_unit_is_in_doubt(limit, change))
        if metric.name == "cost_usd" and Target("tokens") not in limits:
            reasons.append(_why_discounted(comparer.baseline.tally, tally, limit, changes))
        yield from (Finding("inconclusive", said, blocks=True) for said in reasons if said)


def _why_typically_worse(
    comparer: Comparer, tally: Tally, metric: Amount, limit: Limit
) -> str | None:
    """A slow start or an index that is built on first use swamps the mean of a small suite.

    Only each case's first trial counts, since a cache may answer the others.
    """
    old, paired = comparer.baseline.tally, np.flatnonzero(comparer.there >= 0)
    first = np.zeros_like(paired)
    before = without_errors(old, metric.trial_values(old))[old.row(comparer.there[paired], first)]
    after = metric.trial_values(tally)[tally.row(paired, first)]
    has_both = ~np.isnan(after - before)
    before, after = before[has_both], after[has_both]
    allowed = limit.amount * before if limit.is_relative else limit.amount
    least = NOTICEABLE_MS if metric.unit == "ms" else 0.0
    worse = int(np.count_nonzero(after - before > np.maximum(allowed, least)))
    if 2 * worse <= len(after) or sign_test(worse, len(after) - worse) >= ALPHA:
        return None
    if metric.unit != "ms" and after.sum() < before.sum():
        return None  # The bill is smaller all the same.
    return (
        f"{subject(metric.name, metric.unit)} rose beyond the tolerance in {worse:,} of "
        f"{len(after):,} cases, though not on average. A slow start, retries or a cache may hide "
        "the rise. Load what the target needs as it is imported, and run the baseline again."
    )


def _why_unit_is_in_doubt(limit: Limit, cost: MetricChange) -> str | None:
    """One number for all metrics is a share, so one for cost alone is easily taken for that."""
    is_vast = not limit.is_relative and limit.amount > _VAST * cost.baseline > 0
    if not (is_vast and cost.diff > max(limit.amount, _LEAST_SHARE) * cost.baseline):
        return None
    return (
        f"The cost rose {cost.diff / cost.baseline:,.0%}, and its tolerance of {limit.amount:g} "
        f"is in dollars a trial, {limit.amount / cost.baseline:,.0f} times the baseline's cost. "
        'Give a share of that, such as "20%".'
    )


def _why_throttled(old: Tally) -> str | None:
    """The wait shrinks as the system gets slower, so the total hardly moves."""
    total = float(np.nansum(old.durations_ms))
    if not old.throttled_ms > _MUCH_WAITING * total > 0:
        return None
    return (
        f"The baseline spent {min(old.throttled_ms / total, 1):.0%} of its time waiting for the "
        "run's rate limits, which hides a slowdown. Lower the concurrency, or raise the limits, "
        "and run it again."
    )


def _why_buffered(old: Tally, new: Tally) -> str | None:
    if old.streams_output and not new.streams_output:
        return (
            "The target streamed its output in the baseline, and no longer does, so the first "
            "token that was timed is one that no caller sees."
        )
    return None


def _why_discounted(
    old: Tally, new: Tally, limit: Limit, changes: Mapping[Target, MetricChange]
) -> str | None:
    """An earlier run of the same cases leaves their prompts in the provider's cache."""
    tokens, cost = changes.get(Target("tokens")), changes[Target("cost_usd")]
    then, now = (_cached_share(side.spending.system) for side in (old, new))
    if tokens is None or now - then < _MUCH_MORE_CACHED:
        return None
    if tokens.diff * cost.baseline <= limit.tolerance(cost.baseline) * tokens.baseline:
        return None
    return (
        f"The cost held only because {now:.0%} of the input came from the provider's cache, "
        f"against {then:.0%} before, and an earlier run may have filled that. The tokens rose "
        f"{tokens.diff / tokens.baseline:.0%}. If that is meant, give `tokens` a tolerance."
    )


def _cached_share(usage: Usage) -> float:
    return usage.tokens_cached / max(usage.tokens_in, 1)
