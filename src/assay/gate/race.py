"""Finds the variants that are clearly beaten, while their runs go on."""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import Struct

from assay.core.policy import Gate
from assay.core.tally import ERROR, FAIL, NOT_RUN, Tally
from assay.gate.columns import case_means, clusters_of
from assay.gate.findings import foresee_thresholds
from assay.gate.ranking import quality_metric
from assay.gate.run_metrics import metrics_of
from assay.gate.stopping import shuffle_cases
from assay.gate.summary import estimate_figures
from assay.stats.bounded import Values
from assay.stats.racing import Bets

_SHORTEST_STEP = 5
_LONGEST_STEP = 1000
_GROWTH = 0.04
"""Each look is this much further on, in units: clusters, or cases that have none."""
_PATIENCE = 1.5
"""A beaten variant whose own gate is open is looked at again after this many times its trials."""


class Defeat(Struct, frozen=True):
    winner: str
    cases: int
    """How many it took."""


class Race:
    """Every variant runs the cases in `order`, and asks `defeat_of` before it starts more.

    Only a prefix that all have completed is looked at, since quick trials are no fair sample.
    Critical cases come first, so every variant runs them, and they are no part of the sample.
    """

    def __init__(self, tallies: Mapping[str, Tally], gate: Gate, seed: int) -> None:
        self._names, self._tallies = list(tallies), list(tallies.values())
        first = self._tallies[0]
        self._gate = gate
        self._due = dict.fromkeys(tallies, 0.0)
        self._metric = quality_metric(first, gate)
        self._order, unit_ends = shuffle_cases(first, clusters_of(first.roster), seed)
        self.order: Sequence[int] = self._order.tolist()
        self._edges = np.concatenate([[len(first.roster.critical)], unit_ends])
        self._largest_unit = int(np.diff(self._edges).max(initial=1))
        self._bets = Bets(len(tallies))
        self._running = list(range(len(tallies)))
        self._defeats: dict[str, Defeat] = {}
        self._units_seen = 0
        self._complete_cases = 0

    def defeat_of(self, name: str) -> Defeat | None:
        while len(self._running) > 1 and self._look():
            pass
        return self._defeats.get(name)

    def is_gate_clear(self, name: str) -> bool:
        """Whether a beaten variant with no baseline has run enough to show how it would end."""
        tally, gate = self._tallies[self._names.index(name)], self._gate
        if not gate.thresholds:
            return FAIL in tally.statuses
        if tally.completed < self._due[name]:
            return False
        figures = estimate_figures(tally, metrics_of(tally, gate), {})
        is_clear = foresee_thresholds(gate, figures) != "inconclusive"
        self._due[name] = 0 if is_clear else tally.completed * _PATIENCE
        return is_clear

    def withdraw(self, name: str) -> None:
        """The others no longer wait for this variant, whose run was cut short."""
        self._running = [at for at in self._running if self._names[at] != name]

    def _look(self) -> bool:
        """Look at the next units, if every variant has run them."""
        seen = self._units_seen
        step = min(max(int(seen * _GROWTH), _SHORTEST_STEP), _LONGEST_STEP)
        if seen + step >= len(self._edges):
            return False
        end = int(self._edges[seen + step])
        tallies = [self._tallies[at] for at in self._running]
        while self._complete_cases < end:
            case = self.order[self._complete_cases]
            if any(NOT_RUN in tally.statuses_of(case) for tally in tallies):
                return False
            self._complete_cases += 1
        edges = self._edges[seen : seen + step + 1]
        cases = self._order[edges[0] : end]
        least, most = (
            np.array([self._case_values(tally, doubt)[cases] for tally in tallies])
            for doubt in (0.0, 1.0)
        )
        # A case that some variant's check skipped counts for no one.
        skipped = np.isnan(least).any(0)
        least, most = (
            np.add.reduceat(np.where(skipped, 0.0, values), edges[:-1] - edges[0], 1)
            / self._largest_unit
            for values in (least, most)
        )
        for loser, winner in self._bets.settle(self._running, least, most).items():
            self._defeats[self._names[loser]] = Defeat(self._names[winner], end)
            self.withdraw(self._names[loser])
        self._units_seen += step
        return True

    def _case_values(self, tally: Tally, if_errored: float) -> Values:
        """From 0 to 1. An error neither wins nor loses, so an outage is never taken for defeat."""
        metric = self._metric
        values = (metric.trial_values(tally) - metric.bounds[0]) / metric.span
        values[np.frombuffer(tally.statuses, np.uint8) == ERROR] = if_errored
        return case_means(tally, values)
