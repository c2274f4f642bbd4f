"""The `field=` option that the built-in checks share."""

from collections.abc import Callable, Mapping
from functools import wraps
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
    if field is None:
        whole = builtin(check, kind, name, **settings)
        whole.reading_of = _as_one_text if kind in ("contains", "regex") else None
        return whole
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

    return builtin(check_field, kind, name or f"{kind}({field})", field=field, **settings)


def _as_one_text(output: Any) -> str | None:
    if isinstance(output, dict | list):
        return "searches all of an object, sources and tools' results too. Give it a `field`."
    return None
