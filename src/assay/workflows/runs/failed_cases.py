"""Narrows a run to the cases that did not pass in an earlier one."""

from itertools import compress

from assay.core.arguments import option
from assay.core.errors import RecordError, UsageError
from assay.core.experiments import Experiment
from assay.core.tally import ERROR, FAIL, NOT_RUN
from assay.stores.record import Record
from assay.workflows.catalog.groups import newest_group
from assay.workflows.catalog.run_catalog import RunCatalog
from assay.workflows.project.definition import EvalDefinition
from assay.workflows.project.options import RunOptions, selecting_options


class NothingFailedError(UsageError):
    """There is no case to run again."""


def on_failed_cases(catalog: RunCatalog, eval: EvalDefinition, options: RunOptions) -> RunOptions:
    """The options, with `failed` turned into ids. Variants all get the cases that any failed."""
    if not options.get("failed") or options.get("resume"):
        return options
    records = _earlier_records(catalog, eval, options)
    failed: set[str] = set()
    for record in records:
        tally = record.tally
        # What a run that was cut short never reached has not passed either.
        unmet = (FAIL, ERROR) if record.experiment.stopped_early else (FAIL, ERROR, NOT_RUN)
        rows = compress(range(tally.planned), (x in unmet for x in tally.statuses))
        failed.update(tally.roster.ids[tally.case_at(row)] for row in rows)
    selected = eval.dataset.select(**selecting_options({**options, "sample": None}))
    if ids := [case.id for case in selected.cases() if case.id in failed]:
        return options | RunOptions(ids=ids)
    run = f"run {records[0].experiment.run_id}" if len(records) == 1 else "its variants' last runs"
    cause = "None of the selected cases" if failed else "No case"
    raise NothingFailedError(
        f"{cause} of {eval.name!r} failed in {run}, so there is nothing to run again. "
        f"Run it without {option('failed')}."
    )


def _earlier_records(
    catalog: RunCatalog, eval: EvalDefinition, options: RunOptions
) -> list[Record]:
    names = [variant.name for variant in eval.variants()] or [eval.name]
    if (wanted := options["failed"]) is not True and wanted != eval.name:
        record = catalog.find(wanted or "")
        if _eval_of(record.experiment) != (eval.variant.of if eval.variant else eval.name):
            run = record.experiment
            raise RecordError(f"{run.run_id} is a run of {run.eval!r}, and not of {eval.name!r}.")
        return [record]
    if runs := newest_group(catalog, names):
        return list(map(catalog.record_of, runs))
    raise RecordError(
        f"The eval {eval.name!r} has no run here yet, so nothing has failed. "
        f"Run it without {option('failed')}, or name a run."
    )


def _eval_of(run: Experiment) -> str:
    return run.variant.of if run.variant else run.eval
