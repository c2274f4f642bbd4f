"""Finds the cases that left the comparison and could be hiding a drop."""

from collections.abc import Iterator, Mapping
from functools import cache
from math import isfinite

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple

from assay.core.policy import Gate
from assay.core.results import ROUNDING, MetricChange
from assay.core.tally import NOT_RUN, SKIP, Tally
from assay.core.text import counted
from assay.gate.columns import case_means, without_errors
from assay.gate.comparison import Comparer
from assay.gate.findings import Finding
from assay.gate.limits import Limit, Target, named_by, unchanged_in
from assay.gate.metrics import Metric, PassRate
from assay.gate.predecessors import find_predecessors
from assay.gate.wording import figure, hundredths, listed, subject
from assay.stats.betting import Mask
from assay.stats.bounded import Values


class _Losses(Struct, frozen=True):
    """What each case may have lost unseen, by cause."""

    skipped: Values
    edited: Values
    unanswered: Values
    relabelled: Values


def check_lost_evidence(
    comparer: Comparer,
    tally: Tally,
    gate: Gate,
    limits: Mapping[Target, Limit],
    changes: Mapping[Target, MetricChange],
) -> Iterator[Finding]:
    """Counts newly skipped trials as failing, and vanished or failing edited cases as a drop."""
    skips = any(SKIP in column for column in tally.checks.values())
    gone = comparer.baseline.vanished or comparer.baseline.tally.checks.keys() - tally.checks.keys()
    moved = comparer.pairing.left_out or comparer.revised.any() or comparer.baseline.relabelled
    if not (moved or skips or gone or tally.scores):
        return
    if not limits:
        return
    metrics, roster = comparer.metrics(tally), tally.roster
    usual = limits.get(Target("pass")) or next(iter(limits.values()))
    finder = _LossFinder(comparer, tally, gate)
    losses_of = cache(finder.losses)  # Every slice asks for the same.
    if critical := finder.unchecked_critical_cases(gate.must_pass_tag):
        yield Finding(
            "inconclusive",
            f"{counted(len(critical), 'case')} tagged {gate.must_pass_tag!r} went unchecked, "
            "through a check that now skips, or the application's code: "
            f"{listed(critical, 3)}.",
            blocks=True,
        )

    for target in dict.fromkeys((*limits, *named_by(gate, metrics))):
        metric, change = metrics.get(target.metric), changes.get(target)
        if metric is None or (change is not None and change.verdict == "regressed"):
            continue
        own = limits.get(target)
        if not metric.is_mean and metric.check:
            # No case has a part of such a figure, so the share of right answers stands for it.
            own = own if metric.span == 1 else None
            metric = metrics[metric.check]
            change = changes.get(Target(metric.name, target.slice))
        if not isfinite(metric.span):
            continue
        inside = np.zeros(len(roster), bool)
        inside[slice(None) if target.slice is None else roster.slices.get(target.slice, [])] = True
        after, whole = losses_of(metric)
        losses = _Losses(*(each * inside for each in astuple(whole)))
        lost = np.sum(astuple(losses), axis=0)
        vanished = finder.vanished(metric, target.slice)
        if not (lost.any() or any(vanished.values())):
            continue
        paired, gain = (change.cases, change.measured_diff) if change else (0, 0.0)
        gains = after - comparer.before(metric)
        outside = (lost > 0) & np.isnan(gains)
        if (revised := comparer.revised & inside).any():
            # Their losses count, and their gains do not.
            gains = gains[inside & ~revised & ~np.isnan(gains)]
            part = changes.get(Target(metric.name, unchanged_in(target.slice)))
            paired = len(gains)
            gain = part.measured_diff if part else gains.sum() / max(paired, 1)
            outside |= revised & (finder.successors | (lost > 0))
        cases = paired + np.count_nonzero(outside) + len(vanished)
        drop = (lost.sum() + sum(vanished.values()) - gain * paired) / cases
        tolerance = (own or usual).tolerance(change.baseline if change else metric.bounds[1])
        if own is None and not usual.is_relative:
            tolerance *= metric.span
        if drop > tolerance + ROUNDING:
            yield _finding(tally, metric, target, losses, list(vanished), drop)
            return


class _LossFinder:
    def __init__(self, comparer: Comparer, tally: Tally, gate: Gate) -> None:
        self._comparer, self._now, self._old = comparer, tally, comparer.baseline.tally
        self._predecessors = find_predecessors(tally.roster, comparer.baseline, comparer.pairing)
        self._edited = np.zeros(len(tally.roster), bool)
        self._edited[list(self._predecessors.known)] = True
        self.successors = self._edited.copy()
        """The cases that took the place of one of the baseline's."""
        self.successors[self._predecessors.arrived[: len(self._predecessors.departed)]] = True
        self._there = comparer.there.copy()
        self._there[list(self._predecessors.known)] = list(self._predecessors.known.values())
        left_out = comparer.pairing.left_out
        errored = [at for at, why in left_out.items() if why == "errored in the baseline"]
        self._unanswered = errored if len(errored) > gate.max_error_rate * len(tally.roster) else []

    def losses(self, metric: Metric) -> tuple[Values, _Losses]:
        """With each case's mean in this run."""
        after, old = case_means(self._now, metric.trial_values(self._now)), self._old_means(metric)
        before = np.where(self._edited, self._lined_up(old), self._comparer.before(metric))
        edited = np.maximum(np.nan_to_num(before - after), 0) * self._edited
        arrived, departed = self._predecessors.arrived, self._predecessors.departed
        edited += _shortfalls(after, arrived, old[departed])
        unanswered = _shortfalls(after, self._unanswered, old)
        # These met another test than the baseline did, so all that they had is at stake.
        moved = np.zeros(len(after), bool)
        moved[[self._now.roster.positions[id] for id in self._comparer.baseline.relabelled]] = True
        stakes = np.where(self._edited, before - metric.bounds[0], np.nan)
        others = (self._skipped(metric, before, after), edited, unanswered)
        relabelled = np.nan_to_num(stakes, nan=metric.span) * moved
        skipped, edited, unanswered = (each * ~moved for each in others)
        return after, _Losses(skipped, edited, unanswered, relabelled)

    def vanished(self, metric: Metric, part: str | None) -> dict[str, float]:
        """What each vanished case had to lose: all, if the baseline has no result for it."""
        if not (ids := self._comparer.baseline.vanished):
            return {}
        roster, low = self._old.roster, metric.bounds[0]
        if part is not None:
            inside = {roster.ids[at] for at in roster.slices.get(part, ())}
            ids = [case for case in ids if case in inside]
        stakes = np.nan_to_num(np.append(self._old_means(metric), np.nan) - low, nan=metric.span)
        return {case: stakes[roster.positions.get(case, -1)] for case in ids}

    def unchecked_critical_cases(self, tag: str | None) -> list[str]:
        """No tolerance covers these."""
        rate, now, old = PassRate("pass"), self._now.roster, self._old.roster
        unrun = [id for id, tags in self._comparer.baseline.unrun_tags.items() if tag in tags]
        if not (now.critical or old.critical or unrun):
            return []
        skipped, stakes = self.losses(rate)[1].skipped, self.vanished(rate, None)
        gone = filter(stakes.get, (*map(old.ids.__getitem__, old.critical), *unrun))
        return [*(now.ids[at] for at in now.critical if skipped[at] > 1 - ROUNDING), *gone]

    def _skipped(self, metric: Metric, before: Values, after: Values) -> Values:
        """What each case would have lost, had a check failed the trials that it now skips."""
        low, (then, now) = metric.bounds[0], self._judged(metric)
        losses = np.where(now == 0, np.nan_to_num(before - low), 0.0)
        if metric.name != "pass":
            in_part = _net_losses(then - now, np.fmin(before, after) - low, after - low, now > 0)
            return losses + in_part
        checks = [PassRate(name) for name in {**self._old.checks, **self._now.checks}]
        judged = {check: self._judged(check) for check in checks}
        # An edit may put one check in the place of another.
        counts = ~self._edited | (sum(np.nan_to_num(a - b) for a, b in judged.values()) > 0)
        for check, (then, now) in judged.items():
            if (then > now).any():
                old, new = self._lined_up(self._old_means(check)), np.zeros(len(after))
                if check.name in self._now.checks:
                    new = case_means(self._now, check.trial_values(self._now))
                    old = np.where(self._edited, old, self._comparer.before(check))
                at_stake = np.minimum(old, np.fmin(before, after))
                # A check that is gone from an edited case was taken out on purpose.
                applies = counts if check.name in self._now.checks else ~self._edited
                losses = np.maximum(losses, _net_losses(then - now, at_stake, new, applies))
        return losses

    def _judged(self, metric: Metric) -> tuple[Values, Values]:
        """The share of each case's trials that have a value, in the baseline and now."""
        then = without_errors(self._old, _has_value(self._old, metric))
        now = case_means(self._now, _has_value(self._now, metric))
        return self._lined_up(case_means(self._old, then)), now

    def _old_means(self, metric: Metric) -> Values:
        """By the baseline's own positions."""
        if metric.check not in self._old.outcomes:
            return np.full(len(self._old.roster), np.nan)
        return case_means(self._old, without_errors(self._old, metric.trial_values(self._old)))

    def _lined_up(self, old: Values) -> Values:
        return np.append(old, np.nan)[self._there]  # A case with no predecessor is at -1.


def _has_value(tally: Tally, metric: Metric) -> Values:
    """1 or 0 for each trial that ran."""
    found = ~np.isnan(metric.trial_values(tally)) if metric.check in tally.outcomes else 0.0
    return np.where(np.frombuffer(tally.statuses, np.uint8) == NOT_RUN, np.nan, found)


def _net_losses(unjudged: Values, at_stake: Values, new: Values, counts: Mask) -> Values:
    """A check that applies to some outputs only comes and goes with the system's noise."""
    gone = np.nan_to_num(np.maximum(unjudged, 0) * at_stake) * counts
    gained = np.nansum(np.maximum(-unjudged, 0) * new)
    net: Values = gone * max(1 - gained / max(gone.sum(), ROUNDING), 0)
    return net


def _shortfalls(after: Values, cases: list[int], old: Values) -> Values:
    """How far some cases fall short of old ones as a group, where none can be matched to one."""
    losses, old, now = np.zeros(len(after)), old[~np.isnan(old)], after[cases]
    if len(old) and (ran := np.count_nonzero(~np.isnan(now))):
        total = (old.mean() - np.nanmean(now)) * ran * min(len(old) / len(cases), 1)
        if total > ROUNDING:
            below = np.maximum(np.nan_to_num(old.mean() - now), 0)
            # No more cases can have been replaced than there were.
            worst = np.argsort(-below, kind="stable")[: len(old)]
            losses[np.array(cases)[worst]] = below[worst] * total / below[worst].sum()
    return losses


def _finding(
    tally: Tally, metric: Metric, target: Target, losses: _Losses, vanished: list[str], drop: float
) -> Finding:
    wordings = (
        (
            losses.skipped,
            "A check now skips {} that it judged in the baseline",
            "See why they are skipped.",
        ),
        (
            losses.edited,
            "Edits changed {} that did better in the baseline",
            "To make a case harder on purpose, give it a new id as you edit it.",
        ),
        (
            losses.unanswered,
            "The baseline errored on {} that now do worse than its others did",
            "Use a baseline with fewer errors.",
        ),
        (
            losses.relabelled,
            "What is expected of {} changed with the application's code",
            "Write the expected values in the eval, without the application's code.",
        ),
    )
    causes, fixes = [], []
    for lost, cause, fix in wordings:
        if ids := [tally.roster.ids[at] for at in np.flatnonzero(lost)]:
            causes.append(f"{cause.format(counted(len(ids), 'case'))}: {listed(ids, 3)}.")
            fixes.append(fix)
    if vanished:
        causes.append(
            f"This run lacks {counted(len(vanished), 'case')} of the baseline, which the "
            f"application's code may have dropped: {listed(vanished, 3)}."
        )
        fixes.append(
            "See what code dropped them. To remove them on purpose, do so in the dataset's file, "
            "or write the eval's cases without the application's code."
        )
    size = f"{hundredths(drop)} points" if metric.unit == "share" else figure(drop, metric.unit)
    what = subject(metric.name, metric.unit, target.slice)
    effect = f"{what} may have fallen {size}, which is beyond the tolerance."
    return Finding("inconclusive", " ".join([*causes, effect, *fixes]), blocks=True)
