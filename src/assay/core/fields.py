"""Reads a dotted field, such as "reply.items.0.name", out of a value."""

from collections.abc import Mapping
from typing import Any

from msgspec import UNSET


def dig(value: Any, field: str) -> Any:
    """Follows keys, list indexes and attributes. Gives `UNSET` where the field is missing."""
    if isinstance(value, Mapping) and field in value:
        return value[field]
    for step in field.split("."):
        if isinstance(value, Mapping):
            value = value.get(step, UNSET)
        elif isinstance(value, list | tuple) and step.removeprefix("-").isdecimal():
            value = value[int(step)] if -len(value) <= int(step) < len(value) else UNSET
        elif isinstance(value, str | int | float | list):
            return UNSET
        else:
            value = getattr(value, step, UNSET)
    return value
