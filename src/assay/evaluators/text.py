"""Checks of an output's text."""

import re
from collections.abc import Callable
from typing import Any

from assay.core.errors import EvaluatorError, UsageError
from assay.core.jsonform import as_text, preview
from assay.core.lazy import late_pattern
from assay.core.trials import PASSED, Verdict, fail
from assay.evaluators.evaluator import Evaluator
from assay.evaluators.fields import field_check
from assay.evaluators.reading import normal, plain_text, text_of

_NO_OUTPUT = fail("The output is null.")
_MAX_FUZZY_LENGTH = 100_000
"""Comparing takes the product of two lengths, which may be at most the square of this."""
_STRAIGHT_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
_SET_OR_LITERALS = late_pattern(r"(\[(?:\\.|[^\]\\])*+\]?)|(?:\\.|[^\[\\])++", re.DOTALL)


def contains(
    *needles: str, field: str | None = None, case: bool = False, name: str | None = None
) -> Evaluator:
    """Passes when the text has every needle: those given, else `expected` (text or a list).

    Letter case and the curl of quotes are ignored unless `case` is true. White space at an end of
    `expected` stands for the edge of a word.
    """
    fold = str if case else _folded

    def look_for(output: Any, expected: Any) -> Verdict:
        if type(output) is str and type(expected) is str and output.isascii():
            # Plain text has no thinking and no escapes, so it is read as it is.
            plain = "<" not in output and "[" not in output and "\\" not in output
            if plain and expected and expected in output:
                return PASSED
        return verdict(output, _needles(expected), _has_words)

    def look_for_given(output: Any) -> Verdict:
        return verdict(output, given, str.__contains__)

    def verdict(output: Any, needles: list[str], has: Callable[[str, str], bool]) -> Verdict:
        if output is None:
            return _NO_OUTPUT
        text = text_of(output)
        folded = fold(text)
        missing = [preview(needle, 80) for needle in needles if not has(folded, fold(needle))]
        return fail(f"{', '.join(missing)} not found in {preview(text)}") if missing else PASSED

    try:
        given = [text for needle in needles for text in _needles(needle)]
    except EvaluatorError as error:
        raise UsageError(str(error)) from None
    check = look_for_given if given else look_for
    return field_check(check, "contains", field, name, needles=given, case=case)


def _needles(value: Any) -> list[str]:
    items = value if isinstance(value, list | tuple) else [value]
    needles = [plain_text(as_text(item)) for item in items if isinstance(item, str | int | float)]
    if not items or len(needles) < len(items) or not all(needles):
        raise EvaluatorError(
            f"contains needs text to look for, or a list of texts, not {preview(value)}."
        )
    return needles


def _has_words(text: str, needle: str) -> bool:
    words = needle.strip()
    if needle in text:
        return True
    if words in ("", needle):
        return False
    before = r"(?<!\w)" if needle[0].isspace() else ""
    after = r"(?!\w)" if needle[-1].isspace() else ""
    return re.search(before + re.escape(words) + after, text) is not None


def _folded(text: str) -> str:
    return text.lower() if text.isascii() else text.casefold().translate(_STRAIGHT_QUOTES)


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
        options = expected if isinstance(expected, list) else [expected]
        if expected is None or not options:
            raise EvaluatorError(f"fuzzy needs text in `expected`, not {preview(expected)}.")
        if output is None:
            return _NO_OUTPUT
        text = _squeezed(output)
        score = round(max(_similarity(text, _squeezed(one)) for one in options), 12)
        if score >= threshold:
            return Verdict("pass", score)
        reason = (
            f"{preview(text_of(output))} is {score:.2f} like {preview(expected)}, under {threshold}"
        )
        return Verdict("fail", score, reason)

    return field_check(check, "fuzzy", field, name, threshold=threshold).scoring()


def _squeezed(value: Any) -> str:
    return " ".join(_folded(text_of(value)).split())


def _similarity(text: str, wanted: str) -> float:
    from rapidfuzz.distance.Indel import normalized_similarity

    if text == wanted:
        return 1.0
    if len(text) * len(wanted) > _MAX_FUZZY_LENGTH**2:
        raise EvaluatorError(
            f"fuzzy cannot compare {len(text):,} characters with {len(wanted):,}: its limit is "
            f"{_MAX_FUZZY_LENGTH:,} with {_MAX_FUZZY_LENGTH:,}, or the same product. Compare a "
            "part, with field=."
        )
    return normalized_similarity(text, wanted)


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
        if compiled.search(text := text_of(output)):
            return PASSED
        return fail(f"/{compiled.pattern}/ does not match {preview(text)}")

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
        # A set is left alone, since another character at an end of a range is another range.
        return re.compile(_SET_OR_LITERALS.sub(lambda m: m[1] or normal(m[0]), pattern), flags)
    except re.error as error:
        raise EvaluatorError(f"/{pattern}/ is not a regular expression: {error}.") from error
