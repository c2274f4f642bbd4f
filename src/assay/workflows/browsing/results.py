"""The runs that the pages can show."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from msgspec import UNSET, Struct

from assay.core.cases import Case
from assay.core.errors import UsageError
from assay.core.experiments import Experiment
from assay.core.scores import Score
from assay.reports.run_marks import RunMark, mark_of
from assay.stores import ScoreStore
from assay.workflows.catalog.current import current_run
from assay.workflows.catalog.run import Run
from assay.workflows.labelling.refreshing import refresh_judges


class NotFoundError(UsageError):
    """An address names a run, a case or a judge that is not there."""


class CurrentCase(Struct, frozen=True, gc=False):
    """A case as its dataset has it today, which may no longer be as a run saw it."""

    case_hash: str
    archived: bool
    expected: Any = UNSET

    @classmethod
    def of(cls, case: Case) -> "CurrentCase":
        return cls(case.case_hash, case.status == "archived", case.expected)


class Results(ABC):
    """One org's or one project's runs."""

    def problems(self) -> list[str]:
        """Why some runs may be missing from the lists."""
        return []

    def reconnect(self) -> None:
        """Try any store that was down again at once, since someone is waiting to write."""
        return

    def defined_evals(self) -> list[str]:
        """The evals that are known to exist, with runs or without."""
        return []

    @abstractmethod
    def runs(self, eval: str | None = None, before: float | None = None) -> Iterator[Experiment]:
        """Newest first."""

    def current(self, eval: str, newest_first: Iterable[Experiment]) -> Experiment | None:
        """The run that stands for the eval, whose runs these are."""
        return current_run(newest_first)

    def mark(self, run: Experiment) -> RunMark:
        return mark_of(run)

    @abstractmethod
    def open(self, run_id: str) -> Run:
        """The run, with its items to look up."""

    @abstractmethod
    def attachment(self, digest: str) -> bytes | None:
        """The content of a file of any run that was opened."""

    @abstractmethod
    def trace_store(self) -> ScoreStore:
        """Where applications' traces and their monitors are kept."""

    def put_label(self, label: Score) -> None:
        """Keep a person's label on an application's trace."""
        self.trace_store().put_scores([label])

    def view(self, run: Experiment, store: ScoreStore) -> Run:
        """A stored run, read from wherever that is quickest."""
        return Run.in_store(run, store)

    def is_published(self, run: Run) -> bool:
        """Whether the store that keeps its labels has the run as it is."""
        return True

    def label_store(self, run: Run, *, writing: bool = False) -> ScoreStore:
        """Where people's labels on the run are kept."""
        return run.store

    def with_current_judges(self, run: Run) -> Experiment:
        if not run.experiment.judges:
            return run.experiment
        return refresh_judges(run.experiment, self.label_store(run))

    @abstractmethod
    def rubric(self, run: Experiment, judge: str) -> str | None:
        """What that version of the judge was told to look for, where it is known."""

    @abstractmethod
    def current_case(self, run: Experiment, case: str) -> CurrentCase:
        """Raises a `UsageError` that says why, if the case cannot be edited from here."""

    @abstractmethod
    def archived_among(self, run: Experiment, cases: Collection[str]) -> set[str]:
        """Those of a run's cases that are archived today, as far as that is known."""

    @abstractmethod
    def edit_case(self, run: Experiment, case: str, changes: Mapping[str, Any]) -> None:
        """Change `expected` or `status` in the run's dataset, as `Dataset.update` does."""


def no_such_run(run_id: str) -> NotFoundError:
    return NotFoundError(f"There is no run {run_id[:200]!r}.")
