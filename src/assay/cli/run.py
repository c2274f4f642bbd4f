"""`assay run`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, cast

import click

from assay.cli.shared import (
    given,
    interruptible,
    leave_warnings_to_the_report,
    report_options,
    selection_options,
    show,
    show_group,
    tolerance_option,
)
from assay.core.errors import BaselineError, UsageError
from assay.core.limit_flags import parse_tolerance
from assay.core.policy import SETTLING_TRIALS

if TYPE_CHECKING:
    from assay.core.groups import Refusal
    from assay.workflows.catalog.run import Run
    from assay.workflows.eval import Eval
    from assay.workflows.groups.group import Group
    from assay.workflows.project.definition import EvalDefinition

_BARE_FLAGS = ("resume", "replay", "failed")
"""Without a value, these stand for True."""


@click.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("--all", "all_evals", is_flag=True, help="Run every eval of the project.")
@click.option(
    "--variant",
    metavar="KEY=VALUE",
    multiple=True,
    help="Only the variants with this value; a new KEY adds variants. May be repeated.",
)
@selection_options
@click.option(
    "--failed",
    metavar="[RUN]",
    is_flag=False,
    flag_value="",
    help="Only the cases that did not pass in RUN; by default, the eval's newest.",
)
@click.option("--label", metavar="TEXT", help="A few words to know this run by.")
@click.option("--repeats", type=int, metavar="N", help="Run every case N times.")
@click.option("--concurrency", type=int, metavar="N", help="Have at most N trials in flight.")
@click.option(
    "--baseline",
    metavar="WHICH",
    help="Compare with latest, main, git:REF, a run id or a record's folder.",
)
@click.option("--run-baseline", is_flag=True, help="Run the merge-base if it has no stored run.")
@tolerance_option
@click.option("--default-tolerance", type=float, help="The tolerance of a gate that has none.")
@click.option("--strict", is_flag=True, help="Exit 2 when the comparison is inconclusive.")
@click.option(
    "--stop-early",
    is_flag=True,
    help="Stop once the verdict is all but certain, and drop beaten variants.",
)
@click.option("--no-confirm", is_flag=True, help="Run no extra trials when the run looks worse.")
@click.option(
    "--settle",
    metavar="[TRIALS]",
    type=click.IntRange(1),
    is_flag=False,
    flag_value=SETTLING_TRIALS,
    help=f"Run extra trials until these cases pass or regress.  [default: {SETTLING_TRIALS}]",
)
@click.option(
    "--resume",
    metavar="[RUN_ID]",
    is_flag=False,
    flag_value="",
    help="Continue a run; by default, the eval's newest.",
)
@click.option(
    "--replay",
    metavar="[RUN]",
    is_flag=False,
    flag_value="",
    help="Answer unchanged model requests from a run; by default the baseline, else the newest.",
)
@click.option("--no-cache", is_flag=True, help="Ask the judges again.")
@click.option("--no-store", is_flag=True, help="Do not use the score store.")
@click.option("--max-cost", type=float, metavar="USD", help="Stop, resumably, at this cost.")
@click.option(
    "--dask",
    "executor",
    metavar="ADDRESS|local",
    help="Run the trials on a Dask cluster, or on all of this machine's cores.",
)
@report_options
def run(
    names: tuple[str, ...], all_evals: bool, formats: list[str], out: Path | None, **flags: Any
) -> None:
    """Run the evals NAME and their variants, and exit with the worst verdict."""
    from assay.config import current_project
    from assay.models.clients import watching_imports
    from assay.runner.loop import run_sync
    from assay.workflows.project.discovery import ProjectEvals

    if all_evals and names:
        raise UsageError("--all runs every eval. Leave it out, or leave out the names.")
    with watching_imports(flags["replay"] is not None):
        project = ProjectEvals(current_project())
    leave_warnings_to_the_report()
    if all_evals or len(names) > 1:
        from assay.workflows.groups.running import choose_evals, run_group

        evals, refused = choose_evals(project, names)
        with interruptible() as interrupt:
            options = _options(flags, evals) | {"interrupt": interrupt}
            group = run_sync(run_group(evals, options, refused, is_all=all_evals))
        _end_group(group, formats, out)
    eval = project.find(names[0] if names else None)
    if eval.grid or flags["variant"]:
        from assay.workflows.groups.running import run_with_variants

        with interruptible() as interrupt:
            options = _options(flags, [eval]) | {"interrupt": interrupt}
            group = run_sync(run_with_variants(eval, options, "imports"))
        if not (names or group.refusals):
            group.refusals += _below_latest(group.runs)
        _end_group(group, formats, out)
    with interruptible() as interrupt:
        result = run_sync(cast("Eval", eval).run(**_options(flags, [eval]), interrupt=interrupt))
    show(result.report, formats, out, result.path)
    for refusal in () if names or result.gate.exit_code else _below_latest([result]):
        raise BaselineError(refusal.reason)
    raise SystemExit(result.gate.exit_code)


def _below_latest(runs: "list[Run]") -> "list[Refusal]":
    if all(run.experiment.rules.baseline != "latest" for run in runs):
        return []
    from assay.config import current_project
    from assay.workflows.groups.missing import only_eval_below_latest

    return only_eval_below_latest(current_project(), runs)


def _options(flags: dict[str, Any], evals: "list[EvalDefinition]") -> Any:
    texts, gated = flags["tolerances"], [eval.gate.metrics for eval in evals]
    tolerance, *others = (parse_tolerance(texts, metrics) for metrics in gated or [("pass",)])
    if any(other != tolerance for other in others):
        raise UsageError("These evals gate different metrics. Give each tolerance as NAME=VALUE.")
    options = given(flags | {"tolerances": None, "tolerance": tolerance})
    return options | {name: True for name in _BARE_FLAGS if options.get(name) == ""}


def _end_group(group: "Group", formats: list[str], out: Path | None) -> NoReturn:
    show_group(group, formats, out)
    raise SystemExit(group.gate.exit_code)
