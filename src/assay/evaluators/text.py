"""Checks of an output's text."""

import re
from typing import Any

from assay.core.errors import EvaluatorError, UsageError
from assay.core.jsonform import as_text, preview
from assay.core.trials import PASSED, Verdict, fail
from assay.evaluators.evaluator import Evaluator
from assay.evaluators.fields import field_check

_NO_OUTPUT = fail("The output is null.")


def contains(
    *needles: str, field: str | None = None, case: bool = False, name: str | None = None
) -> Evaluator:
    """Passes when the text has every needle: those given, else `expected` (text or a list).

    Letter case is ignored unless `case` is true.
    """

    def look_for(output: Any, expected: Any) -> Verdict:
        wanted = [expected] if type(expected) is str and expected else _needles(expected)
        if output is None:
            return _NO_OUTPUT
        text = as_text(output)
        for needle in wanted:
            if needle not in text and (case or needle.casefold() not in text.casefold()):
                return _lacks(text, wanted, case)
        return PASSED

    def look_for_given(output: Any) -> Verdict:
        return look_for(output, given)

    try:
        given = [text for needle in needles for text in _needles(needle)]
    except EvaluatorError as error:
        raise UsageError(str(error)) from None
    check = look_for_given if given else look_for
    return field_check(check, "contains", field, name, needles=given, case=case)


def _needles(value: Any) -> list[str]:
    items = value if isinstance(value, list | tuple) else [value]
    if not items or not all(isinstance(item, str | int | float) and item != "" for item in items):
        raise EvaluatorError(
            f"contains needs text to look for, or a list of texts, not {preview(value)}."
        )
    return [as_text(item) for item in items]


def _lacks(text: str, needles: list[str], case: bool) -> Verdict:
    fold = str if case else str.casefold
    missing = [preview(needle, 80) for needle in needles if fold(needle) not in fold(text)]
    return fail(f"{', '.join(missing)} not found in {preview(text)}")


def fuzzy(
    threshold: float = 0.8, field: str | None = None, *, name: str | None = None
) -> Evaluator:
    """Passes when the text's similarity to `expected`, or to one of a list, reaches `threshold`.

    Similarity is the share of characters that both texts have in order, from 0 to 1. Letter case
    and runs of white space are ignored.
    """
    if not isinstance(threshold, int | float) or not 0 <= threshold <= 1:
        raise UsageError(f"The threshold of fuzzy is from 0 to 1, not {threshold!r}.")

    def check(output: Any, expected: Any) -> Verdict:
        from rapidfuzz.distance.Indel import normalized_similarity

        options = expected if isinstance(expected, list) else [expected]
        if expected is None or not options:
            raise EvaluatorError(f"fuzzy needs text in `expected`, not {preview(expected)}.")
        if output is None:
            return _NO_OUTPUT
        text = _squeezed(output)
        score = round(max(normalized_similarity(text, _squeezed(one)) for one in options), 12)
        if score >= threshold:
            return Verdict("pass", score)
        reason = f"{preview(output)} is {score:.2f} like {preview(expected)}, under {threshold}"
        return Verdict("fail", score, reason)

    return field_check(check, "fuzzy", field, name, threshold=threshold)


def _squeezed(value: Any) -> str:
    return " ".join(as_text(value).casefold().split())


def regex(
    pattern: str | re.Pattern[str] | None = None,
    field: str | None = None,
    *,
    flags: int = 0,
    name: str | None = None,
) -> Evaluator:
    """Passes when the pattern, or else the one in `expected`, matches anywhere in the text."""

    def search(output: Any, expected: Any) -> Verdict:
        compiled = expected if isinstance(expected, re.Pattern) else _compile(expected, flags)
        if output is None:
            return _NO_OUTPUT
        if compiled.search(as_text(output)):
            return PASSED
        return fail(f"/{compiled.pattern}/ does not match {preview(output)}")

    def search_given(output: Any) -> Verdict:
        return search(output, given)

    if pattern is None:
        return field_check(search, "regex", field, name, flags=int(flags)).interruptible()
    try:
        given = pattern if isinstance(pattern, re.Pattern) else _compile(pattern, flags)
    except EvaluatorError as error:
        raise UsageError(str(error)) from None
    settings = {"pattern": given.pattern, "flags": given.flags}
    return field_check(search_given, "regex", field, name, **settings).interruptible()


def _compile(pattern: Any, flags: int) -> re.Pattern[str]:
    if not isinstance(pattern, str) or not pattern:
        raise EvaluatorError(f"regex needs a pattern, not {preview(pattern)}.")
    try:
        return re.compile(pattern, flags)
    except re.error as error:
        raise EvaluatorError(f"/{pattern}/ is not a regular expression: {error}.") from error
