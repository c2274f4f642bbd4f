"""Writes cases to JSONL: a whole dataset's, or one from a recorded trial."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec import UNSET

from assay.core.arguments import option
from assay.core.cases import Case
from assay.core.errors import DatasetError, did_you_mean
from assay.core.inline_data import restored
from assay.datasets import Dataset
from assay.datasets.editing import as_line, replacing
from assay.datasets.reading import Reading
from assay.stores.record import Record


def import_dataset(reading: Reading, target: Path, *, overwrite: bool = False) -> int:
    """Write every case as JSONL, or nothing if one has a problem. Returns how many."""
    if target.suffix.lower() not in (".jsonl", ".ndjson"):
        raise DatasetError(f"{target} must end in .jsonl.")
    if target.exists() and not overwrite:
        raise DatasetError(f"{target} exists. Choose another, or pass {option('overwrite', True)}.")
    count = 0

    def lines() -> Iterator[bytes]:
        nonlocal count
        for case in reading.cases(archived=True):
            count += 1
            yield f"{as_line(case.row())}\n".encode()
        if not count:
            raise DatasetError(f"{reading.source.label} has no cases to import.")

    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with replacing(target.resolve(), lines()):
            pass
    except OSError as error:
        raise DatasetError(f"{target} was not written: {error}") from error
    return count


def save_trial(
    record: Record,
    case_id: str,
    repeat: int,
    dataset: Dataset,
    *,
    id: str | None = None,
    expected: Any = UNSET,
    accept_output: bool = False,
    tags: Sequence[str] = (),
    split: str | None = None,
    note: str | None = None,
) -> Case:
    """Add a recorded trial's case to a dataset, with `from` leading back to the trial.

    It keeps its `expected`, unless one is given or `accept_output` takes the trial's output.
    """
    if accept_output and expected is not UNSET:
        raise DatasetError("Give an expected value or accept the trial's output, not both.")
    run_id = record.experiment.run_id
    case = next((case for case in record.cases() if case.id == case_id), None)
    if case is None:
        hint = did_you_mean(case_id, record.roster.ids[:5000])
        raise DatasetError(f"The run {run_id} has no case {case_id!r}.{hint}")
    trials = {trial.repeat: trial for trial in record.trials() if trial.case == case_id}
    if repeat not in trials:
        raise DatasetError(
            f"The run {run_id} has no repeat {repeat} of {case_id!r}. It has: {sorted(trials)}."
        )
    if accept_output:
        if not trials[repeat].checks:
            raise DatasetError(f"That trial gave no output to accept: {trials[repeat].error}")
        expected = restored(trials[repeat].whole_output)
    changes = {
        "id": id,
        "tags": [*dict.fromkeys((*case.tags, *tags))],
        "split": split,
        "note": note,
    }
    row = case.row() | {key: value for key, value in changes.items() if value}
    if expected is not UNSET:
        row["expected"] = expected
    return dataset.add(row | {"from": {"run": run_id, "case": case_id, "repeat": repeat}})
