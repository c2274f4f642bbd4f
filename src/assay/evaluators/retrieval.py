"""Checks of a ranked list of retrieved documents against the relevant ones in `expected`."""

from collections.abc import Callable
from typing import Any

from msgspec import UNSET

from assay.core.errors import EvaluatorError, UsageError
from assay.core.fields import dig
from assay.core.jsonform import as_text, preview, to_json
from assay.core.trials import Verdict, fail, skip
from assay.evaluators.evaluator import Evaluator
from assay.evaluators.fields import field_check, parsed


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


def _recall(ranking: list[str], relevant: set[str]) -> tuple[float, str | None]:
    missing = sorted(relevant.difference(ranking))
    reason = f"The first {len(ranking)} lack {preview(missing)}." if missing else None
    return (len(relevant) - len(missing)) / len(relevant), reason


def _reciprocal_rank(ranking: list[str], relevant: set[str]) -> tuple[float, str | None]:
    for rank, found in enumerate(ranking, 1):
        if found in relevant:
            return 1 / rank, f"The first relevant document is at rank {rank}."
    return 0.0, f"None of the first {len(ranking)} is relevant."


def _ranking_check(
    measure: Callable[[list[str], set[str]], tuple[float, str | None]],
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
        score, reason = measure(ranking, relevant)
        return Verdict("pass" if score >= threshold else "fail", score, reason)

    return field_check(check, kind, field, name, k=k, threshold=threshold, key=key)


def _relevant(expected: Any, key: str) -> set[str]:
    listed = parsed(expected)
    ids = _ids(listed if isinstance(listed, list) else [expected], key)
    if ids is None:
        raise EvaluatorError(
            f"`expected` must be the relevant document's id, or a list of them: {preview(expected)}"
        )
    return set(ids)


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
