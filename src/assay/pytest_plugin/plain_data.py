"""Hashes the plain data in a value, without running any code of the user's."""

import inspect
import re
from pathlib import Path
from typing import Any

from assay.core.jsonform import digest
from assay.core.redaction import mask_secrets
from assay.core.sources import portable_text
from assay.core.text import valid_text

_MAX_DEPTH = 12
_CONTAINERS = (dict, set, frozenset, list, tuple)
_PLAIN = (*_CONTAINERS, str, bool, int, float, re.Pattern)


def is_plain(value: Any) -> bool:
    return type(value) in _PLAIN


def is_empty(value: Any) -> bool:
    return value is None or (is_plain(value) and not value)


def attribute_of(owner: Any, name: str) -> Any:
    """No property is run. A method of plain data, as in `WORDS.items()`, stands for that data."""
    return owner if is_plain(owner) else inspect.getattr_static(owner, name, None)


def data_hash(value: Any, root: Path) -> str:
    return digest(valid_text(portable_text(mask_secrets(_text(value, 0, set())), root)))


def _text(value: Any, depth: int, seen: set[int]) -> str:
    kind = type(value)
    if kind is re.Pattern:
        return f"{value.pattern!r} {value.flags}"
    if kind not in _CONTAINERS or depth == _MAX_DEPTH or id(value) in seen:
        return _scalar(value)
    if kind is not tuple:  # Which equal tuples are one object is Python's affair.
        seen.add(id(value))
    items = value if kind in (list, tuple) else sorted(value, key=_scalar)
    items = ((key, value[key]) for key in items) if kind is dict else items
    texts = [_text(item, depth + 1, seen) for item in items]
    return f"[{', '.join(texts if kind in (list, tuple) else sorted(texts))}]"


def _scalar(value: Any) -> str:
    """Empty for any other object. Python refuses to write a very long integer in decimal."""
    kind = type(value)
    if kind is str:
        return f'"{value}"'
    return hex(value) if kind is int else repr(value) if kind in (bool, float) else ""
