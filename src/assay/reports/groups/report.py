"""A group of runs to report on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from assay.core.groups import Ranking, Refusal
from assay.core.results import GateResult
from assay.gate.findings import SEVERITY, worst
from assay.reports.report import Report


@dataclass(frozen=True)
class GroupReport:
    reports: Sequence[Report]
    rankings: Sequence[Ranking] = ()
    refusals: Sequence[Refusal] = ()
    notes: Sequence[str] = ()
    missing: Sequence[str] = ()

    @cached_property
    def gate(self) -> GateResult:
        """What gave no run is an `error`, and exits as it would have alone."""
        ordered = sorted(self.reports, key=severity, reverse=True)
        gates = [(report.experiment.eval, gate_of(report)) for report in ordered]
        reasons = [f"{refusal.name}: {refusal.reason}" for refusal in self.refusals]
        reasons += [
            f"{name}: {reason}"
            for name, gate in gates
            if gate.verdict != "pass"
            for reason in gate.reasons[:1]
        ]
        codes = [refusal.exit_code for refusal in self.refusals]
        codes += [gate.exit_code for _, gate in gates[:1]]
        verdict = "error" if self.refusals else worst(gate.verdict for _, gate in gates)
        return GateResult(verdict, max(codes), tuple(reasons))

    @cached_property
    def by_run_id(self) -> dict[str, Report]:
        return {report.experiment.run_id: report for report in self.reports}

    @property
    def unranked(self) -> list[Report]:
        """The runs of evals that have no variants."""
        ranked = {variant.run_id for ranking in self.rankings for variant in ranking.variants}
        return [report for report in self.reports if report.experiment.run_id not in ranked]


def gate_of(report: Report) -> GateResult:
    assert report.experiment.gate is not None, "A report is of a run that has ended."
    return report.experiment.gate


def severity(report: Report) -> tuple[int, int]:
    return SEVERITY[gate_of(report).verdict], gate_of(report).exit_code
