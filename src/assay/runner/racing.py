"""Chooses the trials of a variant that stops once another has clearly beaten it."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from assay.core.experiments import Experiment
from assay.core.results import EarlyStop
from assay.core.tally import Tally
from assay.gate import Baseline
from assay.runner.pending import PendingTrial, Retries
from assay.runner.sampler import InOrder, ReadCase, StoppingEarly, planned_trials

if TYPE_CHECKING:
    from assay.gate.race import Race


class Racing(InOrder):
    """It goes on until its own verdict is all but certain too.

    Otherwise losing to a sibling would hide its regression, or a threshold that it misses.
    """

    def __init__(
        self,
        race: "Race",
        tally: Tally,
        run: Experiment,
        baseline: Baseline | None,
        read: ReadCase,
        retries: Retries,
    ) -> None:
        assert run.variant is not None
        super().__init__(tally, planned_trials(tally, read, retries, race.order))
        self._race, self._name = race, run.variant.name
        self._retries_due = tally.retries + len(retries)
        self._gate = baseline and StoppingEarly(tally, run, baseline, read, retries)
        self._decision: EarlyStop | None = None

    @property
    def early_stop(self) -> EarlyStop | None:
        """None if it was not dropped, or the trials in flight finished the run after all."""
        saved = self._tally.planned - self._tally.completed
        return replace(self._decision, trials_saved=saved) if self._decision and saved else None

    def take(self, most: int) -> Iterable[PendingTrial]:
        # The trials in flight may yet bring a threshold back into doubt.
        is_final = self._decision is not None and self._gate is not None
        if not is_final and self._tally.retries >= self._retries_due:
            self._decision = self._look()
        return () if self._decision else super().take(most)

    def _look(self) -> EarlyStop | None:
        if (defeat := self._race.defeat_of(self._name)) is None:
            return None
        stop = EarlyStop(verdict="inconclusive", cases_decided_on=defeat.cases, trials_saved=0)
        if self._gate is None and not self._race.is_gate_clear(self._name):
            return None
        decided = self._gate.look() if self._gate else stop
        return decided and replace(decided, beaten_by=defeat.winner)
