"""A run against its baseline, case by case."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import NormalDist

import numpy as np
from msgspec.structs import replace

from assay.core.measures import Timing
from assay.core.policy import Gate
from assay.core.results import (
    ROUNDING,
    Comparison,
    Flip,
    MetricChange,
    SliceChange,
    Summary,
    Unpaired,
)
from assay.core.roster import Roster
from assay.core.tally import FAIL, Tally
from assay.gate.columns import case_means, clusters_of, pick, with_result, without_errors
from assay.gate.histories import case_histories
from assay.gate.limits import Limit, Target, limits_of, reported_slices, unchanged_in
from assay.gate.measured_changes import Measurement, decide_changes, questions_of
from assay.gate.metrics import Amount, Latency, MeanScore, Metric, PassRate, Sides
from assay.gate.rules import Baseline, ExtraEvidence, pair_cases
from assay.gate.run_metrics import Aggregates, metrics_of
from assay.gate.summary import latency
from assay.gate.these_cases import Question
from assay.gate.trial_grids import Side
from assay.stats.betting import Mask
from assay.stats.bounded import Codes, Values
from assay.stats.exact import chance_of_drop
from assay.stats.means import quantile
from assay.stats.proportions import ALPHA

_SLOWED = (
    "--run-baseline slows each Python that the old code starts, which can hide a rise. "
    "To rule one out, run the merge-base itself on this machine first."
)
_WORST_LISTED = 25

_HIDDEN_DROP_RISK = 0.03
"""How often, at most, noise makes any of a run's checks look as if it had clearly fallen."""


class Comparer:
    """Holds a baseline lined up with a run's cases, to compare tallies of that run with."""

    def __init__(
        self,
        tally: Tally,
        gate: Gate,
        baseline: Baseline,
        versions: Mapping[str, str] | None = None,
        aggregates: Aggregates | None = None,
    ) -> None:
        self._gate, self.baseline, self._roster = gate, baseline, tally.roster
        self._versions, self._aggregates = versions, aggregates
        self.pairing = pair_cases(tally.roster, baseline.tally)
        self.clusters = clusters_of(tally.roster)
        self.there = np.full(len(tally.roster), -1, np.intp)
        """Each case's position in the baseline, or -1 if it does not pair."""
        self.there[self.pairing.here] = self.pairing.there
        self.revised = np.zeros(len(tally.roster), bool)
        """Which cases the merge-base ran, and does not have as they are now."""
        if revised := (*baseline.edited, *baseline.borrowed, *baseline.rechecked):
            self.revised[[tally.roster.positions[case] for case in revised]] = True
        self._before: dict[str, Values] = {}

    def metrics(self, tally: Tally) -> dict[str, Metric]:
        """The run's metrics. A score may first show in any trial, so they can grow as it runs."""
        return metrics_of(tally, self._gate, self.baseline.tally, self._aggregates)

    def limits(self, tally: Tally) -> dict[Target, Limit]:
        """Each also holds on the unchanged cases alone, so that no gain on others hides a drop."""
        metrics = self.metrics(tally)
        limits = limits_of(self._gate, metrics, self._roster)
        if rate := limits.get(Target("pass")):
            for name in (*self.baseline.kept_checks, *self._hidden_drops(tally, metrics, rate)):
                limits.setdefault(Target(name), replace(rate, must_pass=False, is_named=False))
        parts = self._unchanged_parts(limits)
        for target, limit in list(limits.items()):
            if (name := unchanged_in(target.slice)) in parts and target.metric in metrics:
                must_pass = limit.must_pass and self._gains_on_revised(
                    tally, metrics[target.metric]
                )
                on_part = replace(limit, must_pass=must_pass, is_named=False)
                limits[Target(target.metric, name)] = on_part
        return limits

    def _hidden_drops(self, tally: Tally, metrics: Mapping[str, Metric], rate: Limit) -> list[str]:
        """The checks that clearly fell while `pass` held, as on cases that fail another anyway."""

        def fell(name: str, sigmas: float, cases: Mask | bool = True) -> bool:
            moved = self._moved(tally, metrics[name]) * cases
            if not (moved := moved[~np.isnan(moved)]).size:
                return False
            tolerance = rate.tolerance(float(np.nanmean(self.before(metrics[name]))))
            beyond = -moved.mean() > tolerance + ROUNDING
            return bool(beyond and -moved.sum() > sigmas * np.linalg.norm(moved))

        if len(tally.checks) < 2:
            return []
        checks = [x for x in tally.checks if x in metrics and x in self.baseline.tally.checks]
        clearly = NormalDist().inv_cdf(1 - _HIDDEN_DROP_RISK / len(tally.checks))
        # Where `pass` fell as well, it answers for the cases on which it moved.
        cases = self._moved(tally, metrics["pass"]) == 0 if fell("pass", 0) else True
        return [name for name in checks if fell(name, clearly, cases)]

    def chance_of_drop(self, tally: Tally, cases: Sequence[int]) -> float:
        """That of some cases' planned trials passing this seldom, had nothing changed."""
        at, rate = np.asarray(cases, np.intp), PassRate("pass")
        sides = (self.baseline.tally, tally)
        before, after = (Side(self._roster, side).grid(rate, at) for side in sides)
        return chance_of_drop(before.where_errored(np.nan), after.where_errored(np.nan))

    def _moved(self, tally: Tally, metric: Metric) -> Values:
        return case_means(tally, metric.trial_values(tally)) - self.before(metric)

    def _gains_on_revised(self, tally: Tally, metric: Metric) -> bool:
        moved = self._moved(tally, metric)
        return bool(np.nansum(moved[self.revised]) * (1 if metric.higher_is_better else -1) > 0)

    def _unchanged_parts(self, limits: Iterable[Target]) -> dict[str, Codes]:
        """Of the whole run and of each gated slice, where they are only some of its cases."""
        parts = {}
        for name in dict.fromkeys(target.slice for target in limits) if self.revised.any() else ():
            whole = range(len(self._roster)) if name is None else self._roster.slices.get(name, ())
            cases = np.asarray(whole, np.intp)
            if 0 < len(kept := cases[~self.revised[cases]]) < len(cases):
                parts[unchanged_in(name)] = kept
        return parts

    def before(self, metric: Metric) -> Values:
        """The baseline's mean on each case, by this run's positions. NaN where it has none."""
        if metric.name not in self._before:
            earlier, means = self.baseline.tally, np.full(len(self._roster), np.nan)
            if self._measured_alike(metric):
                values = case_means(earlier, without_errors(earlier, metric.trial_values(earlier)))
                paired = self.there >= 0
                means[paired] = values[self.there[paired]]
            if not metric.is_mean:
                means[[not name for name in self._roster.classes[metric.check or ""]]] = np.nan
            self._before[metric.name] = means
        return self._before[metric.name]

    def _measured_alike(self, metric: Metric) -> bool:
        check, earlier = metric.check, self.baseline.tally
        if check is None or check not in earlier.outcomes:
            return check is None
        if self._versions is not None:
            return self._versions.get(check) == self.baseline.versions.get(check)
        same_scale = earlier.roster.measures.scale_of(check) == metric.bounds
        return same_scale or not isinstance(metric, MeanScore)

    def sides(self, tally: Tally, metric: Metric, after: Values, cases: Codes) -> Sides:
        """The two runs on some cases, given the mean of each of this one's."""
        return Sides(
            before=self.before(metric)[cases],
            after=after[cases],
            clusters=pick(self.clusters, cases),
            baseline=self.baseline.tally,
            candidate=tally,
            there=self.there[cases],
            here=cases,
        )

    def compare(
        self,
        tally: Tally,
        summary: Summary,
        extra: ExtraEvidence | None = None,
        *,
        can_repeat: bool = False,
    ) -> Comparison:
        earlier, measured = self.baseline.tally, self.measure(tally)
        changes = decide_changes(
            tally, earlier, measured, extra, "trials" if can_repeat else "cases"
        )
        histories = extra and extra.histories
        if histories is None and max(tally.repeats, earlier.repeats) > 1:
            cases, rate = np.arange(len(self._roster)), PassRate("pass")
            grids = (Side(self._roster, side).grid(rate, cases) for side in (earlier, tally))
            histories = case_histories(self._roster, *grids)
        metrics = {at.metric: change for at, change in changes.items() if at.slice is None}
        overall, shared = metrics.get("pass"), self._gate.tolerance
        of_pass_rate = overall.tolerance if overall else None
        return Comparison(
            baseline=self.baseline.run_id,
            cases=overall.cases if overall else 0,
            tolerance=shared if isinstance(shared, float) else of_pass_rate,
            metrics=metrics,
            slices=_by_slice(changes),
            flips=self._flips(tally),
            unpaired=tuple(sorted(self._unpaired(tally.roster), key=_listing_order)),
            unselected=len(set(self.baseline.unselected).difference(self.baseline.archived)),
            extra_trials=len(tally.extra.statuses) + extra.baseline_trials if extra else 0,
            histories=histories or (),
            baseline_median_ms=latency(earlier)[0],
            median_ms=summary.median_ms,
            baseline_usd_per_trial=_usd_per_trial(earlier),
            usd_per_trial=_usd_per_trial(tally),
        )

    def open_questions(self, tally: Tally) -> list[tuple[Question, MetricChange]]:
        """The gated changes that more trials could still decide."""
        measured = self.measure(tally)
        changes = decide_changes(tally, self.baseline.tally, measured, ExtraEvidence())
        questions = questions_of(measured).items()
        return [(x, changes[at]) for at, x in questions if changes[at].verdict == "inconclusive"]

    def changes(
        self, tally: Tally, extra: ExtraEvidence | None = None
    ) -> dict[Target, MetricChange]:
        """Every change that could be measured, with its verdict.

        `extra` is given if more trials did follow, or may.
        """
        return decide_changes(tally, self.baseline.tally, self.measure(tally), extra)

    def measure(self, tally: Tally) -> dict[Target, Measurement]:
        """Every metric that has a result in both runs on some case.

        Slices are measured on the pass rate, the mean scores and whatever is gated.
        """
        metrics = self.metrics(tally)
        limits = self.limits(tally)
        slices = reported_slices(self._gate, metrics, self._roster)
        members = {name: np.asarray(cases, np.intp) for name, cases in slices.items()}
        members |= self._unchanged_parts(limits)
        sliced = {"pass", *(target.metric for target in limits)}
        measured: dict[Target, Measurement] = {}
        for name, metric in metrics.items():
            if np.isnan(self.before(metric)).all():
                continue
            after = case_means(tally, metric.trial_values(tally))
            groups = {Target(name): with_result(after - self.before(metric))}
            if name in sliced or isinstance(metric, MeanScore):
                has_both = ~np.isnan(after - self.before(metric))
                groups |= {Target(name, part): at[has_both[at]] for part, at in members.items()}
            found = {
                target: self._measure(tally, metric, after, cases, target, limits.get(target))
                for target, cases in groups.items()
                if len(cases)
            }
            if isinstance(metric, Amount):
                found = self._with_caveats(tally, metric, found)
            elif metric.gap(tally):
                continue
            measured |= found
        return measured

    def _measure(
        self,
        tally: Tally,
        metric: Metric,
        after: Values,
        cases: Codes,
        target: Target,
        limit: Limit | None,
    ) -> Measurement:
        sides = self.sides(tally, metric, after, cases)
        paired = metric.pair(sides)
        found = paired.difference()
        change = MetricChange(
            baseline=paired.means[0],
            candidate=paired.means[1],
            diff=found.diff,
            ci_lo=max(found.ci_lo, -metric.span),
            ci_hi=min(found.ci_hi, metric.span),
            p=found.p,
            adjusted_p=found.p,
            gated=False,
            verdict=None,
            cases=found.n,
            worse=found.worse if metric.higher_is_better else found.better,
            better=found.better if metric.higher_is_better else found.worse,
            method=found.method if metric.is_mean else "influence",
            tolerance=limit.tolerance(paired.means[0]) if limit else None,
            must_pass=limit is not None and limit.must_pass,
            assured=paired.assured() if limit is not None and paired.table else None,
        )
        if target.slice is None:
            change = replace(change, worst_cases=self._worst_cases(metric, sides, _WORST_LISTED))
            if isinstance(metric, Amount):
                before = _quantiles(metric, sides.baseline, sides.there)
                now = _quantiles(metric, tally, cases)
                change = replace(change, medians=(before[0], now[0]), p95s=(before[1], now[1]))
        return Measurement(metric, cases, paired, metric.described(change))

    def _with_caveats(
        self, tally: Tally, metric: Metric, found: dict[Target, Measurement]
    ) -> dict[Target, Measurement]:
        unlike = slowed = None
        if isinstance(metric, Latency):
            before = self.baseline.tally.roster.measures.timing
            unlike = _unlike(before, self._roster.measures.timing)
            slowed = _SLOWED if before and before.watched else None
        gap = metric.gap(tally)
        notes = {"comparable": unlike is None, "caveat": unlike or (gap and gap.reason) or slowed}
        return {at: replace(x, change=replace(x.change, **notes)) for at, x in found.items()}

    def worse_cases(self, tally: Tally, metric: Metric) -> tuple[Flip, ...]:
        """Every case that got worse on a metric, of which a comparison keeps the first few."""
        after = case_means(tally, metric.trial_values(tally))
        sides = self.sides(tally, metric, after, with_result(after - self.before(metric)))
        return self._worst_cases(metric, sides, None)

    def _worst_cases(self, metric: Metric, sides: Sides, limit: int | None) -> tuple[Flip, ...]:
        gains = (sides.after - sides.before) * (1 if metric.higher_is_better else -1)
        worse = np.flatnonzero(gains.round(12) < 0)
        # Of equal drops, critical cases come first, and then those that no other list has.
        cases, rate = sides.here[worse], PassRate("pass")
        passes = case_means(sides.candidate, rate.trial_values(sides.candidate))
        is_flip = (passes - self.before(rate))[cases].round(12) < 0
        is_ordinary = ~np.isin(cases, self._roster.critical)
        worst = worse[np.lexsort((is_flip, is_ordinary, gains[worse]))[:limit]]
        return self._listed(sides.here[worst], sides.before[worst], sides.after[worst])

    def _flips(self, tally: Tally) -> tuple[Flip, ...]:
        rate = PassRate("pass")
        before, after = self.before(rate), case_means(tally, rate.trial_values(tally))
        change = (after - before).round(12)
        moved = np.flatnonzero(np.abs(change) > 0)
        moved = moved[np.argsort(change[moved], kind="stable")]
        return self._listed(moved, before[moved], after[moved])

    def _listed(self, cases: Codes, before: Values, after: Values) -> tuple[Flip, ...]:
        ids = map(self._roster.ids.__getitem__, cases.tolist())
        return tuple(map(Flip, ids, before.tolist(), after.tolist()))

    def _unpaired(self, roster: Roster) -> Iterator[Unpaired]:
        earlier = self.baseline.tally

        def failed(case: str) -> bool:
            return FAIL in earlier.statuses_of(earlier.roster.positions[case])

        for position, why in self.pairing.left_out.items():
            case = roster.ids[position]
            yield Unpaired(case, why, why == "edited" and failed(case))
        if len(self.pairing.there) == len(earlier.roster) and not self.baseline.unrun:
            return
        archived = set(self.baseline.archived)
        unselected = set(self.baseline.unselected).difference(self.baseline.vanished)
        for case in (*earlier.roster.ids, *self.baseline.unrun):
            if case not in roster.positions and (case in archived or case not in unselected):
                has_failed = case in earlier.roster.positions and failed(case)
                yield Unpaired(case, "archived" if case in archived else "removed", has_failed)


def _listing_order(case: Unpaired) -> tuple[bool, bool]:
    return not case.failed_in_baseline, case.why == "added"


def _by_slice(changes: Mapping[Target, MetricChange]) -> dict[str, SliceChange]:
    """Those that fell first and then those that rose, each with the strongest evidence first."""
    grouped: dict[str, dict[str, MetricChange]] = {}
    for target, change in changes.items():
        if target.slice is not None:
            grouped.setdefault(target.slice, {})[target.metric] = change
    ranked = []
    for name, metrics in grouped.items():
        moved = [change for change in metrics.values() if change.adjusted_p < ALPHA]
        fell = [change for change in moved if change.gain < 0]
        rank = (not fell, not moved, min((change.p for change in fell or moved), default=1.0))
        cases = max(change.cases for change in metrics.values())
        found = SliceChange(cases, metrics, "worse" if fell else "better" if moved else None)
        ranked.append((rank, name, found))
    return {name: found for _, name, found in sorted(ranked, key=lambda item: item[:2])}


def _quantiles(metric: Metric, tally: Tally, cases: Codes) -> tuple[float, float]:
    values = metric.trial_values(tally).reshape(-1, tally.repeats)[cases]
    ordered = np.sort(values[~np.isnan(values)]).tolist()
    return quantile(ordered, 0.5), quantile(ordered, 0.95)


def _unlike(before: Timing | None, now: Timing | None) -> str | None:
    """A sentence on why two runs' latencies cannot be compared."""
    if before is None or now is None:
        why = "one of the runs was not timed on one known machine at one concurrency"
    elif before.concurrency != now.concurrency:
        why = f"the concurrency was {before.concurrency:,} and is now {now.concurrency:,}"
    elif before.machine != now.machine:
        why = "the runs were on different machines"
    else:
        return None
    return f"Latency is not comparable, because {why}. Time both on one machine, alike."


def _usd_per_trial(tally: Tally) -> float | None:
    """Of each trial's last attempt, so that a resumed run compares as an unbroken one."""
    usage, trials = tally.spending.system, tally.completed
    if not usage.calls or usage.cost_usd is None:
        return None
    return (usage.cost_usd - tally.spending.replaced_usd) / trials
