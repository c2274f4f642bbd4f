"""Finds the evals that the merge-base has, and that a run of every eval no longer came upon."""

from collections.abc import Collection, Iterable, Iterator

from assay.core.experiments import Experiment
from assay.core.policy import is_git_reference
from assay.workflows.catalog.run import Run
from assay.workflows.catalog.run_catalog import RunCatalog


def missing_evals(catalog: RunCatalog, found: Collection[str], runs: Iterable[Run]) -> list[str]:
    """Their names. One that was matched as a rename is not missing."""
    baselines = [
        run.baseline.experiment
        for run in runs
        if run.baseline is not None and is_git_reference(run.experiment.rules.baseline)
    ]
    own = [run.own_eval for run in baselines if run.own_eval]
    before = {name for one in own for name in one.evals} or set(_stored_beside(catalog, baselines))
    return sorted(before.difference(found, (one.former_name for one in own)))


def _stored_beside(catalog: RunCatalog, baselines: Iterable[Experiment]) -> Iterator[str]:
    """The evals that were run on a clean tree at the commits of these runs."""
    for commit in filter(None, {run.fingerprint.code_version for run in baselines}):
        for run in catalog.runs(None, commit):
            if run.origin == "run" and run.fingerprint.version_dirty is False:
                yield run.variant.of if run.variant else run.eval
