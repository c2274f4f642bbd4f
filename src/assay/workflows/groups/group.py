"""The result of running an eval's variants, or several evals."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from assay.core.errors import did_you_mean
from assay.core.groups import Ranking, Refusal
from assay.core.results import GateResult
from assay.reports.groups.report import GroupReport
from assay.workflows.catalog.run import Run


class Group:
    """Runs that were made together. Iterate over them, or look one up by its variant's name."""

    path: Path
    """The group's own folder, where its summary goes unless another is named."""

    def __init__(
        self,
        runs: Sequence[Run],
        rankings: Sequence[Ranking] = (),
        refusals: Sequence[Refusal] = (),
    ) -> None:
        self.runs = list(runs)
        self.rankings = list(rankings)
        """One for each eval that has variants."""
        self.refusals = list(refusals)
        """What could not be run, and why."""
        self.notes: list[str] = []
        self.missing: list[str] = []
        """The merge-base's evals that this branch has removed."""

    @cached_property
    def report(self) -> GroupReport:
        reports = [run.report for run in self.runs]
        return GroupReport(reports, self.rankings, self.refusals, self.notes, self.missing)

    @property
    def gate(self) -> GateResult:
        """The worst verdict and exit code, with the reasons of each run that did not pass."""
        return self.report.gate

    @property
    def ranking(self) -> Ranking:
        """The variants from the leader down, for a group that is of one eval."""
        (ranking,) = self.rankings
        return ranking

    @property
    def best(self) -> list[Run]:
        """The leader, and the variants that cannot be told from it."""
        return [self[variant.run_id] for variant in self.ranking.best]

    @property
    def cheapest(self) -> Run | None:
        """The cheapest of `best`. None unless the cost of each is known."""
        variant = self.ranking.cheapest
        return None if variant is None else self[variant.run_id]

    def rows(self) -> list[dict[str, Any]]:
        """Each run's `rows`, with the name of its variant."""
        return [{"variant": _name(run), **row} for run in self.runs for row in run.rows()]

    def __getitem__(self, name: str) -> Run:
        for run in self.runs:
            if name in (_name(run), run.experiment.eval, run.run_id):
                return run
        names = list(map(_name, self.runs))
        raise KeyError(f"The group has {names}, and no {name!r}.{did_you_mean(str(name), names)}")

    def __iter__(self) -> Iterator[Run]:
        return iter(self.runs)

    def __len__(self) -> int:
        return len(self.runs)

    def __str__(self) -> str:
        from assay.reports.groups.formats import terminal_summary

        return terminal_summary(self.report, color=False)

    def _repr_html_(self) -> str:
        from assay.reports.groups.formats import notebook_summary

        return notebook_summary(self.report)

    def __repr__(self) -> str:
        return f"<Group of {len(self.runs)} runs: {self.gate.verdict}>"


def _name(run: Run) -> str:
    return run.experiment.variant.name if run.experiment.variant else run.experiment.eval
