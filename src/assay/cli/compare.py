"""`assay compare`."""

from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any

import click

from assay.cli.shared import given, interruptible, report_options, show, tolerance_option
from assay.config import current_project
from assay.core.errors import AssayError, UsageError
from assay.core.experiments import Experiment
from assay.core.jsonform import encode
from assay.core.limit_flags import parse_tolerance
from assay.core.outputs import note_outputs
from assay.reports import Report
from assay.workflows.baselines.comparing import compare_runs
from assay.workflows.baselines.left_out import archived_in
from assay.workflows.catalog.run_catalog import RunCatalog
from assay.workflows.labelling.refreshing import with_current_judges
from assay.workflows.project.discovery import load_evals


@click.command()
@click.argument("baseline")
@click.argument("candidate")
@tolerance_option
@click.option("--strict", is_flag=True, help="Exit 2 when the comparison is inconclusive.")
@click.option("--metric", "metrics", multiple=True, help="Gate this metric. May be repeated.")
@click.option(
    "--pairwise",
    "judges",
    metavar="MODULE:NAME",
    multiple=True,
    help="Also ask this judge which output is better. May be repeated.",
)
@click.option("--concurrency", type=int, metavar="N", help="Judge at most N pairs at once (8).")
@click.option("--max-cost", type=float, metavar="USD", help="Stop judging pairs at this cost.")
@click.option("--no-cache", is_flag=True, help="Ask the pairwise judges again.")
@report_options
def compare(
    baseline: str,
    candidate: str,
    tolerances: tuple[str, ...],
    strict: bool,
    metrics: tuple[str, ...],
    formats: list[str],
    out: Path | None,
    judges: tuple[str, ...],
    **flags: Any,
) -> None:
    """Compare the run CANDIDATE with the run BASELINE, on the cases that they share.

    The change is gated only with --tolerance. Reports go to --out, or the working directory.
    """
    if strict and not tolerances:
        raise UsageError("Without --tolerance nothing is gated, so --strict could never fail.")
    with RunCatalog(current_project()) as catalog:
        old, new = catalog.find(baseline), catalog.find(candidate)
    tolerance = parse_tolerance(tolerances, metrics or new.experiment.rules.metrics)
    result = compare_runs(
        old,
        new,
        tolerance=tolerance,
        strict=strict,
        metrics=metrics,
        archived_among=partial(_archived, new.experiment),
    )
    preferred = None
    if judges:
        from assay.runner.loop import run_sync
        from assay.workflows.pairwise.judging import compare_pairwise
        from assay.workflows.pairwise.preferences import with_preferences

        with interruptible() as interrupt:
            options = given(flags) | {"interrupt": interrupt}
            preferred = run_sync(compare_pairwise(old, new, judges, **options))
        result = with_preferences(result, preferred)
    show(Report(new, old, with_current_judges(result.experiment)), formats, out, Path())
    if preferred is not None and (formats or out):
        _write_pairwise(preferred, (out or Path()) / "pairwise.json")
    raise SystemExit(result.gate.exit_code)


def _archived(run: Experiment, cases: Collection[str]) -> set[str]:
    """Two records can be compared where there is no project."""
    try:
        return archived_in(load_evals(current_project()).get(run.eval), run, cases)
    except AssayError:
        return set()


def _write_pairwise(result: object, path: Path) -> None:
    try:
        path.write_bytes(encode(result) + b"\n")
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}.") from error
    note_outputs(Path.cwd(), path)
    click.echo(f"Wrote {click.format_filename(path)}")
