"""A sample as a spreadsheet to fill in, and labels read back from a file."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from msgspec import UNSET

from assay.core.errors import UsageError
from assay.core.experiments import Experiment
from assay.core.jsonform import as_text, preview
from assay.core.scores import Score
from assay.datasets.errors import RowError
from assay.datasets.layout import Layout, NoSuchColumnError, Rows
from assay.datasets.sources import FileSource
from assay.reports.csv_report import spreadsheet_cell
from assay.stores import Item
from assay.workflows.labelling.labels import Review, new_label

_SHOWN = ("input", "expected", "output")
_SUBJECTS = ("trial", "trace_id", "case", "id")
_LABELS = ("label", "passed", "value")
_TRIAL = re.compile(r"([^/]+)/(.*)#([0-9]{1,9})", re.DOTALL)
_ENCODED_TRIAL = re.compile(r"([^/]+)/%:(.*):([0-9]{1,9})")

FindRun = Callable[[str | None], tuple[Experiment, Review]]
"""From a row's run id, or None where it gives none."""


def write_sample(path: Path, items: Iterable[Item]) -> None:
    """The judge's verdicts are left out, since they would sway whoever labels."""
    if path.suffix.lower() != ".csv":
        raise UsageError(f"A sample is written as CSV. Name the file {path.stem}.csv.")
    try:
        # The byte-order mark tells Excel that it is UTF-8.
        with path.open("x", encoding="utf-8-sig", newline="") as file:
            table = csv.writer(file)
            table.writerow(["trial", *_SHOWN, "label", "comment"])
            for item in items:
                values = (
                    _trial_cell(item),
                    item.case.input,
                    item.case.expected,
                    item.trial.whole_output,
                )
                texts = ("" if value is UNSET else as_text(value) for value in values)
                table.writerow([*map(spreadsheet_cell, texts), "", ""])
    except FileExistsError:
        raise UsageError(f"{path} exists, and may hold labels. Name a new file.") from None
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}.") from error


def _trial_cell(item: Item) -> str:
    """It must come back as it was, so an id that a cell might change is percent-encoded."""
    name = item.trace_id
    if name.isprintable() and ";" not in name and spreadsheet_cell(name) == name:
        return name
    return f"{item.run_id}/%:{quote(item.case.id, safe='')}:{item.trial.repeat}"


def read_labels(
    path: Path, judge: str, find_run: FindRun, author: str | None, encoding: str | None = None
) -> list[Score]:
    """Every label of a file, or an error naming the first bad line. Blank labels are left out."""
    if not path.is_file():
        raise UsageError(f"There is no file of labels at {path}.")
    source = FileSource(str(path.resolve()))
    labels: dict[str, tuple[int, Score]] = {}
    for line, row in _rows(source, encoding):
        try:
            if (label := _label(_fields(row), judge, find_run, author)) is None:
                continue
            earlier, first = labels.setdefault(label.score_id, (line, label))
            if first.passed != label.passed:
                raise RowError(
                    f"{source.unit} {earlier} gives this trial the opposite label. Keep one, "
                    "or say whose each is in a column 'author'."
                )
        except UsageError as error:
            raise UsageError(f"{source.label}, {source.unit} {line}: {error}") from None
    if not labels:
        raise UsageError(
            f"{source.label} has no labels for {judge!r}. Write pass or fail in its 'label' column."
        )
    return [label for _, label in labels.values()]


def _rows(source: FileSource, encoding: str | None) -> Iterator[tuple[int, Any]]:
    """A table's header is found by the column that names each row's trial."""
    for subject in _SUBJECTS:
        layout = Layout(
            columns={"input": subject}, ignore=_SHOWN, encoding=encoding, caller="add_labels"
        )
        rows: Rows = source.rows(layout)
        first = next(rows, None)
        if first is None or not isinstance(first[1], NoSuchColumnError):
            yield from [first] if first else []
            yield from rows
            return
    raise UsageError(f"{source.label} needs a header with the columns 'label' and 'case'.")


def _fields(row: Any) -> dict[str, Any]:
    """A row by folded name, with None for what is blank."""
    if isinstance(row, RowError):
        raise row
    if not isinstance(row, dict):
        raise RowError(f'a label is like {{"case": "c1", "label": "pass"}}, not {preview(row)}.')
    return {
        str(name).strip().casefold(): (value.strip() or None) if isinstance(value, str) else value
        for name, value in row.items()
    }


def _text(fields: dict[str, Any], *names: str) -> str | None:
    return next((as_text(fields[n]) for n in names if fields.get(n) is not None), None)


def _label(
    fields: dict[str, Any], judge: str, find_run: FindRun, author: str | None
) -> Score | None:
    column = next((name for name in _LABELS if name in fields), None)
    if column is None:
        raise RowError(f"there is no 'label', only {preview(list(fields))}.")
    if column == "passed" and f"{judge}.status".casefold() in fields:
        raise RowError(
            "these are a run's rows, and 'passed' is the run's own verdict. Put people's labels "
            "in a column 'label'."
        )
    word = _text(fields, column)
    if word is None or (_text(fields, "judge") or judge).removeprefix("judge:") != judge:
        return None
    run_id, case, repeat = _subject(fields)
    run, review = find_run(run_id)
    trial, passed = review.trial(run, case, repeat), review.meaning(word)
    author, comment = _text(fields, "author") or author, _text(fields, "comment", "note")
    return new_label(run, judge, trial, passed, author=author, comment=comment)


def _subject(fields: dict[str, Any]) -> tuple[str | None, str, int | None]:
    """The run, the case and the repeat that a row names."""
    if trial := _text(fields, "trial", "trace_id"):
        if parts := _ENCODED_TRIAL.fullmatch(trial):
            return parts[1], unquote(parts[2]), int(parts[3])
        if (parts := _TRIAL.fullmatch(trial)) is None:
            raise RowError(f"the trial {preview(trial, 80)} is not of the form RUN/CASE#REPEAT.")
        return parts[1], parts[2], int(parts[3])
    case, repeat = _text(fields, "case", "id"), _text(fields, "repeat")
    if case is None:
        raise RowError("this label names no trial or case.")
    if repeat is not None and not re.fullmatch(r"[0-9]{1,9}(\.0+)?", repeat):
        raise RowError(f"repeat is a whole number from 0, not {preview(repeat, 60)}.")
    return _text(fields, "run", "run_id"), case, None if repeat is None else int(float(repeat))
