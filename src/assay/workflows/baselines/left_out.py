"""Why a recorded run lacks some of a baseline's cases, where there is no dataset to ask."""

from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from itertools import chain

from assay.core.errors import AssayError
from assay.core.experiments import Experiment
from assay.datasets.selection import Cases, MissingIdsError, selectors_of
from assay.stores.record import Record
from assay.workflows.project.definition import EvalDefinition

ArchivedAmong = Callable[[Collection[str]], Collection[str]]
"""Gives those of some ids that are archived today."""


def unselected_cases(baseline: Record, candidate: Record, absent: set[str]) -> set[str]:
    """Those of `absent` that the candidate's selection would not have taken anyway."""
    run = candidate.experiment
    if not absent or not run.selection:
        return set()
    if run.origin == "pytest":
        return set() if run.selection == baseline.experiment.selection else absent
    chosen: Cases = lambda: chain(  # noqa: E731
        candidate.cases(), (case for case in baseline.cases() if case.id in absent)
    )
    for selector in selectors_of(run.selection):
        chosen = partial(selector.apply, chosen)
    unselected = set(absent)
    with suppress(MissingIdsError):  # An id that was asked for may be in neither run.
        for case in chosen():
            unselected.discard(case.id)
    return unselected


def archived_in(eval: EvalDefinition | None, run: Experiment, cases: Collection[str]) -> set[str]:
    """Those of the cases that the eval's dataset has archived, if it is the run's and readable."""
    if eval is not None and eval.dataset.name == run.dataset:
        with suppress(AssayError):
            every = eval.dataset.all_cases()
            return {case.id for case in every if case.status == "archived" and case.id in cases}
    return set()
