"""Answers "did the change break these cases?", with more trials where it takes them.

An `Inquiry` runs nothing. It yields the trials that it wants next, and reads their results from
the tallies. It asks only for those that are missing, and always in the same order, so a resumed
run goes over its journal again and continues where it stopped.
"""

from collections.abc import Generator, Iterator, Sequence
from math import ceil, exp, log
from typing import Literal

import numpy as np
from msgspec import Struct

from assay.core.results import ROUNDING, GateVerdict, Obstacle, TheseCases
from assay.gate.limits import Target
from assay.gate.metrics import Metric
from assay.gate.trial_grids import Grid, Side, ranks_within
from assay.stats.betting import Bets, Bettor, Mask
from assay.stats.bounded import Codes, Values
from assay.stats.exact import chance_of_drop
from assay.stats.proportions import ALPHA

FIRST_LOOK = 0.64
"""The share of the risk of a false `regressed` that the planned trials get, if more may follow.

It is just enough for six cases that all went the same way."""
CONFIRMING_PASSES = 4
CONFIRMING_TRIALS = 1000
_PASS_ODDS = 20
"""The wealth that rules a drop out, which a drop of just the tolerance reaches one time in 20."""

Trials = list[tuple[int, int]]
"""Each is a case's position and a repeat."""


class Question(Struct, frozen=True):
    """Whether a bounded metric fell by more than its tolerance, on the cases that pair."""

    target: Target
    metric: Metric
    cases: Codes
    tolerance: float
    must_pass: bool
    tests: int
    """How many gated changes share the risk of a false `regressed` with this one."""

    @property
    def later_risk(self) -> float:
        """Its part of that risk, for all looks after the first."""
        return ALPHA / 2 * (1 - FIRST_LOOK) / self.tests

    @property
    def evidence_needed(self) -> tuple[float, float]:
        return log(_PASS_ODDS), -log(self.later_risk)

    def scaled(self, grid: Grid) -> Grid:
        """From 0 for the worst value to 1 for the best."""
        low, high = self.metric.bounds
        shares = (grid.values - low) / (high - low)
        return Grid(shares if self.metric.higher_is_better else 1 - shares, grid.statuses)

    @property
    def span(self) -> float:
        """What a change of 1 on that scale is in the metric's own unit."""
        low, high = self.metric.bounds
        return high - low if self.metric.higher_is_better else low - high

    @property
    def margin(self) -> float:
        return self.tolerance / abs(self.span)

    def looks_worse(self, change: float) -> bool:
        """Whether a change on the 0 to 1 scale is a drop beyond the tolerance."""
        return change < -self.margin - ROUNDING


class Wanted(Struct, frozen=True):
    """The next round. The baseline's repeats count from 0, in a record of extra trials alone."""

    baseline: Trials
    candidate: Trials

    def __len__(self) -> int:
        return len(self.baseline) + len(self.candidate)


_Steps = Generator[Wanted, None, TheseCases]


class Inquiry:
    def __init__(self, baseline: Side, candidate: Side, *, runs_baseline: bool = False) -> None:
        self.answers: dict[Target, TheseCases] = {}
        self._baseline, self._candidate = baseline, candidate
        self._runs_baseline = runs_baseline
        self._trials_left = 0

    def rounds(
        self, questions: Sequence[Question], settle: int, spent: int = 0
    ) -> Iterator[Wanted]:
        """Fill `answers`. `settle` is its budget of trials, or 0 to confirm only.

        `spent` is how many extra trials an earlier attempt at this run had.
        """
        self._trials_left = (settle or CONFIRMING_TRIALS) - spent
        for question in questions:
            settles = settle and question.must_pass
            answer = yield from (self._settle(question) if settles else self._confirm(question))
            self.answers[question.target] = answer
            if answer.verdict == "regressed":
                return

    def first_look(self, question: Question, level: float) -> TheseCases:
        """The exact test on the planned trials, at a two-sided level that its `tests` share."""
        before, after = self._planned(question)
        p = chance_of_drop(before.where_errored(np.nan), after.values)
        verdict: GateVerdict = "regressed" if 2 * p * question.tests < level else "inconclusive"
        return _answer(question, verdict, _mean_change(before, after), p, "exact")

    def trials_to_settle(self, question: Question) -> int | None:
        """About how many more it would take, were the baseline to be run too."""
        bettor, _ = self._opening(question)
        bets = bettor.plan(question.evidence_needed, np.ones(len(question.cases), bool))
        return None if bets is None else ceil(bets.trials_to_go / 10) * 10

    def _confirm(self, question: Question, *, to_the_end: bool = False) -> _Steps:
        """Pass over the suite again while it looks worse. Each look has an equal risk."""
        size, sides = len(question.cases), 1 + self._runs_baseline
        most = min(CONFIRMING_PASSES * size, CONFIRMING_TRIALS // sides)
        looks = ceil(most / size)
        # Where the limit falls inside a pass, the cases that it covers are a random sample.
        order = np.random.RandomState(0).permutation(size)
        extra = np.zeros(size, np.intp)
        before, after = self._planned(question)
        change, p = _mean_change(before, after), None
        for look in range(looks):
            # A baseline that now fails its own cases must be seen for long enough to be caught.
            is_suspect = self._runs_baseline and chance_of_drift(before, self._baseline) < ALPHA
            if not (to_the_end or is_suspect or question.looks_worse(change)):
                break
            rows = np.sort(order[: most - look * size])
            old_rows = rows if self._runs_baseline else rows[:0]
            old = (old_rows, self._baseline.repeats + extra[old_rows])
            new = (rows, self._candidate.repeats + extra[rows])
            if (grids := (yield from self._obtain(question, old, new))) is None:
                break
            extra[rows] += 1
            before, after = grids[0], grids[1].first(self._candidate.repeats + extra)
            if self._runs_baseline:
                before = before.first(self._baseline.repeats + extra)
            change = _mean_change(before, after)
            # An outage is no evidence of a drop, though it does count against the run.
            p = chance_of_drop(before.where_errored(np.nan), after.where_errored(1.0))
            if question.looks_worse(change) and p <= question.later_risk / looks:
                return _answer(question, "regressed", change, p, "exact")
        return _answer(question, "inconclusive", change, p, "exact")

    def _settle(self, question: Question) -> _Steps:
        """A baseline that cannot be run may run out of pairs, so there a drop is confirmed."""
        bettor, used = self._opening(question)
        may_confirm = not self._runs_baseline
        size, needed = len(question.cases), question.evidence_needed
        old_next, new_next, all_rows = np.full(size, used), np.full(size, used), np.arange(size)
        before = self._grids(question)[0]
        while True:
            change, p = bettor.change, exp(-max(bettor.evidence_of_drop, 0))
            if change >= -question.margin - ROUNDING:
                if bettor.evidence_of_no_drop >= needed[0]:
                    return _answer(question, "pass", change, None, "betting")
            elif self._runs_baseline and bettor.evidence_of_drop >= needed[1]:
                return _answer(question, "regressed", change, p, "betting")
            elif may_confirm:
                may_confirm, answer = False, (yield from self._confirm(question, to_the_end=True))
                if answer.looks_worse:
                    return answer
                bettor.begin_at(answer.diff / question.span)
                continue
            has_baseline = before.has(all_rows, old_next) | self._runs_baseline
            bets = bettor.plan(needed, has_baseline, seeks_drop=self._runs_baseline)
            if bets is None:
                obstacle: Obstacle = "noise" if has_baseline.all() else "baseline"
                return _answer(question, "inconclusive", change, None, "betting", obstacle)
            old = _next_trials(bets.cases[bets.runs_baseline], old_next)
            new = _next_trials(bets.cases[bets.runs_candidate], new_next)
            if (grids := (yield from self._obtain(question, old, new))) is None:
                return _answer(question, "inconclusive", change, None, "betting", "trials")
            before = grids[0]
            _score(bettor, bets, before.pick(*old), grids[1].pick(*new))

    def _obtain(
        self, question: Question, old: tuple[Codes, Codes], new: tuple[Codes, Codes]
    ) -> Generator[Wanted, None, tuple[Grid, Grid] | None]:
        """Both sides' trials once these places are filled, or None if they are too many."""
        before, after = self._grids(question)
        wanted = Wanted(
            _missing(self._baseline, question, before, *old, 0) if self._runs_baseline else [],
            _missing(self._candidate, question, after, *new, self._candidate.repeats),
        )
        if not wanted:
            return before, after
        if len(wanted) > self._trials_left:
            return None
        self._trials_left -= len(wanted)
        yield wanted
        return self._grids(question)

    def _grids(self, question: Question) -> tuple[Grid, Grid]:
        metric, cases = question.metric, question.cases
        before, after = self._baseline.grid(metric, cases), self._candidate.grid(metric, cases)
        return question.scaled(before), question.scaled(after)

    def _planned(self, question: Question) -> tuple[Grid, Grid]:
        before, after = self._grids(question)
        ones = np.ones(len(question.cases), np.intp)
        return before.first(ones * self._baseline.repeats), after.first(
            ones * self._candidate.repeats
        )

    def _opening(self, question: Question) -> tuple[Bettor, int]:
        """A bettor who has seen the planned trials that pair off, and how many a case has."""
        used = min(self._baseline.repeats, self._candidate.repeats)
        before, after = (
            grid.first(np.full(len(question.cases), used)) for grid in self._grids(question)
        )
        old = before.where_errored(np.nan)
        hoped, replayed = after.where_errored(1.0), self._candidate.replayed[question.cases]
        bettor = Bettor(old, after.values, question.margin, hoped, replayed=replayed)
        bettor.begin_at(_mean_change(*self._planned(question)))
        return bettor, used


def chance_of_drift(scaled: Grid, side: Side, *, rises: bool = False) -> float:
    """How likely luck is to put a side's extra trials this far below, or above, its planned."""
    values = scaled.where_errored(np.nan)
    planned, extra = values[:, : side.repeats], values[:, side.repeats :]
    if not extra.size:
        return 1.0
    return chance_of_drop(extra, planned) if rises else chance_of_drop(planned, extra)


def _next_trials(rows: Codes, next_columns: Codes) -> tuple[Codes, Codes]:
    """Take each row's next place, as many times as the row comes."""
    columns = next_columns[rows] + ranks_within(rows)
    np.add.at(next_columns, rows, 1)
    return rows, columns


def _missing(
    side: Side, question: Question, grid: Grid, rows: Codes, columns: Codes, first: int
) -> Trials:
    absent = ~grid.has(rows, columns)
    cases = question.cases[rows[absent]]
    repeats = side.repeat_of(cases, columns[absent], first)
    return list(zip(cases.tolist(), repeats.tolist(), strict=True))


def _score(bettor: Bettor, bets: Bets, before: Grid, after: Grid) -> None:
    def by_bet(values: Values, ran: Mask) -> Values:
        spread = np.full(len(ran), np.nan)
        spread[ran] = values
        return spread

    bettor.score(
        bets,
        by_bet(before.where_errored(np.nan), bets.runs_baseline),
        by_bet(after.values, bets.runs_candidate),
        by_bet(after.where_errored(1.0), bets.runs_candidate),
    )


def _mean_change(before: Grid, after: Grid) -> float:
    return float(np.mean(np.nanmean(after.values, 1) - np.nanmean(before.where_errored(np.nan), 1)))


def _answer(
    question: Question,
    verdict: GateVerdict,
    change: float,
    p: float | None,
    method: Literal["exact", "betting"],
    obstacle: Obstacle | None = None,
) -> TheseCases:
    return TheseCases(
        verdict=verdict,
        diff=change * question.span,
        looks_worse=question.looks_worse(change),
        p=None if p is None else min(2 * p, 1.0),
        method=method,
        obstacle=obstacle,
    )
