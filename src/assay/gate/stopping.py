"""Stops a run once the verdict of the full run is all but certain (stochastic curtailment)."""

from collections.abc import Iterator, Sequence
from math import sqrt

import numpy as np
from msgspec import Struct

from assay.core.policy import Gate
from assay.core.results import ROUNDING, EarlyStop, GateVerdict
from assay.core.tally import ERROR, Tally
from assay.gate.columns import case_means, case_shares, clusters_of, pick
from assay.gate.comparison import Comparer
from assay.gate.critical_cases import check_critical
from assay.gate.deciding import judge_change
from assay.gate.findings import forgive_errors, worst
from assay.gate.limits import Limit, Target
from assay.gate.metrics import Metric
from assay.gate.rules import Baseline, beyond_pass_rates
from assay.stats.bounded import Codes, Sample, Values
from assay.stats.proportions import ALPHA

_RISK = 0.003
"""At each look, the chance that the full run's figure lies beyond one end of its forecast."""
_WARM_UP = 0.1
"""Before this share of the run the risk is lower: looks there are many, and waiting is cheap."""
_FIRST_LOOK = 30
"""In independent units: clusters, or cases that have none."""
_GROWTH = 0.07
_LONGEST_STEP = 0.02
"""Each look is `_GROWTH` further on, but never by more than this share of the run."""


class _Range(Struct, frozen=True):
    """The best and the worst that one rule may still find in the full run."""

    best: GateVerdict
    worst: GateVerdict


_UNKNOWN = _Range("pass", "error")


class EarlyStopper:
    """Run the cases in `order`; call `look` whenever the first `next_look` are complete."""

    def __init__(self, tally: Tally, gate: Gate, baseline: Baseline | None, seed: int) -> None:
        self._tally, self._gate = tally, gate
        self._known = len(tally.roster.critical)
        self._clusters = clusters_of(tally.roster)
        self._order, unit_ends = shuffle_cases(tally, self._clusters, seed)
        self.order: Sequence[int] = self._order.tolist()
        compares = baseline is not None and gate.tolerance is not None
        if (
            baseline
            and (baseline.held_gains or baseline.edited or baseline.borrowed or baseline.rechecked)
        ) or beyond_pass_rates(gate, tally.checks, tally.roster.measures, or_scores=True):
            compares = False
        self._comparer = Comparer(tally, gate, baseline) if baseline and compares else None
        self._looks = _schedule(unit_ends) if compares else iter(())
        self.next_look: int | None = next(self._looks, None)

    def look(self) -> EarlyStop | None:
        """Decide on the first `next_look` cases alone, and move `next_look` on."""
        cases, comparer = self.next_look, self._comparer
        if cases is None or comparer is None:
            return None
        ranges = []
        for found in self._ranges(comparer, self._order[:cases]):
            # A run that errors goes on: a resume retries those trials and needs the others.
            if found.worst == "error":
                break
            ranges.append(found)
        else:
            verdict = worst(found.worst for found in ranges)
            if verdict == worst(found.best for found in ranges):
                self.next_look = None
                saved = (len(self.order) - cases) * self._tally.repeats
                return EarlyStop(verdict=verdict, cases_decided_on=cases, trials_saved=saved)
        self.next_look = next(self._looks, None)
        return None

    def _ranges(self, comparer: Comparer, seen: Codes) -> Iterator[_Range]:
        """The best case forgives errors, since a run that only they make red ends in `error`."""
        tally, gate = self._tally, self._gate
        errors = self._forecast(case_shares(tally, "pass", ERROR), seen)
        if errors is None or errors.highest() > gate.max_error_rate:
            yield _UNKNOWN
        critical = worst(x.verdict for x in check_critical(tally, gate, comparer))
        yield _Range(critical, critical)
        forgiven = forgive_errors(tally)
        metrics = comparer.metrics(tally)
        limits = comparer.limits(tally)
        for name in dict.fromkeys((*(target.metric for target in limits), *gate.thresholds)):
            metric = metrics[name]
            means = case_means(tally, metric.trial_values(tally))
            hoped = means
            if forgiven is not tally:
                hoped = case_means(forgiven, metric.trial_values(forgiven))
            if name in gate.thresholds:
                low, span = metric.bounds[0], metric.span
                floor = (gate.thresholds[name] - low) / span
                yield self._threshold_range(floor, (means - low) / span, (hoped - low) / span, seen)
            if (limit := limits.get(Target(name))) is not None:
                yield self._change_range(comparer, metric, limit, len(limits), means, hoped, seen)

    def _threshold_range(self, floor: float, shares: Values, hoped: Values, seen: Codes) -> _Range:
        low, high = self._forecast(shares, seen), self._forecast(hoped, seen)
        if low is None or high is None:
            return _UNKNOWN
        return _Range(
            "pass" if high.highest() >= floor - ROUNDING else "failed",
            "pass" if low.lowest() >= floor else "failed",
        )

    def _change_range(
        self,
        comparer: Comparer,
        metric: Metric,
        limit: Limit,
        tests: int,
        means: Values,
        hoped: Values,
        seen: Codes,
    ) -> _Range:
        """Changes are forecast as shares of the metric's scale."""
        before = comparer.before(metric)
        low = self._forecast((means - before) / metric.span, seen, floor=-1.0)
        high = low
        if hoped is not means:
            high = self._forecast((hoped - before) / metric.span, seen, floor=-1.0)
        if low is None or high is None:
            return _UNKNOWN
        tolerance = limit.tolerance(float(np.nanmean(before))) / metric.span
        cases = seen[~np.isnan((means - before)[seen])]
        paired = metric.pair(comparer.sides(self._tally, metric, means, cases))
        growth = (low.known + low.sample.sums.n / low.progress) / len(cases)
        full = paired.changes.scaled(growth)
        below = full.mean - paired.assured(growth)

        def verdict(diff: float, tests: int) -> GateVerdict:
            above = full.upper(ALPHA / 2 / tests) - full.mean
            if not limit.must_pass and diff >= -tolerance:
                return "pass"
            return judge_change(diff, diff - below, diff + above < 0, tolerance)

        # Holm's level lies between Bonferroni's and the plain one.
        found = _Range(verdict(high.highest(), tests), verdict(low.lowest(), 1))
        # A doubt that may be a measured drop, or is to be settled, needs the rest of the run.
        if found.worst == "inconclusive" and (self._gate.settle or low.lowest() < -tolerance):
            return _Range(found.best, "regressed")
        return found

    def _forecast(self, values: Values, seen: Codes, floor: float = 0.0) -> "_Forecast | None":
        known, drawn = values[seen[: self._known]], seen[self._known :]
        progress = len(drawn) / (len(self.order) - self._known)
        known, drawn = known[~np.isnan(known)], drawn[~np.isnan(values[drawn])]
        if not len(drawn):
            return None
        sample = Sample.of(values[drawn], pick(self._clusters, drawn), floor)
        return _Forecast(sample, progress, len(known), float(known.sum()))


class _Forecast(Struct, frozen=True):
    """Where a mean over the full run will end, given its critical cases and a random sample."""

    sample: Sample
    progress: float
    """The share of the other cases that the sample was drawn from."""
    known: int
    known_total: float

    def lowest(self) -> float:
        return self._full_mean(self.sample.lower(self._risk))

    def highest(self) -> float:
        return self._full_mean(self.sample.upper(self._risk))

    @property
    def _risk(self) -> float:
        return _RISK * min(self.progress / _WARM_UP, 1) ** 2

    def _full_mean(self, bound: float) -> float:
        # The bound is for endless cases, and only the part that has not run can still move.
        mean = self.sample.mean + (bound - self.sample.mean) * sqrt(1 - self.progress)
        others = self.sample.sums.n / self.progress
        return (self.known_total + others * mean) / (self.known + others)


def shuffle_cases(tally: Tally, clusters: Codes | None, seed: int) -> tuple[Codes, Codes]:
    """The order of the cases, and the length of the order at the end of each shuffled unit."""
    count, critical = len(tally.roster), np.array(tally.roster.critical, np.intp)
    # Unlike NumPy's newer generators, this one gives the same numbers in every release.
    ranks = np.random.RandomState(seed % 2**32).permutation(count)
    others = np.delete(np.arange(count), critical)
    keys = ranks[others if clusters is None else clusters[others]]
    shuffled = np.argsort(keys, kind="stable")
    ends = np.flatnonzero(np.diff(keys[shuffled], append=-1)) + 1
    return np.concatenate([critical, others[shuffled]]), ends + len(critical)


def _schedule(unit_ends: Codes) -> Iterator[int]:
    units = _FIRST_LOOK
    while units < len(unit_ends):
        yield int(unit_ends[units - 1])
        units += max(int(min(units * _GROWTH, len(unit_ends) * _LONGEST_STEP)), 1)
