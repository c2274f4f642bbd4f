"""`assay dataset`."""

import functools
from collections.abc import Callable
from typing import Any

import click
from msgspec import UNSET

from assay.cli.dataset_sync import pull, push
from assay.cli.shared import all_of, print_line
from assay.config import current_project
from assay.core.arguments import parameter_name
from assay.core.jsonform import encode, preview
from assay.core.text import counted
from assay.datasets import Dataset
from assay.datasets.errors import RowError
from assay.datasets.jsonl import parse_json
from assay.datasets.leaks import whole_row_notice
from assay.datasets.sources import PREFIX, stem_of
from assay.workflows.catalog.run_catalog import find_record
from assay.workflows.datasets import describing, diffing, promptfoo, validating, writing
from assay.workflows.datasets.finding import find_dataset, jsonl_path

_SHOWN_NAMES = 20
_SHOWN_CHARACTERS = 600
_ARGUMENTS: dict[str, str] = {}
"""Dataset's, by the parameter that gives each."""


def _dataset_option(argument: str, flag: str = "", **settings: Any) -> Callable[[Any], Any]:
    parameter = parameter_name("Dataset", argument)
    _ARGUMENTS[parameter] = argument
    settings.setdefault("metavar", "COLUMN")
    return click.option(flag or f"--{argument}", parameter, **settings)


def _header(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> Any:
    text = ",".join(given)
    return int(text) if text.isdecimal() else text or None


_LAYOUT_OPTIONS = [
    _dataset_option("input", multiple=True, help="The input; repeat for several."),
    _dataset_option("expected", multiple=True, help="The expected value."),
    *(
        _dataset_option(field, help=f"The case's {field}.")
        for field in ("id", "checks", "tags", "split", "cluster", "trajectory", "note", "status")
    ),
    _dataset_option("ignore", multiple=True, help="A column to leave out."),
    _dataset_option("json_columns", "--json-column", multiple=True, help="A column of JSON."),
    _dataset_option("encoding", metavar="NAME", help="The file's encoding, such as cp1252."),
    _dataset_option("delimiter", metavar="TEXT", help="The character between cells."),
    _dataset_option("sheet", metavar="NAME", help="The workbook's sheet."),
    _dataset_option(
        "header",
        multiple=True,
        callback=_header,
        metavar="LINE|NAMES",
        help="The header's line, or the columns' names if there is no header.",
    ),
]
_as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def _takes_dataset(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the dataset that NAME and the layout options describe."""

    @functools.wraps(command)
    def with_dataset(name: str, **options: Any) -> None:
        layout = {
            _ARGUMENTS[key]: value[0] if isinstance(value, tuple) and len(value) == 1 else value
            for key, value in options.items()
            if key in _ARGUMENTS and value != ()
        }
        found = Dataset(find_dataset(current_project(), name), **layout)
        command(found, **{key: value for key, value in options.items() if key not in _ARGUMENTS})

    return all_of(click.argument("name"), *_LAYOUT_OPTIONS)(with_dataset)


@click.group(commands=[push, pull])
def dataset() -> None:
    """Check, describe, compare and convert datasets.

    NAME is an eval's name (its column mapping applies), a dataset's name or a path.
    """


@dataset.command()
@_as_json
@_takes_dataset
def validate(found: Dataset, as_json: bool) -> None:
    """List every problem with its line. Exits 1 if there is one."""
    result = validating.validate(found)
    if as_json:
        click.echo(encode(result))
    else:
        for problem in result.problems:
            print_line(problem.message)
        for warning in result.warnings:
            print_line(f"warning: {warning.message}")
        if result.whole_row_fields:
            print_line(whole_row_notice(result.whole_row_fields))
        archived = f", {result.archived:,} archived" if result.archived else ""
        problems = counted(len(result.problems), "problem") if result.problems else "no problems"
        if result.warnings:
            problems += f", {counted(len(result.warnings), 'warning')}"
        print_line(f"{result.dataset}: {counted(result.cases, 'valid case')}{archived}, {problems}")
    if result.problems:
        raise click.exceptions.Exit(1)


@dataset.command()
@_as_json
@_takes_dataset
def stats(found: Dataset, as_json: bool) -> None:
    """Count the cases, splits, tags and clusters, and show a sample case."""
    result = describing.stats(found)
    if as_json:
        click.echo(encode(result))
        return
    print_line(f"{result.dataset}: {counted(result.cases, 'case')}, version {result.version}")
    print_line(
        f"{result.with_expected:,} with expected, {result.with_trajectory:,} with a trajectory, "
        f"{result.with_checks:,} with checks, {result.archived:,} archived"
    )
    groups = {"split": result.splits, "tag": result.tags, "cluster": result.clusters}
    for noun, counts in groups.items():
        print_line(counted(len(counts), noun))
        for name, count in list(counts.items())[:_SHOWN_NAMES]:
            print_line(f"  {count:>7,}  {name}")
        if len(counts) > _SHOWN_NAMES:
            print_line(f"           and {len(counts) - _SHOWN_NAMES:,} more")
    if result.sample is not None:
        _print_sample(dict(result.sample))


def _print_sample(row: dict[str, Any]) -> None:
    def shown(value: Any) -> str:
        return preview(value, _SHOWN_CHARACTERS)

    print_line(f"A sample case, {row.pop('id')}")
    input = row.pop("input")
    if isinstance(input, dict) and input:
        # A field a line, so that a long one cannot hide an answer after it.
        print_line("  The target gets an object:")
        for key, value in input.items():
            print_line(f"    {key}: {shown(value)}")
    else:
        print_line(f"  The target gets: {shown(input)}")
    expected = f"expected: {shown(row.pop('expected'))}" if "expected" in row else "no expected"
    print_line(f"  The checks get {expected}")
    for key, value in row.items():
        print_line(f"    and in row, {key}: {shown(value)}")


@dataset.command()
@click.option("--against", default="HEAD", show_default=True, metavar="REF", help="A git ref.")
@_as_json
@_takes_dataset
def diff(found: Dataset, against: str, as_json: bool) -> None:
    """List the cases added, removed, archived or changed since a commit."""
    result = diffing.diff(found, against)
    if as_json:
        click.echo(encode(result))
        return
    groups = {
        "added": result.added,
        "removed": result.removed,
        "archived": result.archived,
        "changed": [f"{id} ({', '.join(keys)})" for id, keys in result.changed.items()],
    }
    counts = ", ".join(f"{len(ids):,} {change}" for change, ids in groups.items())
    print_line(f"{result.dataset} against {against}: {counts}, {result.unchanged:,} unchanged")
    for change, ids in groups.items():
        for id in ids:
            print_line(f"  {change:<8}  {id}")


@dataset.command("import")
@click.option("--to", metavar="NAME", help="A dataset's name or a path. Default: the file's name.")
@click.option("--force", "overwrite", is_flag=True, help="Replace the JSONL file if it exists.")
@_takes_dataset
def import_(found: Dataset, to: str | None, overwrite: bool) -> None:
    """Convert a dataset to JSONL, in datasets/. promptfoo's assertions become checks."""
    target = jsonl_path((to or found.name).removeprefix(PREFIX))
    path = current_project().root / target
    reading = promptfoo.ConvertingReading(found.reading())
    count = writing.import_dataset(reading, path, overwrite=overwrite)
    for line, losses in reading.not_imported.items():
        for loss in losses:
            print_line(str(reading.located(line, RowError(f"not carried over: {loss}"))))
    if reading.whole_row_fields:
        print_line(whole_row_notice(reading.whole_row_fields))
    print_line(f"Wrote {counted(count, 'case')} to {target}")
    if lost := len(reading.not_imported):
        print_line(
            f"What was not carried over is under {promptfoo.NOT_IMPORTED!r} in "
            f"{counted(lost, 'case')}, and is not checked. Write it as checks or evaluators."
        )
    if found.path and found.path.with_name(f"{stem_of(found.path)}.jsonl") == path != found.path:
        print_line(f"Move {found.path.name} away, so that the name {target.stem!r} means one file.")


@dataset.command("save-trial")
@click.argument("run")
@click.argument("case")
@click.option("--to", required=True, metavar="NAME", help="The dataset; created if need be.")
@click.option("--repeat", type=click.IntRange(min=0), default=0, help="Which trial, from 0.")
@click.option("--id", help="The new case's id. Default: the recorded one.")
@click.option("--expected", metavar="TEXT", help="Its expected text.")
@click.option("--expected-json", metavar="JSON", help="Its expected value, as JSON.")
@click.option("--accept-output", is_flag=True, help="Expect what the trial gave.")
@click.option("--tag", "tags", multiple=True, help="A tag to add.")
@click.option("--split", help="Its split.")
@click.option("--note", help="Why it was saved.")
def save_trial(
    run: str,
    case: str,
    to: str,
    repeat: int,
    expected: str | None,
    expected_json: str | None,
    **details: Any,
) -> None:
    """Add CASE of the recorded RUN to a dataset, as a new case."""
    if expected is not None and expected_json is not None:
        raise click.UsageError("Give --expected or --expected-json, not both.")
    try:
        value = UNSET if expected_json is None else parse_json(expected_json)
    except RowError as error:
        raise click.BadParameter(str(error), param_hint="--expected-json") from None
    project = current_project()
    target = find_dataset(project, to, may_be_new=True)
    value = value if expected is None else expected
    record = find_record(project, run)
    saved = writing.save_trial(record, case, repeat, target, expected=value, **details)
    print_line(f"Added {saved.id} to {target.reading().source.label}")
