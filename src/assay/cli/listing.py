"""`assay list`."""

import heapq
import time
from itertools import islice, zip_longest

import click

from assay.cli.shared import print_table
from assay.config import Project, current_project
from assay.core.errors import DatasetError, UsageError
from assay.core.experiments import Experiment
from assay.reports.run_marks import about, commit, mark_of
from assay.reports.text import clip
from assay.workflows.catalog.current import baselines_first
from assay.workflows.catalog.run_catalog import RunCatalog
from assay.workflows.project.definition import EvalDefinition
from assay.workflows.project.discovery import ProjectEvals, find_eval

_ABOUT = ("NOTE", "LABEL", "BRANCH", "MODELS")
_MAX_CELL = 60


@click.command("list")
@click.argument("name", required=False)
@click.option("--limit", type=click.IntRange(1), default=20, help="Show at most this many runs.")
def listing(name: str | None, limit: int) -> None:
    """Show each eval with its cases and last verdict, or the runs of the eval NAME."""
    project = current_project()
    if name is not None:
        _list_runs(project, name, limit)
        return
    evals, rows = ProjectEvals(project), []
    if not evals.defined:
        evals.require_all()
    problems = list(map(str, evals.problems.values()))
    catalog = RunCatalog(project, scores=False)
    for eval in evals.defined:
        cases = _cases(eval, problems)
        for one in eval.variants() or [eval]:
            last = catalog.current(one.name)
            rows.append([one.name, cases, *(_cells(catalog, last) if last else ["never"])])
    _print(["EVAL", "CASES", "LAST RUN", "VERDICT", "PASS RATE", "STARTED", *_ABOUT], rows)
    if problems:
        raise UsageError("\n".join(problems))


def _list_runs(project: Project, name: str, limit: int) -> None:
    try:
        eval = find_eval(project, name)
        scores, variants = eval.scores, [variant.name for variant in eval.variants()]
    except UsageError:
        # A pytest session has runs, and no definition.
        if not any(RunCatalog(project, scores=False).local(name)):
            raise
        scores, variants = None, []
    with RunCatalog(project, scores) as catalog:
        merged = heapq.merge(*map(catalog.runs, [name, *variants]), key=lambda r: -r.started_at)
        runs = baselines_first(list(islice(merged, limit + 1)))[:limit]
    if not runs:
        click.echo(f"No runs yet. Start one with: assay run {name}")
        return
    header = ["RUN", "VERDICT", "PASS RATE", "STARTED", "COMMIT", "ORIGIN", "VARIANT", *_ABOUT]
    _print(header, [_cells(catalog, r, commit(r), r.origin, _variant(r)) for r in runs])


def _print(header: list[str], rows: list[list[str]]) -> None:
    """What describes a run has a column only if some run has it."""
    columns = zip_longest(header, *rows, fillvalue="")
    kept = [x for x in columns if x[0] not in ("VARIANT", *_ABOUT) or any(x[1:])]
    print_table(list(zip(*kept, strict=True)))


def _variant(run: Experiment) -> str:
    return run.variant.name if run.variant else ""


def _cases(eval: EvalDefinition, problems: list[str]) -> str:
    try:
        return str(len(eval.dataset))
    except DatasetError as error:
        problems.append(str(error))
        return "?"


def _cells(catalog: RunCatalog, run: Experiment, *more: str) -> list[str]:
    mark = mark_of(run, catalog.is_live(run))
    started = time.strftime("%Y-%m-%d %H:%M", time.localtime(run.started_at))
    texts = (clip(text, _MAX_CELL) for text in (", ".join(mark.notes), *about(run)))
    return [run.run_id, mark.verdict, mark.rate, started, *more, *texts]
