"""The `field=` option that the built-in checks share."""

from collections.abc import Callable, Mapping
from functools import partial, wraps
from typing import Any

from msgspec import UNSET

from assay.core.errors import UsageError
from assay.core.fields import dig
from assay.core.jsonform import preview
from assay.core.trials import Verdict, fail
from assay.evaluators.evaluator import Evaluator, builtin
from assay.evaluators.reading import parsed as parsed

_REVISION = 2
"""Of the way that outputs are read, which is part of each of these checks' behaviour."""


def field_check(
    check: Callable[..., Verdict], kind: str, field: str | None, name: str | None, **settings: Any
) -> Evaluator:
    """A built-in check of the whole output, or of one of its fields.

    Where `expected` is an object with the same field, that field is what is expected. One
    dataset can then serve several checks.
    """
    # What passed exact() before still does, so its stored runs stay comparable.
    if kind != "exact":
        settings["reading"] = _REVISION
    reading_of = reading_by(kind, field)
    if field is None:
        return _reading(builtin(check, kind, name, **settings), reading_of)
    if not isinstance(field, str):
        raise UsageError(f'The field of {kind}() is a name such as "intent", not {field!r}.')

    @wraps(check)
    def check_field(output: Any, expected: Any = UNSET) -> Verdict:
        value = dig(parsed(output), field)
        if value is UNSET:
            return fail(f"The output has no field {field!r}: {preview(output)}")
        if expected is UNSET:
            return check(value)
        whole = parsed(expected)
        part = dig(whole, field) if isinstance(whole, Mapping) else UNSET
        return check(value, expected if part is UNSET else part)

    named = name or f"{kind}({field})"
    return _reading(builtin(check_field, kind, named, field=field, **settings), reading_of)


def reading_by(kind: str, field: str | None = None) -> Callable[[Any], str | None] | None:
    """The `reading_of` a kind of built-in check."""
    return partial(_as_one_text, field) if kind in ("contains", "regex") else None


def _reading(check: Evaluator, reading_of: Callable[[Any], str | None] | None) -> Evaluator:
    check.reading_of = reading_of
    return check


def _as_one_text(field: str | None, output: Any) -> str | None:
    value = parsed(output) if field is None else dig(parsed(output), field)
    if isinstance(value, dict | list):
        return "searches a whole object, with any sources in it. Give it the answer's `field`."
    return None
