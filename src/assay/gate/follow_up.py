"""Decides which of a comparison's doubts get extra trials, and gathers what those showed."""

from collections.abc import Iterator, Sequence

import numpy as np

from assay.core.policy import Gate
from assay.core.results import Doubt
from assay.core.tally import ERROR, Tally
from assay.gate.comparison import Comparer
from assay.gate.conclusion import conclude
from assay.gate.findings import RED
from assay.gate.histories import case_histories
from assay.gate.metrics import PassRate
from assay.gate.rules import Baseline, ExtraEvidence
from assay.gate.these_cases import Inquiry, Question, Wanted, chance_of_drift
from assay.gate.trial_grids import Side

_DRIFT = 1e-4
"""Extra trials that are this unlikely to be the baseline's own would flatter the candidate."""
_WARMING = 0.005
"""The same for the candidate's own, where its planned trials looked worse."""


class FollowUp:
    """Where it has `questions`, run each of `rounds`, and give `outcome` to `conclude`."""

    def __init__(self, tally: Tally, gate: Gate, baseline: Baseline) -> None:
        self.warnings: list[str] = []
        self._tally, self._gate, self._old = tally, gate, baseline.tally
        self._live: Tally | None = None
        still_open = Comparer(tally, gate, baseline).open_questions(tally)
        self._looked_worse = {question.target for question, x in still_open if x.looks_worse}
        self.questions = [
            question
            for question, change in still_open
            if (change.must_pass and gate.settle)
            or (change.looks_worse and (gate.confirm or gate.settle))
        ]
        if self.questions:
            first_look = conclude(tally, gate, baseline=baseline, extra=ExtraEvidence())
            # A run that is red anyway gets none. One with a few errors does: they may be a blip.
            if first_look.gate.verdict in RED or _too_many_errors(tally, gate):
                self.questions = []

    def rounds(
        self, kept: Sequence[Tally], *, runs_baseline: bool, spent: int = 0
    ) -> Iterator[Wanted]:
        """`kept` holds the baseline's extra trials from earlier runs; this one paid for `spent`."""
        roster, tally = self._tally.roster, self._tally
        self._spent = spent
        self._kept = [each for each in kept if not self._has_drifted(each)]
        self._baseline = Side(roster, self._old, [self._old, *self._kept])
        self._candidate = Side(roster, tally, live=tally)
        self.inquiry = Inquiry(self._baseline, self._candidate, runs_baseline=runs_baseline)
        spent += len(tally.extra.statuses)
        return self.inquiry.rounds(self.questions, self._gate.settling_trials, spent)

    def watch(self, extension: Tally) -> None:
        """Name the tally that the baseline's new trials go to."""
        self._live = self._baseline.live = extension

    def counterpart(self, position: int, repeat: int) -> tuple[Tally, int] | None:
        """The baseline's trial whose replies an extra trial may replay: its tally and its repeat.

        It is the one in the same column, so no reply is evidence twice. A case that had nothing to
        replay stays live, which leaves its two sides free to run at their own pace.
        """
        # A resume closes up the baseline's columns, so a gap's may be one that was already used.
        fills_a_gap = repeat < max(self._tally.extra.statuses_of(position), default=0)
        if fills_a_gap or not self._candidate.replayed[position]:
            return None
        return self._baseline.trial_at(position, repeat)

    def outcome(self, doubt: Doubt | None = None) -> ExtraEvidence:
        """`doubt` says why the baseline's extra trials may not have been the old system's."""
        answers, live = self.inquiry.answers, self._live
        # Several short extensions may show together what none does alone.
        own = [] if live is None else [live]
        has_drifted = (own and self._has_drifted(*own)) or (
            self._kept and self._has_drifted(*self._kept, *own)
        )
        if has_drifted or doubt:
            answers = {at: x for at, x in answers.items() if x.verdict == "regressed"}
        if doubt:
            self.warnings.append(f"The extra trials cannot rule out a drop. {doubt.reason}")
        if has_drifted:
            self.warnings.append(
                "The baseline did far worse in its extra trials than in its own run, so they were "
                "not used. Either the old code lacks something here, or its model has changed."
            )
        if warmed := [x.target for x in self.questions if self._has_warmed_up(x)]:
            answers = {
                at: x for at, x in answers.items() if x.verdict != "pass" or at not in warmed
            }
            self.warnings.append(
                "This run did far better in its extra trials than in its planned ones, so they "
                "cannot pass it. A cache or a slow start may be the cause."
            )
        cases, rate = np.arange(len(self._tally.roster)), PassRate("pass")
        grids = (side.grid(rate, cases) for side in (self._baseline, self._candidate))
        return ExtraEvidence(
            answers,
            self._spent + (len(live.extra.statuses) if live else 0),
            case_histories(self._tally.roster, *grids),
        )

    def _has_warmed_up(self, question: Question) -> bool:
        """Whether the candidate's first answers were its worst, beyond what luck would give."""
        if question.target not in self._looked_worse:
            return False
        grid = question.scaled(self._candidate.grid(question.metric, question.cases))
        return chance_of_drift(grid, self._candidate, rises=True) < _WARMING

    def _has_drifted(self, *extensions: Tally) -> bool:
        side = Side(self._tally.roster, self._old, extensions)
        grids = (x.scaled(side.grid(x.metric, x.cases)) for x in self.questions)
        return any(chance_of_drift(grid, side) < _DRIFT for grid in grids)


def _too_many_errors(tally: Tally, gate: Gate) -> bool:
    return tally.statuses.count(ERROR) > gate.max_error_rate * tally.planned
