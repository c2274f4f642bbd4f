"""Reads JSON Lines, and refuses the JSON that parsers read in different ways."""

import json
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import Any, NoReturn, TextIO

from assay.core.jsonform import MAX_DEPTH, any_too_deep, decode, encode, nests_too_deeply
from assay.core.lazy import late_pattern
from assay.datasets.decoding import FENCED, not_text, open_text
from assay.datasets.errors import RowError
from assay.datasets.layout import Layout, Rows

MAX_LINE = 16 * 2**20
"""Characters."""
TOO_LONG = (
    f"the case is longer than the limit of {MAX_LINE:,} characters. "
    "Keep large content in a file of its own, and put its path in the case."
)
TOO_DEEP = f"the case nests deeper than the limit of {MAX_DEPTH} levels. Flatten it."
_ARRAY = (
    "this is a JSON array, and a .jsonl file has one case on each line. "
    "Rename the file to end in .json."
)
_BLOCK = 2**15
_ESCAPED_COLON = late_pattern(rb"\\u003[aA]")


def read_jsonl(path: Path, layout: Layout) -> Rows:
    with open_text(path, layout.encoding) as file:
        if _is_one_array(file):
            yield 1, RowError(_ARRAY)
            return
        file.seek(0)
        first = 1
        while block := file.read(_BLOCK) + file.readline(MAX_LINE + 1):
            if len(block) <= MAX_LINE and (rows := _parse_clean(block)):
                yield from enumerate(rows, first)
                first += len(rows)
                continue
            lines = block.removesuffix("\n").split("\n")
            if len(lines[-1]) > MAX_LINE:
                yield from _parse_each(lines[:-1], first, layout)
                yield first + len(lines) - 1, RowError(TOO_LONG)
                return
            yield from _parse_each(lines, first, layout)
            first += len(lines)


def _is_one_array(file: TextIO) -> bool:
    """Whole arrays on several lines are inputs, such as chat messages."""
    lines = filter(None, map(str.strip, iter(lambda: file.readline(MAX_LINE + 1), "")))
    first = next(lines, "")
    return first.startswith("[") and not (first.endswith("]") and next(lines, None))


def _parse_clean(block: str) -> list[Any] | None:
    """A block's rows at once, or None if some line needs a closer look."""
    try:
        data = block.encode()
        rows = list(map(decode, BytesIO(data)))
    except (ValueError, RecursionError):
        return None
    return None if any_too_deep(rows) or _may_repeat_a_key(data, rows) else rows


def _may_repeat_a_key(data: bytes, parsed: Any) -> bool:
    """A repeated key is dropped when parsed, and its colon with it."""
    if _colons(data) != _colons(encode(parsed)):
        return True
    return b"\\" in data and bool(_ESCAPED_COLON.search(data))


def _colons(data: bytes) -> int:
    """`replace` leaps from one to the next, where `count` looks at every byte."""
    return len(data) - len(data.replace(b":", b""))


def _parse_each(lines: list[str], first: int, layout: Layout) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(lines, first):
        # Joining files with `cat` leaves their byte-order marks at the start of lines.
        if text := line.lstrip("\ufeff").strip():
            try:
                yield number, parse_json(text, layout)
            except RowError as error:
                yield number, error


def parse_json(text: str, layout: Layout | None = None) -> Any:
    """One strict JSON value. `layout` is that of the file that it is from."""
    try:
        data = text.encode()
    except UnicodeEncodeError:
        raise not_text(layout or Layout()) from None
    if nests_too_deeply(data):
        raise RowError(TOO_DEEP)
    try:
        value = decode(data)
    except ValueError as error:
        _explain(text, error)
    if _may_repeat_a_key(data, value):
        json.loads(text, object_pairs_hook=_unique_keys)
    return value


def _unique_keys(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    found = {}
    for key, value in pairs:
        if key in found:
            raise repeated_key(key)
        found[key] = value
    return found


def repeated_key(key: str) -> RowError:
    return RowError(f"the key {key!r} appears twice. Keep one.")


def _refuse_constant(name: str) -> NoReturn:
    raise RowError(f"{name} is not JSON. Write null, or put it in quotes.")


def _explain(text: str, error: ValueError) -> NoReturn:
    try:
        json.dumps(json.loads(text, parse_constant=_refuse_constant), ensure_ascii=False).encode()
    except RowError:
        raise
    except json.JSONDecodeError as fault:
        raise syntax_error(fault)[1] from None
    except UnicodeEncodeError:
        raise RowError(
            "a \\u escape is half of a surrogate pair, as when text is cut in the middle of an "
            "emoji. Remove it, or add the other half."
        ) from None
    except (ValueError, RecursionError):
        pass
    raise RowError(f"not valid JSON ({error}).")


def syntax_error(fault: json.JSONDecodeError) -> tuple[int, RowError]:
    """The line of the fault, and how to mend it."""
    before, after = fault.doc[: fault.pos].rstrip(), fault.doc[fault.pos :].strip()
    if before.endswith(",") and after.startswith(("]", "}")):
        # Before Python 3.13, the parser blames the bracket that follows.
        fault, after = json.JSONDecodeError("Trailing comma", fault.doc, len(before) - 1), ","
    if not after:
        hint = "It ends too soon. In a .jsonl file, each case is whole on one line."
    elif after[0] == ",":
        hint = "Remove the comma."
    elif after[0] in "'\u201c\u201d\u201e\u2018\u2019":
        hint = 'JSON uses straight double quotes (").'
    elif after.startswith(("True", "False", "None")):
        hint = "JSON spells these true, false and null."
    elif after.startswith(("#", "//", "/*")):
        hint = "JSON has no comments; a case can have a 'note'."
    elif after.startswith("```"):
        hint = FENCED
    elif fault.msg == "Extra data":
        hint = "Give each case a line of its own in a .jsonl file."
    else:
        hint = f"It goes wrong at {after[:30]!r}."
    return fault.lineno, RowError(f"not valid JSON (column {fault.colno}: {fault.msg}). {hint}")
