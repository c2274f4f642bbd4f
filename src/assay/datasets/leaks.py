"""Keeps answers from the system under test, where a row has no `input` and so would be it."""

import re
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from typing import Any

from assay.core.arguments import passing
from assay.core.jsonform import preview
from assay.core.lazy import late_pattern
from assay.datasets.errors import RowError
from assay.datasets.keys import FIELDS, refuse_assertions, resembles

_ANSWER = late_pattern(r"expected|\b(answers?|ideal|ground ?truths?|solutions?)\b|^references?$")
_ANSWER_COLUMN = late_pattern(r"(outputs?|response|completion|target|label|gold)")
"""Further inside a row, these are more often the application's own words."""
_QUESTION = late_pattern(r"question|prompt|query|problem|instruction|text|context|choices")
_WRAPPERS = ("row", "vars")

Paths = str | list[str]
_EXPORTS: tuple[tuple[str, dict[str, str]], ...] = (
    ("Ragas", {"input": "user_input", "expected": "reference"}),
    ("Ragas", {"input": "user_input", "expected": "reference_contexts"}),
    ("Ragas", {"input": "question", "expected": "ground_truth"}),
    ("Ragas", {"input": "question", "expected": "ground_truths"}),
    ("HumanEval", {"id": "task_id", "input": "prompt", "expected": "canonical_solution"}),
    ("MT-Bench", {"id": "question_id", "input": "turns", "expected": "reference"}),
    ("LangSmith", {"input": "inputs", "expected": "outputs"}),
)
"""Those that have `input` already, as DeepEval's, Braintrust's and Langfuse's do, cannot leak."""


def refuse_leak(row: Mapping[Any, Any]) -> None:
    """Refuse a row that holds an answer, and say which mapping reads it rightly."""
    if are_plain(tuple(row)) and dict not in map(type, row.values()):
        return
    refuse_assertions(row)
    paths = dict(_paths(row))
    source, mapping = _known_export(row)
    answers = [path for path, is_answer in paths.items() if is_answer]
    if not mapping:
        slip = next((key for key in row if resembles(key) == "input"), None)
        if slip is not None:
            raise RowError(
                f"there is {slip!r} but no 'input'. Rename it, or {passing('Dataset', input=slip)}."
            )
        if not answers:
            return
        mapping = _likely_mapping(paths, answers)
    answer = answers[0] if answers else next(key for key in row if key in _listed(mapping))
    raise RowError(
        f"there is {answer!r} but no 'input', so the answer would leak into the input. "
        + (f"For {source}'s form, " if source else "Say which is which: for example, ")
        + f"{passing('Dataset', **mapping)}."
    )


def whole_row_notice(fields: Collection[Any]) -> str:
    """No list of names knows every answer, so the user is shown what the system gets."""
    return (
        f"A row with no 'input' goes to the target whole, with: {preview(list(fields), 600)}. "
        f"If one is an answer, {passing('Dataset', input='KEY', expected='KEY')}."
    )


@lru_cache(maxsize=4096)
def are_plain(keys: tuple[Any, ...]) -> bool:
    """Whether none looks like an answer or an export's. Cached, as most lines share keys."""
    refuse_assertions(keys)
    suspect = (holds_an_answer(key, column=True) or resembles(key) == "input" for key in keys)
    return not any(suspect) and not _known_export(dict.fromkeys(keys))[1]


@lru_cache(maxsize=4096)
def holds_an_answer(key: Any, *, column: bool = False) -> bool:
    words = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", str(key)).lower().strip()
    if _ANSWER.search(words) or resembles(key) in ("expected", "trajectory"):
        return True
    return column and (words == "checks" or bool(_ANSWER_COLUMN.fullmatch(words)))


def _paths(row: Mapping[Any, Any], above: str = "", depth: int = 0) -> Iterator[tuple[str, bool]]:
    """The row's parts, and whether each is an answer. An object is opened only if it has one."""
    for key, value in row.items():
        path = f"{above}{key}"
        if holds_an_answer(key, column=not above or above[:-1] in _WRAPPERS):
            yield path, True
            continue
        # Objects given in Python may hold themselves.
        opens = type(value) is dict and depth < 4
        inner = list(_paths(value, f"{path}.", depth + 1)) if opens else []
        yield from inner if any(is_answer for _, is_answer in inner) else [(path, False)]


def _known_export(row: Mapping[Any, Any]) -> tuple[str, Mapping[str, Paths]]:
    for source, mapping in _EXPORTS:
        if all(key in row for key in mapping.values()):
            return source, {field: _sole_member(row, key) for field, key in mapping.items()}
    # LangSmith's CSV has a column for each key of an example's inputs and outputs.
    inputs, outputs = ([k for k in row if str(k).startswith(p)] for p in ("input_", "output_"))
    if inputs and outputs:
        return "LangSmith", {"input": _one_or_all(inputs), "expected": _one_or_all(outputs)}
    return "", {}


def _sole_member(row: Mapping[Any, Any], key: str) -> str:
    value = row[key]
    return f"{key}.{next(iter(value))}" if type(value) is dict and len(value) == 1 else key


def _likely_mapping(paths: Collection[str], answers: list[str]) -> dict[str, Paths]:
    others = [path for path in paths if path not in answers and path not in FIELDS]
    if any(path.startswith("row.") for path in answers):  # The rest is Hugging Face's envelope.
        others = [path for path in others if path.startswith("row.")]
    questions = [path for path in others if _QUESTION.fullmatch(path.split(".")[-1].lower())]
    mapping = {"input": _one_or_all(questions or others or ["COLUMN"])}
    expected = [path for path in answers if resembles(path) not in ("checks", "trajectory")]
    return mapping | {"expected": expected[0]} if expected and "expected" not in paths else mapping


def _one_or_all(paths: list[str]) -> Paths:
    return paths[0] if len(paths) == 1 else paths


def _listed(mapping: Mapping[str, Paths]) -> list[str]:
    expected = mapping["expected"]
    return [expected] if isinstance(expected, str) else expected
