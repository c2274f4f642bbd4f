"""Lists a dataset's problems, and what looks like a mistake in it."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import Any

from msgspec import UNSET, Struct

from assay.core.cases import Case
from assay.core.errors import DatasetError
from assay.datasets import Dataset
from assay.datasets.errors import RowError
from assay.datasets.leaks import holds_an_answer
from assay.datasets.reading import Reading
from assay.datasets.rows import loosely
from assay.evaluators.case_checks import require_runnable

_LONGEST_LABEL = 60
_BETWEEN_WORDS = re.compile(r"(?<=[^\W\d_])[\s_-]+(?=[^\W\d_])")


class Finding(Struct, frozen=True, gc=False):
    line: int
    """0 for the file as a whole."""
    message: str
    """It starts with the file and the line."""


class Validation(Struct, frozen=True, kw_only=True):
    dataset: str
    cases: int
    archived: int
    problems: list[Finding]
    """Each would stop a run."""
    warnings: list[Finding]
    whole_row_fields: list[str]
    """What the target gets from the rows that have no `input`, and so are it."""


def validate(dataset: Dataset) -> Validation:
    """Every problem of the whole file, where a run would stop at the first."""
    reading = dataset.reading()
    problems, statuses = [], Counter[str]()
    warnings: dict[str, list[int]] = {}
    hashes: set[str] = set()
    any_expected = False
    spellings: dict[tuple[str, str], str] = {}
    for line, case in reading.entries():
        try:
            if isinstance(case, RowError):
                raise case
            require_runnable(case)
        except RowError as error:
            problems.append(Finding(line, str(reading.located(line, error))))
            continue
        statuses[case.status] += 1
        if case.status == "active":
            for message in chain(_likely_mistakes(case, hashes), _respellings(case, spellings)):
                warnings.setdefault(message, []).append(line)
            hashes.add(case.case_hash)
            any_expected = any_expected or case.expected is not UNSET
    if not problems and (dataset.selection or not statuses["active"]):
        try:
            len(dataset)
        except DatasetError as error:
            problems.append(Finding(0, str(error)))
    if not any_expected:
        warnings.pop(_NO_EXPECTED, None)
    return Validation(
        dataset=reading.source.label,
        cases=statuses["active"],
        archived=statuses["archived"],
        problems=problems,
        warnings=[_warning(reading, message, lines) for message, lines in warnings.items()],
        whole_row_fields=list(map(str, reading.whole_row_fields)),
    )


_NO_EXPECTED = "there is no 'expected', though other cases have one"


def _likely_mistakes(case: Case, earlier_hashes: set[str]) -> Iterator[str]:
    if case.case_hash in earlier_hashes:
        yield "the input and 'expected' repeat an earlier case's, so it counts twice"
    if type(case.input) is str and not case.input.strip():
        yield "the input is empty"
    for key in filter(holds_an_answer, case.input) if type(case.input) is dict else ():
        yield f"the input has the key {key!r}, so the system may be handed its answer"
    if case.expected is UNSET and not case.checks:
        yield _NO_EXPECTED
    elif type(case.expected) is str and case.expected != case.expected.strip():
        yield "'expected' starts or ends with white space"


def _respellings(case: Case, spellings: dict[tuple[str, str], str]) -> Iterator[str]:
    named = [("tag", tag) for tag in case.tags] + [("split", case.split), ("cluster", case.cluster)]
    for field, label in chain(named, _labels_in(case.expected, "expected")):
        if label and label.strip():
            key = field, _BETWEEN_WORDS.sub(" ", loosely(label))
            if (first := spellings.setdefault(key, label)) != label:
                yield f"the {field} {label!r} is also spelt {first!r}"


def _labels_in(value: Any, path: str) -> Iterator[tuple[str, str]]:
    """The texts in an expected value that are short enough to be a class, each with its place."""
    if isinstance(value, str) and len(value) <= _LONGEST_LABEL:
        yield f"{path} value", value
    elif isinstance(value, dict):
        for key, part in value.items():
            yield from _labels_in(part, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from _labels_in(item, path)


def _warning(reading: Reading, message: str, lines: list[int]) -> Finding:
    others = ", ".join(map(str, lines[1:6])) + (f" and {len(lines) - 6:,} more" * (len(lines) > 6))
    also = f" (also {others})" if others else ""
    return Finding(lines[0], str(reading.located(lines[0], RowError(f"{message}{also}."))))
