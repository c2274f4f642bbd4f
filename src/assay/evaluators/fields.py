"""The `field=` option that the built-in checks share."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import wraps
from typing import Any

from msgspec import UNSET

from assay.core.errors import UsageError
from assay.core.fields import dig
from assay.core.jsonform import decode, preview
from assay.core.trials import Verdict, fail
from assay.evaluators.evaluator import Evaluator, builtin


def parsed(output: Any) -> Any:
    """The value of JSON text, since a model's structured reply arrives as text."""
    if isinstance(output, str):
        with suppress(ValueError, RecursionError):
            return decode(output)
    return output


def field_check(
    check: Callable[..., Verdict], kind: str, field: str | None, name: str | None, **settings: Any
) -> Evaluator:
    """A built-in check of the whole output, or of one of its fields.

    Where `expected` is an object with the same field, that field is what is expected. One
    dataset can then serve several checks.
    """
    if field is None:
        return builtin(check, kind, name, **settings)
    if not isinstance(field, str):
        raise UsageError(f'The field of {kind}() is a name such as "intent", not {field!r}.')

    @wraps(check)
    def check_field(output: Any, expected: Any = UNSET) -> Verdict:
        value = dig(parsed(output), field)
        if value is UNSET:
            return fail(f"The output has no field {field!r}: {preview(output)}")
        if expected is UNSET:
            return check(value)
        part = dig(expected, field) if isinstance(expected, Mapping) else UNSET
        return check(value, expected if part is UNSET else part)

    return builtin(check_field, kind, name or f"{kind}({field})", field=field, **settings)
