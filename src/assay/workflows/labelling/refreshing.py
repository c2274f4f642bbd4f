"""Brings a run's Judges table up to date, since labels come after a run."""

from msgspec.structs import replace

from assay.core.errors import AssayError, ConfigError, StoreError
from assay.core.experiments import Experiment
from assay.core.redaction import redact
from assay.stores import ScoreStore
from assay.workflows.catalog.run import Run
from assay.workflows.catalog.run_catalog import score_store, scores_of
from assay.workflows.labelling.labels import labelled_sample, labels_on
from assay.workflows.runs.judge_summaries import with_alignment


def refresh_judges(run: Experiment, store: ScoreStore) -> Experiment:
    """The run with today's alignment and corrected pass rates."""
    judges = {}
    for name, judge in run.judges.items():
        judge = with_alignment(judge, store.latest_alignment(name, judge.version))
        if labels := labels_on(run, store, name):
            sample = labelled_sample(Run.in_store(run, store), name, labels)
            judge = replace(judge, corrected=sample.corrected)
        judges[name] = judge
    return replace(run, judges=judges)


def with_current_judges(run: Experiment) -> Experiment:
    """`refresh_judges` on the eval's own store, which may be down."""
    if not run.judges:
        return run
    try:
        with score_store(scores_of(run.eval)) as store:
            return refresh_judges(run, store)
    except (StoreError, ConfigError) as error:
        return with_stale_judges(run, error)


def with_stale_judges(run: Experiment, cause: AssayError) -> Experiment:
    """The run with a warning that its judges could not be refreshed."""
    stale = f"The judges' alignment is shown as it was when the run ended. {cause}"
    return replace(run, warnings=(*run.warnings, redact(stale)))
