"""Reads what an evaluator returned, or raised, as a verdict."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

from assay.core.failures import blamed_line, describe_failure, is_infrastructure, message_of
from assay.core.jsonform import as_text
from assay.core.redaction import redact
from assay.core.trials import FAILED, PASSED, Verdict, fail

PASS_MARK = 0.5
_ALLOWED = (
    'Return True or False, a score from 0 to 1, {"passed": …, "score": …, "reason": …} '
    "or skip(reason)."
)


def to_verdict(value: Any) -> Verdict:
    """Anything but the allowed forms is an `error`: truthiness would pass "FAIL"."""
    if value is True:
        return PASSED
    if value is False:
        return FAILED
    if type(value) is Verdict:
        return value
    try:
        verdict = _read(value)
    except Exception:
        verdict = None
    if verdict is None:
        shown = message_of(value, repr)[:200] or f"a {type(value).__name__}"
        return Verdict("error", reason=f"The evaluator returned {shown}. {_ALLOWED}")
    return verdict


def _read(value: Any) -> Verdict | None:
    if isinstance(value, Mapping):
        return _from_parts(value.get("passed"), value.get("score"), value.get("reason"))
    plain = _plain(value)
    if isinstance(plain, bool):
        return PASSED if plain else FAILED
    return _from_parts(None, plain, None)


def verdict_of_exception(error: BaseException) -> Verdict:
    if isinstance(error, AssertionError):
        return fail(message_of(error) or f"An assert failed at {blamed_line(error)}.")
    return Verdict("error", reason=describe_failure(error), infrastructure=is_infrastructure(error))


def _plain(value: Any) -> Any:
    """NumPy's scalars as Python's."""
    return value.item() if getattr(value, "shape", None) == () else value


def _from_parts(passed: Any, score: Any, reason: Any) -> Verdict | None:
    passed, score = _plain(passed), _plain(score)
    if score is not None and not (isinstance(score, Real) and 0 <= float(score) <= 1):
        return None
    if passed is None and score is not None:
        passed = float(score) >= PASS_MARK
    if not isinstance(passed, bool):
        return None
    return Verdict(
        "pass" if passed else "fail",
        float(passed if score is None else score),
        None if reason is None else redact(as_text(reason)),
    )
