"""Finds where the parts of JSON text are, which parsers do not tell."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

_scan = json.JSONDecoder(parse_int=str).raw_decode
_SPACE = re.compile(r"[ \t\r\n]*")


class Part(NamedTuple):
    """An array's item, or an object's member with its `key`."""

    key: str | None
    start: int
    value_start: int
    end: int


def skip_space(text: str, position: int) -> int:
    found = _SPACE.match(text, position)
    return found.end() if found else position


def value_end(text: str, start: int) -> int:
    return _scan(text, start)[1]


def parts(text: str, opening: int) -> Iterator[Part]:
    """The parts of the array or object that opens there. Raises `json.JSONDecodeError`."""
    closing = "}" if text[opening] == "{" else "]"
    position = skip_space(text, opening + 1)
    if text.startswith(closing, position):
        return
    while True:
        key, start = None, position
        if closing == "}":
            _past(text, position, '"')
            key, position = _scan(text, position)
            position = _past(text, position, ":")
        end = value_end(text, position)
        yield Part(key, start, position, end)
        if text.startswith(closing, skip_space(text, end)):
            return
        position = _past(text, end, ",")


def _past(text: str, position: int, mark: str) -> int:
    position = skip_space(text, position)
    if not text.startswith(mark, position):
        raise json.JSONDecodeError(f"Expecting {mark!r}", text, position)
    return skip_space(text, position + 1)
