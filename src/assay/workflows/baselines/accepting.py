"""Moves an eval's `latest` on purpose."""

from typing import Any

from assay.config import current_project
from assay.core.errors import BaselineError
from assay.stores.record import Record
from assay.workflows.baselines.latest import current_level, keep, share
from assay.workflows.catalog.acceptance import note_acceptance
from assay.workflows.catalog.current import is_usable, why_not_live
from assay.workflows.catalog.run import Run
from assay.workflows.catalog.run_catalog import RunCatalog, RunReference, find_record, scores_of


def accept(run: RunReference, store: Any = None) -> Run:
    """Make `run` its eval's `latest`, better or worse, for everyone who shares the score store.

    A run of some of the cases is accepted for those. The store is by default the eval's own, else
    the project's. Returns the run.
    """
    project = current_project()
    record = find_record(project, run, store)
    accepted = record.require_ended()
    if replayed := why_not_live(accepted):
        raise BaselineError(f"{replayed} Run the eval without replay, and accept that run.")
    if not is_usable(accepted):
        raise BaselineError(
            f"Run {accepted.run_id} did not run all of its cases, or ended in an error, so it "
            "cannot be accepted. Accept a complete run."
        )
    _ = record.tally  # Refuses a damaged record.
    with RunCatalog(project, store or scores_of(accepted.eval, run)) as catalog:
        new = keep(catalog, record)
        if accepted.is_selection or accepted.origin == "pytest":
            new = _over_the_level(catalog, new)
        share(catalog, new)
        note_acceptance(catalog, accepted.eval, new.experiment.run_id)
    return Run(record)


def _over_the_level(catalog: RunCatalog, record: Record) -> Record:
    with current_level(catalog, record.experiment) as level:
        if level is None or level.record.experiment.selection == record.experiment.selection:
            return record
        level.replace_with(record)
        return keep(catalog, level.record)
