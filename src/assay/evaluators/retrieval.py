"""Checks of a ranked list of retrieved documents against the relevant ones in `expected`."""

import ast
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from math import inf, log2
from typing import Any

from msgspec import UNSET

from assay.core.errors import EvaluatorError, UsageError
from assay.core.fields import dig
from assay.core.jsonform import as_text, preview, to_json
from assay.core.trials import Verdict, fail, skip
from assay.evaluators.evaluator import Evaluator
from assay.evaluators.fields import field_check, parsed

Grades = dict[str, float]
"""The relevant documents, by id. Every grade is above 0."""

_SEPARATOR = re.compile(r"[|,;\n]")


def recall_at_k(
    k: int,
    field: str | None = None,
    *,
    threshold: float = 1.0,
    key: str = "id",
    name: str | None = None,
) -> Evaluator:
    """Scores the share of the relevant documents that are among the first `k` retrieved.

    A document is an id, or an object whose field `key` is one.
    """
    if k is None:
        raise UsageError("recall_at_k() needs k, the number of documents that count.")
    return _ranking_check(_recall, "recall_at_k", field, name or f"recall@{k}", k, threshold, key)


def mrr(
    field: str | None = None,
    *,
    k: int | None = None,
    threshold: float = 0.5,
    key: str = "id",
    name: str | None = None,
) -> Evaluator:
    """Scores 1 / the rank of the first relevant document, or 0 if none is in the first `k`."""
    return _ranking_check(_reciprocal_rank, "mrr", field, name or "mrr", k, threshold, key)


def ndcg(
    k: int,
    field: str | None = None,
    *,
    threshold: float = 0.5,
    key: str = "id",
    name: str | None = None,
) -> Evaluator:
    """Scores the discounted gain of the first `k` retrieved, as a share of the best possible.

    `expected` may map ids to grades, which are the gains. In a list, each has the grade 1.
    """
    if k is None:
        raise UsageError("ndcg() needs k, the number of documents that count.")
    measure = partial(_normalised_gain, k=k)
    return _ranking_check(measure, "ndcg", field, name or f"ndcg@{k}", k, threshold, key)


def _normalised_gain(ranking: list[str], relevant: Grades, k: int) -> tuple[float, str | None]:
    unseen = dict(relevant)  # A document that is retrieved twice gains once.
    gain = _discounted(unseen.pop(found, 0.0) for found in ranking)
    score = round(gain / _discounted(sorted(relevant.values(), reverse=True)[:k]), 12)
    held = f"{len(relevant) - len(unseen)} of the {len(relevant)} relevant documents"
    reason = f"The first {len(ranking)} hold {held}."
    return score, reason if score < 1 else None


def _discounted(gains: Iterable[float]) -> float:
    return sum(gain / log2(rank + 1) for rank, gain in enumerate(gains, 1))


def _recall(ranking: list[str], relevant: Grades) -> tuple[float, str | None]:
    missing = sorted(relevant.keys() - ranking)
    reason = f"The first {len(ranking)} lack {preview(missing)}." if missing else None
    return (len(relevant) - len(missing)) / len(relevant), reason


def _reciprocal_rank(ranking: list[str], relevant: Grades) -> tuple[float, str | None]:
    for rank, found in enumerate(ranking, 1):
        if found in relevant:
            return 1 / rank, f"The first relevant document is at rank {rank}."
    return 0.0, f"None of the first {len(ranking)} is relevant."


def _ranking_check(
    measure: Callable[[list[str], Grades], tuple[float, str | None]],
    kind: str,
    field: str | None,
    name: str,
    k: int | None,
    threshold: float,
    key: str,
) -> Evaluator:
    if k is not None and (type(k) is not int or k < 1):
        raise UsageError(f"The k of {kind}() is a whole number, 1 or more, not {k!r}.")
    if not isinstance(threshold, int | float) or not 0 <= threshold <= 1:
        raise UsageError(f"The threshold of {kind}() is from 0 to 1, not {threshold!r}.")

    def check(output: Any, expected: Any) -> Verdict:
        relevant, ranking = _relevant(expected, key), _ranking(output, key, k)
        if not relevant:
            return skip("The case lists no relevant document.")
        if ranking is None:
            return fail(
                f"The output is no list of ids, or of objects with {key!r}: {preview(output)}"
            )
        _refuse_joined_ids(expected, relevant, ranking)
        score, reason = measure(ranking, relevant)
        return Verdict("pass" if score >= threshold else "fail", score, reason)

    return field_check(check, kind, field, name, k=k, threshold=threshold, key=key).scoring()


def _relevant(expected: Any, key: str) -> Grades:
    given = parsed(expected)
    if isinstance(given, str) and given.lstrip().startswith(("[", "{", "(")):
        # As pandas writes a list or a dict into a cell.
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            given = ast.literal_eval(given.strip())
    if isinstance(given, Mapping) and dig(given, key) is UNSET:
        ids, grades = _ids(list(given), key), to_json(list(given.values()))
    else:
        many = isinstance(given, list | tuple | set | frozenset)
        ids = _ids(
            list(given) if many else [given if isinstance(given, Mapping) else expected], key
        )
        grades = [1] * len(ids or ())
    if ids is None or not all(isinstance(x, int | float) and 0 <= x < inf for x in grades):
        raise EvaluatorError(
            "`expected` must be the relevant document's id, a list of them, or an object that maps "
            f"ids to grades of 0 or more: {preview(expected)}"
        )
    # A blank cell of a table names no document.
    return {id: float(grade) for id, grade in zip(ids, grades, strict=True) if grade and id.strip()}


def _refuse_joined_ids(expected: Any, relevant: Grades, ranking: list[str]) -> None:
    """An id may hold a separator too, so it is several only where a part of it was retrieved."""
    if not isinstance(expected, str) or expected not in relevant or expected in ranking:
        return
    parts = [part.strip() for part in _SEPARATOR.split(expected)]
    if len(parts) > 1 and not set(parts).isdisjoint(ranking):
        raise EvaluatorError(
            f"`expected` is the one id {preview(expected)}, but it seems to join several. "
            f"Write them as a list: {preview(parts)}"
        )


def _ranking(output: Any, key: str, k: int | None) -> list[str] | None:
    listed = parsed(output.tolist() if hasattr(output, "tolist") else output)
    return _ids(list(listed[:k]), key) if isinstance(listed, list | tuple) else None


def _ids(documents: list[Any], key: str) -> list[str] | None:
    """As text, because the id 7 from a database is "7" in a spreadsheet."""
    ids = []
    for document in documents:
        inner = dig(document, key)
        found = to_json(document if inner is UNSET else inner)
        if not isinstance(found, str | int):
            return None
        ids.append(as_text(found))
    return ids
