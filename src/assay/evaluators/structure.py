"""Checks that compare values as JSON."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from os.path import commonprefix
from pathlib import Path
from typing import Any

from msgspec import UNSET

from assay.config import current_project
from assay.core.errors import EvaluatorError, UsageError
from assay.core.fields import dig
from assay.core.jsonform import canonical, decode, preview, to_json
from assay.core.redaction import mask_secrets
from assay.core.trials import PASSED, Verdict, fail
from assay.evaluators.evaluator import Evaluator, builtin
from assay.evaluators.fields import field_check, parsed

_SHOWN = 3


def exact(field: str | None = None, *, name: str | None = None) -> Evaluator:
    """Passes when the output, or its `field`, equals `expected`. `true` is not `1`."""

    def check(output: Any, expected: Any) -> Verdict:
        if type(output) is str and output == expected:
            return PASSED
        got, wanted = to_json(output), to_json(expected)
        if isinstance(output, set | frozenset) and isinstance(wanted, list):
            got, wanted = sorted(got, key=canonical), sorted(wanted, key=canonical)
        elif (
            type(wanted) is str
            and not isinstance(expected, str | float)
            and wanted == repr(expected)
        ):
            # It has no JSON form, and two objects that differ may well print the same.
            same = expected.equals(output) if hasattr(expected, "equals") else output == expected
            return (
                PASSED
                if same
                else fail(f"got {preview(got)}, which differs from {preview(wanted)}")
            )
        return _verdict(differences(got, wanted))

    return field_check(check, "exact", field, name)


def json_match(keys: str | Sequence[str] | None = None, *, name: str | None = None) -> Evaluator:
    """Passes when the output agrees with `expected` on `keys`, or on all of `expected`'s keys."""
    chosen = [keys] if isinstance(keys, str) else list(keys or ())

    def check(output: Any, expected: Any) -> Verdict:
        wanted, got = to_json(parsed(expected)), to_json(parsed(output))
        if not isinstance(wanted, dict) or not wanted:
            raise EvaluatorError(
                f"json_match needs `expected` to be an object with keys, not {preview(expected)}."
            )
        if missing := [key for key in chosen if dig(wanted, key) is UNSET]:
            raise EvaluatorError(f"`expected` has no key {missing[0]!r} to compare with.")
        if not isinstance(got, dict):
            return fail(f"The output is not a JSON object: {preview(output)}")
        return _verdict(
            difference
            for key in chosen or wanted
            for difference in differences(dig(got, key), dig(wanted, key), key)
        )

    return builtin(check, "json_match", name, keys=chosen)


def json_schema(
    schema: Mapping[str, Any] | str | Path, field: str | None = None, *, name: str | None = None
) -> Evaluator:
    """Passes when the output is valid against a JSON Schema, given as a dict or as a file."""
    import jsonschema
    import referencing

    try:
        if isinstance(schema, str | Path):
            schema = decode((current_project().root / schema).read_text(encoding="utf-8-sig"))
        document = to_json(schema)
        kind = jsonschema.validators.validator_for(document)
        kind.check_schema(document)
    except (OSError, TypeError, ValueError, jsonschema.SchemaError) as error:
        problem = getattr(error, "message", error)
        raise UsageError(f"json_schema cannot use this schema: {problem}") from error
    # An empty registry keeps a "$ref" from being fetched over the network.
    validator = kind(document, registry=referencing.Registry(), format_checker=kind.FORMAT_CHECKER)
    wants_text = isinstance(document, dict) and document.get("type") == "string"

    def check(output: Any) -> Verdict:
        errors = validator.iter_errors(to_json(output if wants_text else parsed(output)))
        return _verdict(
            f"at {error.json_path}: {mask_secrets(error.message)[:200]}" for error in errors
        )

    return field_check(check, "json_schema", field, name, schema=document).interruptible()


def differences(got: Any, wanted: Any, path: str = "") -> Iterator[str]:
    """Each place where two JSON values differ, in words."""
    where = f"at {path}: " if path else ""
    if got is UNSET:
        yield f"{where}missing, expected {preview(wanted)}"
    elif wanted is UNSET:
        yield f"{where}got {preview(got)}, which is not expected"
    elif isinstance(got, dict) and isinstance(wanted, dict):
        for key in wanted | got:
            inner = f"{path}.{key}" if path else key
            yield from differences(got.get(key, UNSET), wanted.get(key, UNSET), inner)
    elif isinstance(got, list) and isinstance(wanted, list) and len(got) == len(wanted):
        for index, pair in enumerate(zip(got, wanted, strict=True)):
            yield from differences(*pair, f"{path}[{index}]")
    elif got != wanted or isinstance(got, bool) != isinstance(wanted, bool):
        if isinstance(got, str) and isinstance(wanted, str):
            # Long texts are shown from just before they part.
            got, wanted = mask_secrets(got), mask_secrets(wanted)
            skipped = len(commonprefix([got, wanted])) - 20  # noqa: RUF071
            if skipped > 60:
                got, wanted = "…" + got[skipped:], "…" + wanted[skipped:]
        yield f"{where}got {preview(got)}, expected {preview(wanted)}"


def _verdict(problems: Iterator[str]) -> Verdict:
    found = list(islice(problems, _SHOWN + 1))
    if not found:
        return PASSED
    return fail("; ".join(found[:_SHOWN]) + ("; and more" if len(found) > _SHOWN else ""))
