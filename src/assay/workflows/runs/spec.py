"""The description of one run."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from msgspec import Struct

from assay.core.cases import Case
from assay.core.experiments import Experiment
from assay.core.measures import AggregateFunction
from assay.runner.setup import TrialSetup
from assay.runner.trials import Executor, TrialRunner
from assay.workflows.project.fingerprint import System
from assay.workflows.project.tree import TreeState


class RunSpec(Struct, frozen=True, kw_only=True):
    """All that `open_run` needs. Kinds of run differ only in where their trials then come from."""

    experiment: Experiment
    """Its names, selection and rules. Opening the run adds the fingerprint."""
    cases: Iterable[Case]
    """Read once, when the run is opened."""
    cases_are_objects: bool = False
    """Such cases stay in memory, since JSON may not give them back."""
    system: System
    tree: TreeState
    versions: Mapping[str, str]
    """Each check's version, by name, in the eval's order."""
    setup: TrialSetup | None = None
    """None where the trials ran elsewhere, and are only added."""
    aggregates: Mapping[str, AggregateFunction] = {}
    """Without a `setup`, the functions of its checks' aggregates, by the name of their metric."""
    executor: Executor = TrialRunner
    scores_timeout: float = 10
    dataset_file: Path | None = None
    resumes: Path | None = None
    """The record to continue, which must be of this very system, cases and checks."""
