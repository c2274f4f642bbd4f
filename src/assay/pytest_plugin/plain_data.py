"""Hashes the plain data in a value, without running any code of the user's."""

import inspect
import re
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from assay.core.jsonform import digest
from assay.core.redaction import mask_secrets
from assay.core.sources import portable_text
from assay.core.text import valid_text

_MAX_DEPTH = 12
_LONG_TEXT = 1000
"""Past this, a container stands as its hash, so that shared ones cannot multiply."""
_CONTAINERS = (dict, set, frozenset, list, tuple)
_PLAIN = (*_CONTAINERS, str, bool, int, float, re.Pattern)


def is_plain(value: Any) -> bool:
    return type(value) in _PLAIN


def is_empty(value: Any) -> bool:
    return value is None or (is_plain(value) and not value)


def attribute_of(owner: Any, name: str) -> Any:
    """No property is run. A method of plain data, as in `WORDS.items()`, stands for that data."""
    return owner if is_plain(owner) else inspect.getattr_static(owner, name, None)


def fields_of(value: Any) -> Any:
    """What an object of settings holds, or else the value itself."""
    with suppress(Exception):
        if not (callable(value) or type(value) is ModuleType):
            return object.__getattribute__(value, "__dict__")
    return value


def data_hash(value: Any, root: Path) -> str:
    known: dict[int, str] = {}

    def hashed(text: str) -> str:
        return digest(valid_text(portable_text(mask_secrets(text), root)))

    def text_of(value: Any, depth: int) -> str:
        kind = type(value)
        if kind is re.Pattern:
            return f"{value.pattern!r} {value.flags}"
        if kind not in _CONTAINERS or depth == _MAX_DEPTH or id(value) in known:
            return known.get(id(value)) or _scalar(value)
        known[id(value)] = ""  # For a container that holds itself.
        items = value if kind in (list, tuple) else sorted(value, key=_scalar)
        texts = [text_of(item, depth + 1) for item in items]
        if kind is dict:
            texts = [
                f"{x}: {text_of(value[key], depth + 1)}"
                for x, key in zip(texts, items, strict=True)
            ]
        text = f"[{', '.join(texts if kind in (list, tuple) else sorted(texts))}]"
        known[id(value)] = text if len(text) < _LONG_TEXT else hashed(text)
        return known[id(value)]

    return hashed(text_of(value, 0))


def _scalar(value: Any) -> str:
    """Empty for any other object. Python refuses to write a very long integer in decimal."""
    kind = type(value)
    if kind is str:
        return f'"{value}"'
    return hex(value) if kind is int else repr(value) if kind in (bool, float) else ""
