"""A run to report on."""

import json
from collections.abc import Iterator
from functools import cached_property
from shlex import join

from assay.core.cases import Case
from assay.core.errors import RecordError
from assay.core.experiments import Experiment
from assay.core.trials import Trial
from assay.reports.changes import worsened
from assay.reports.findings import Findings, find
from assay.stores.derive import annotation
from assay.stores.record import Record


class Result:
    """The numbers of a run that has ended, at its last case or short of it."""

    def __init__(self, run: Experiment) -> None:
        self.experiment = run
        if run.summary is None or run.status == "running":
            raise RecordError(
                f"Run {run.run_id} has no result yet: it is still running, or it was killed. "
                f"Wait for it, or finish it with `{resume_command(run)}`."
            )
        self.summary = run.summary


def resume_command(run: Experiment) -> str:
    """For a run that the service made, a request to its API."""
    if run.origin == "service":
        body = {"dataset": run.dataset, "model": annotation(run, "model")}
        same = {"runName": annotation(run, "run_name"), "resume": True}
        return f"POST /v1/evals/runs {json.dumps(body | same, ensure_ascii=False)}"
    return join(
        [
            "assay",
            "run",
            run.variant.of if run.variant and run.group else run.eval,
            "--resume",
            run.run_id,
        ]
    )


class Report(Result):
    """A result, with the record that has its cases.

    `baseline` supplies the old outputs of cases that got worse. `experiment` stands in for the
    record's own, when the run was compared or gated afresh.
    """

    def __init__(
        self, record: Record, baseline: Record | None = None, experiment: Experiment | None = None
    ) -> None:
        super().__init__(experiment or record.experiment)
        self.record = record
        self.baseline = baseline

    @cached_property
    def findings(self) -> Findings:
        """The cases worth reading. Where all passed and none got worse, no file is read."""
        comparison = self.experiment.comparison
        if self.summary.passed == self.summary.trials and not (comparison and worsened(comparison)):
            return Findings()
        return find(self.record, self.experiment, self.baseline)


def trials_with_cases(record: Record) -> Iterator[tuple[Case, Trial]]:
    """Each trial with its case, in the cases' order."""
    cases, case = record.cases(), None
    for trial in record.ordered_trials():
        while case is None or case.id != trial.case:
            case = next(cases)
        yield case, trial
