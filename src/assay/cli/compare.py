"""`assay compare`."""

from pathlib import Path

import click

from assay.cli.shared import report_options, show
from assay.config import current_project
from assay.workflows.comparing import compare_runs
from assay.workflows.history import History, locate


@click.command()
@click.argument("baseline")
@click.argument("candidate")
@click.option("--tolerance", type=float, help="The drop that matters: 0.03 is 3 points.")
@click.option("--strict", is_flag=True, help="Exit 2 when the comparison is inconclusive.")
@click.option("--metric", "metrics", multiple=True, help="Gate this check. May be repeated.")
@report_options
def compare(
    baseline: str,
    candidate: str,
    tolerance: float | None,
    strict: bool,
    metrics: tuple[str, ...],
    formats: list[str],
    out: Path | None,
) -> None:
    """Compare the run CANDIDATE with the run BASELINE, on the cases that they share.

    With --tolerance, exit with the verdict. Reports go to --out, or the working directory.
    """
    with History(current_project()) as history:
        old, new = locate(history, baseline), locate(history, candidate)
    result = compare_runs(old, new, tolerance=tolerance, strict=strict, metrics=metrics)
    show(result.report, formats, out, Path())
    raise SystemExit(0 if tolerance is None else result.gate.exit_code)
