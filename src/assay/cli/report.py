"""`assay report`."""

import sys
from contextlib import suppress
from pathlib import Path

import click

from assay.cli.shared import report_options, show, show_group
from assay.config import current_project
from assay.core.errors import AssayError, UsageError
from assay.reports import FORMATS, Report, write_report
from assay.reports.groups.formats import markdown_summary
from assay.workflows.catalog.run_catalog import RunCatalog
from assay.workflows.groups.group import Group
from assay.workflows.groups.recorded import newest_variants
from assay.workflows.labelling.refreshing import with_current_judges


@click.command()
@click.argument("run")
@click.option("--format", type=click.Choice(list(FORMATS)), help="Print this format on stdout.")
@report_options
def report(run: str, format: str | None, formats: list[str], out: Path | None) -> None:
    """Show RUN again: a run id, a record's folder, or an eval's name for its current run."""
    with RunCatalog(current_project()) as catalog:
        if group := newest_variants(catalog, run):
            _show_variants(group, format, formats, out)
            return
        record, baseline = catalog.find(run), None
        _ = record.tally  # Refuses a record that holds less than its summary says.
        if record.experiment.baseline is not None:
            with suppress(AssayError):  # It only adds the old outputs of cases that flipped.
                baseline = catalog.record(record.experiment.baseline)
    result = Report(record, baseline, with_current_judges(record.experiment))
    if format is not None and out is None and not formats:
        write_report(result, format, sys.stdout.buffer)
    else:
        show(result, [*formats, *filter(None, [format])], out, record.folder)


def _show_variants(group: Group, format: str | None, formats: list[str], out: Path | None) -> None:
    if format is None or out is not None or formats:
        show_group(group, [*formats, *filter(None, [format])], out)
    elif format == "md":
        sys.stdout.buffer.write(markdown_summary(group.report))
    else:
        raise UsageError(
            f"Each variant has a report in {format} of its own. Write them all with --out DIR, or "
            f"name one, such as {group.runs[0].experiment.eval}."
        )
