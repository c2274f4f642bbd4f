"""Checks of a ranked list of retrieved documents against the relevant ones in `expected`."""

from typing import Any

from msgspec import UNSET

from assay.core.errors import EvaluatorError, UsageError
from assay.core.fields import dig
from assay.core.jsonform import as_text, preview, to_json
from assay.core.trials import Verdict, fail, skip
from assay.evaluators.evaluator import Evaluator
from assay.evaluators.fields import field_check, parsed

_NOTHING_RELEVANT = "The case lists no relevant document."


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
    _check_settings("recall_at_k", k, threshold)

    def check(output: Any, expected: Any) -> Verdict:
        relevant, ranking = _relevant(expected, key), _ranking(output, key, k)
        if not relevant:
            return skip(_NOTHING_RELEVANT)
        if ranking is None:
            return _not_a_ranking(output, key)
        missing = sorted(relevant.difference(ranking))
        score = (len(relevant) - len(missing)) / len(relevant)
        reason = f"The first {k} lack {preview(missing)}." if missing else None
        return Verdict("pass" if score >= threshold else "fail", score, reason)

    name = name or f"recall@{k}"
    return field_check(check, "recall_at_k", field, name, k=k, threshold=threshold, key=key)


def mrr(
    field: str | None = None,
    *,
    k: int | None = None,
    threshold: float = 0.5,
    key: str = "id",
    name: str | None = None,
) -> Evaluator:
    """Scores 1 / the rank of the first relevant document, or 0 if none is in the first `k`."""
    _check_settings("mrr", 1 if k is None else k, threshold)

    def check(output: Any, expected: Any) -> Verdict:
        relevant, ranking = _relevant(expected, key), _ranking(output, key, k)
        if not relevant:
            return skip(_NOTHING_RELEVANT)
        if ranking is None:
            return _not_a_ranking(output, key)
        rank = next((place for place, found in enumerate(ranking, 1) if found in relevant), None)
        score = 1 / rank if rank else 0.0
        reason = f"The first relevant document is at rank {rank}."
        if rank is None:
            reason = f"None of the first {len(ranking)} is relevant."
        return Verdict("pass" if score >= threshold else "fail", score, reason)

    return field_check(check, "mrr", field, name or "mrr", k=k, threshold=threshold, key=key)


def _check_settings(kind: str, k: int, threshold: float) -> None:
    if type(k) is not int or k < 1:
        raise UsageError(f"The k of {kind}() is a whole number, 1 or more, not {k!r}.")
    if not isinstance(threshold, int | float) or not 0 <= threshold <= 1:
        raise UsageError(f"The threshold of {kind}() is from 0 to 1, not {threshold!r}.")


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


def _not_a_ranking(output: Any, key: str) -> Verdict:
    return fail(f"The output is not a list of ids, or of objects with {key!r}: {preview(output)}")
