"""Turns one row, from any format, into a case."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from numbers import Integral
from typing import Any
from unicodedata import normalize

from msgspec import UNSET
from msgspec.structs import replace

from assay.core.arguments import passing
from assay.core.attachments import has_mark, is_reference, rewrite
from assay.core.cases import Case, case_content, case_hash, content_hash
from assay.core.errors import DatasetError, did_you_mean
from assay.core.jsonform import digest, preview, valid_text
from assay.core.lazy import late_pattern
from assay.datasets.attaching import Attach
from assay.datasets.checks import read_checks
from assay.datasets.errors import RowError
from assay.datasets.keys import refuse_near_miss
from assay.datasets.leaks import refuse_leak

STATUSES = ("active", "archived")
_CRITICAL = "critical"
_TAG_SEPARATOR = late_pattern(r"[,;|\n]")
_PLAIN = frozenset({"id", "input", "expected"})


def case_from_row(
    row: Mapping[str, Any], where: str = "The case", attach: Attach | None = None
) -> Case:
    """The case that a row describes. `where` starts the message of any error."""
    try:
        case = build_case(as_row(row), attach)
    except RowError as error:
        raise DatasetError(f"{where}: {error}") from None
    return case if case.id else with_id(case, content_id(case))


def as_row(value: Any) -> dict[str, Any]:
    """A row given in Python."""
    if type(value) is dict:
        return value
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Case):
        return value.row()
    raise RowError(
        f'a case is a dict such as {{"input": ..., "expected": ...}}, not {preview(value, 60)}. '
        'For a data frame, pass frame.to_dict("records") or frame.to_dicts().'
    )


def content_id(case: Case) -> str:
    return digest(case.input)


def with_id(case: Case, id: str) -> Case:
    return replace(case, id=id)


def build_case(row: Any, attach: Attach | None = None) -> Case:
    """The row's case, whose id is empty if the row gives none. Only `attach` reads a file."""
    if type(row) is not dict or "input" not in row:
        row = wrap_bare(row)
    input, expected, id = row["input"], row.get("expected", UNSET), row.get("id")
    if not (type(id) is str and id.isascii() and id.strip()):
        id = "" if id is None else _name("id", id)
    if _PLAIN.issuperset(row):
        content = case_content(input, expected)
        case = Case(id, input, content_hash(content), expected)
        return _attached(case, attach) if has_mark(content) else case
    fields: dict[str, Any] = {}
    extra = {}
    for key, value in row.items():
        if key in _READERS:
            if value is not None:
                fields[key] = _READERS[key](key, value)
        elif key == "ideal" and expected is UNSET:  # OpenAI's evals call it so.
            expected = value
        elif key not in _PLAIN:
            refuse_near_miss(key, row)
            extra[key] = value
    origin = fields.pop("from", None)
    content = case_content(input, expected, fields.get("trajectory"))
    hashed = content_hash(content, fields.get("checks"))
    case = Case(id, input, hashed, expected, origin=origin, extra=extra or None, **fields)
    return _attached(case, attach) if has_mark(content) else case


def _attached(case: Case, attach: Attach | None) -> Case:
    input, expected = given = case.input, case.expected
    if attach is not None:
        try:
            input, expected = rewrite(given, lambda v: attach(v) if is_reference(v) else v)
        except RowError:
            if case.status == "active":  # An archived case may outlive its file.
                raise
    hashed = case_hash(input, expected, case.trajectory, case.checks)
    return replace(case, input=input, expected=expected, case_hash=hashed)


def wrap_bare(value: Any) -> dict[str, Any]:
    """The row for a line that is itself the input."""
    if value is None:
        raise RowError('null is not a case. For a null input, write {"input": null}.')
    if type(value) is list and any(type(item) is dict and "input" in item for item in value):
        raise RowError("this is an array of cases. Give each case a line or an item of its own.")
    if type(value) is list and "input" in value and "expected" in value:
        raise RowError('this is a table\'s header. Write each row as {"input": …, "expected": …}.')
    if type(value) is str and value.startswith("input:") and value[6:7].strip():
        raise RowError("this is text, not a case. In YAML, put a space after 'input:'.")
    row = {"input": value}
    if type(value) is dict:
        if not value:
            raise RowError('the case is empty. For an empty input, write {"input": {}}.')
        refuse_leak(value)
        for key in ("id", "tags", "split", "cluster"):
            read: Callable[[str, Any], Any] = _READERS.get(key, _name)
            if key in value:
                with suppress(RowError):  # Then it is the application's own field.
                    row[key] = read(key, value[key])
    return row


def _name(key: str, value: Any) -> str:
    if isinstance(value, str) and value.strip():
        return valid_text(str.__str__(value))
    if isinstance(value, Integral) and not isinstance(value, bool):
        return str(int(value))
    raise RowError(f"{key!r} must be text or a whole number, not {preview(value, 60)}.")


def _label(key: str, value: Any) -> str | None:
    """A tag, split or cluster, without the differences that the eye cannot see."""
    if isinstance(value, str) and not value.strip():
        return None
    return normalize("NFC", _name(key, value).strip())


@lru_cache(maxsize=4096)
def loosely(label: str) -> str:
    """What "Smoke", "smoke" and "smoke." have in common."""
    return normalize("NFKC", label).casefold().strip().rstrip(".")


def _tags(key: str, value: Any) -> tuple[str, ...]:
    if isinstance(value, str):
        value = _TAG_SEPARATOR.split(value)
    elif isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    elif not isinstance(value, list | tuple):
        raise RowError(f"'tags' must be a list such as [\"billing\"], not {preview(value, 60)}.")
    try:
        return _read_tags(*value)
    except TypeError:  # One is a list or an object, which cannot be remembered.
        return _read_tags.__wrapped__(*value)


@lru_cache(maxsize=4096, typed=True)
def _read_tags(*items: Any) -> tuple[str, ...]:
    tags = tuple([tag for item in items if (tag := _label("tag", item))])
    # Neither "Critical" nor "#critical" may free a case from having to pass.
    if _CRITICAL not in tags and any(loosely(tag).strip("#@[]'\"") == _CRITICAL for tag in tags):
        return (*tags, _CRITICAL)
    return tags


def _text(key: str, value: Any) -> str:
    if isinstance(value, str):
        return value
    raise RowError(f"{key!r} must be text, not {preview(value, 60)}.")


def _status(key: str, value: Any) -> str:
    status = _text(key, value).strip().lower() or "active"
    if status not in STATUSES:
        raise RowError(
            f'\'status\' is "active" or "archived", not {preview(value, 60)}.'
            + (did_you_mean(status, STATUSES) or _own_column(key))
        )
    return status


def _origin(key: str, value: Any) -> dict[str, Any]:
    if isinstance(value, dict):
        return value
    raise RowError(
        f'\'from\' must be an object such as {{"run": "..."}}, not {preview(value, 60)}.'
        + _own_column(key)
    )


def _trajectory(key: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise RowError(f"'trajectory' must look like {_TRAJECTORY}, not {preview(value, 60)}.")
    for part, steps in value.items():
        if part not in ("ops", "tool_calls"):
            raise RowError(
                f"'trajectory' has 'ops' and 'tool_calls', not {part!r}."
                + did_you_mean(str(part), ("ops", "tool_calls"))
            )
        is_step = _is_tool_call if part == "tool_calls" else lambda step: isinstance(step, str)
        if steps is not None and not (isinstance(steps, list | tuple) and all(map(is_step, steps))):
            raise RowError(f"'trajectory' must look like {_TRAJECTORY}, not {preview(value)}.")
    return value


def _is_tool_call(step: Any) -> bool:
    return isinstance(step, str) or (
        isinstance(step, dict) and ("name" in step or "function" in step)
    )


def _own_column(key: str) -> str:
    return f" If it means something else here, rename it or {passing('Dataset', ignore=key)}."


_TRAJECTORY = '{"ops": ["name"], "tool_calls": [{"name": "...", "args": {}}]}'
_READERS: dict[str, Callable[[str, Any], Any]] = {
    "tags": _tags,
    "split": _label,
    "cluster": _label,
    "trajectory": _trajectory,
    "checks": read_checks,
    "note": _text,
    "status": _status,
    "from": _origin,
}
