"""Reopens a run's record, so that the run ends as an unbroken one would."""

from collections.abc import Iterator

from msgspec.structs import replace

from assay.core.arguments import option
from assay.core.errors import RecordError, UsageError
from assay.core.experiments import Experiment
from assay.core.jsonform import digest, preview, to_json
from assay.core.tally import Tally
from assay.core.trials import Trial
from assay.runner.pending import Retries, retry_of
from assay.stores.record import Record
from assay.workflows.catalog.run_catalog import RunCatalog
from assay.workflows.project.loading import LoadedEval

_KEPT_DOUBTS = "A resume keeps the trials that were in doubt. After a fix, start a new run."


def record_to_resume(catalog: RunCatalog, loaded: LoadedEval) -> Record:
    """The run that `resume` names, or else the eval's newest that can be resumed."""
    name, wanted = loaded.eval.name, loaded.options["resume"]
    if wanted is True:
        for run in catalog.local(name):
            if run.is_resumable:
                return catalog.record_of(run)
        raise RecordError(
            f"The eval {name!r} has no run to resume. Run it without {option('resume')}."
        )
    record = catalog.record(str(getattr(wanted, "path", wanted)), name)
    run = record.experiment
    if run.eval != name or not run.is_resumable:
        raise RecordError(f"{run.run_id} is not a run of {name!r} that can be resumed.")
    return record


def reopen(record: Record, now: Experiment, edits: str | None) -> tuple[Experiment, Tally, Retries]:
    """The recorded run, its results so far, and what to try again.

    `now` is the run that would start today. The record is refused if the two differ,
    or if there are `edits` to the tree.
    """
    run = record.experiment
    differences = "; and ".join(_differences(run, now))
    if differences or edits:
        reason = f"{differences} ({edits})" if differences and edits else differences or edits
        raise UsageError(
            f"Run {run.run_id} cannot be resumed, because {reason}. "
            f"Undo that, or start a new run without {option('resume')}."
        )
    retries: Retries = {}

    def note_retry(position: int, trial: Trial) -> None:
        if (retry := retry_of(trial)) is not None:
            retries[position, trial.repeat] = retry
        elif retries:
            retries.pop((position, trial.repeat), None)

    tally = record.count(note_retry)
    if (retries or tally.completed < tally.planned) and now.measures.timing != run.measures.timing:
        tally.roster.measures = replace(run.measures, timing=None)
    warnings = (*now.warnings, *[_KEPT_DOUBTS] * bool(run.trial_doubts))
    reopened = replace(run.unfinished(), measures=tally.roster.measures, warnings=warnings)
    # A branch must know of each variable that any of these trials had.
    then, today = run.fingerprint.variables, now.fingerprint.variables
    mixed = {x: digest([then[x], today[x]]) for x in then if today.get(x, then[x]) != then[x]}
    fingerprint = replace(run.fingerprint, variables=today | then | mixed)
    reopened = replace(reopened, label=now.label or run.label, fingerprint=fingerprint)
    return reopened, tally, retries


def _differences(run: Experiment, wanted: Experiment) -> Iterator[str]:
    then, now = run.fingerprint, wanted.fingerprint
    if then.dataset_version != now.dataset_version:
        if to_json(wanted.selection) == run.selection:
            yield "the dataset's cases have changed"
        else:
            was, is_now = preview(run.selection), preview(wanted.selection)
            yield f"its selection from the dataset was {was} and is now {is_now}"
    if wanted.repeats != run.repeats:
        yield f"it had {run.repeats} repeats and now has {wanted.repeats}"
    if then.graph_hash != now.graph_hash:
        yield "the target's code or files have changed"
    if then.config_hash != now.config_hash:
        yield "the configuration of the target's model or endpoint has changed"
    if then.user_version != now.user_version:
        yield "the simulated user or max_turns has changed"
    for name in then.evaluators | now.evaluators:
        before, after = then.evaluators.get(name), now.evaluators.get(name)
        if before != after:
            change = "changed" if before and after else "was removed" if before else "was added"
            yield f"the evaluator {name!r} {change}"
