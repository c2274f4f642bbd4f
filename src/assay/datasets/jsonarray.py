"""Reads a .json file: an array of cases, alone or under a key such as "cases"."""

import json
from pathlib import Path

from assay.datasets.decoding import unicode_text
from assay.datasets.jsonl import MAX_LINE, TOO_DEEP, TOO_LONG, parse_json, read_jsonl, syntax_error
from assay.datasets.jsonspans import parts, skip_space, value_end
from assay.datasets.layout import Layout, Rows, cases_key
from assay.datasets.rows import RowError


def read_json(path: Path, layout: Layout) -> Rows:
    with unicode_text(path, layout.encoding) as file:
        text = file.read()
    start = skip_space(text, 0)
    if start == len(text):
        return
    try:
        rest = skip_space(text, value_end(text, start))
        if rest == len(text):
            yield from _items(text, _array_start(text, start))
        elif text[start] == text[rest] == "{" and text.count("\n", start, rest):
            yield from read_jsonl(path, layout)  # Several tools save JSON Lines as .json.
        else:
            raise json.JSONDecodeError("Extra data", text, rest)
    except json.JSONDecodeError as fault:
        yield syntax_error(fault)
    except RecursionError:
        yield 0, RowError(TOO_DEEP)
    except RowError as error:
        yield 1, error


def _array_start(text: str, start: int) -> int:
    if text[start] == "[":
        return start
    members = list(parts(text, start)) if text[start] == "{" else []
    key = cases_key([(member.key, text[member.value_start] == "[") for member in members])
    return next(member.value_start for member in members if member.key == key)


def _items(text: str, opening: int) -> Rows:
    line, counted = 1, 0
    for item in parts(text, opening):
        line, counted = line + text.count("\n", counted, item.start), item.start
        try:
            if item.end - item.start > MAX_LINE:
                raise RowError(TOO_LONG)
            yield line, parse_json(text[item.start : item.end])
        except RowError as error:
            yield line, error
