"""What a run is measured by beyond passing, as its record declares it."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec import UNSET, Struct

from assay.core.fields import dig
from assay.core.jsonform import as_text, digest, to_json

Scale = tuple[float, float]
"""The worst score and the best."""
UNIT_SCALE: Scale = (0.0, 1.0)

AggregateFunction = Callable[[Sequence[str], Sequence[str]], float]
"""Of the expected classes and the predicted ones. Higher is better."""

TAGS = "tags"
MAX_SLICES = 200
"""For one field."""
MAX_NAMED_SCORES = 50
"""For one check."""


class CheckMeasures(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What one check gives beside its verdict."""

    scale: Scale | None = None
    named_scores: tuple[str, ...] = ()
    classifies: bool = False
    field: str | None = None
    """Where the class is, in an `expected` that is an object."""
    aggregates: tuple[str, ...] = ()


class Timing(Struct, frozen=True):
    """The conditions that two runs must share for their latencies to be compared."""

    concurrency: int
    machine: str
    """A hash, so that a shared record names no host."""
    watched: bool = False
    """Its times include some of the watch that keeps a merge-base from the branch's files."""

    @classmethod
    def here(cls, concurrency: int) -> "Timing":
        from socket import gethostname

        return cls(concurrency, digest([gethostname(), os.cpu_count()]))


class Measures(Struct, frozen=True, kw_only=True):
    checks: dict[str, CheckMeasures] = {}
    """Only those that declare something."""
    slice_by: tuple[str, ...] = (TAGS,)
    timing: Timing | None = None
    """None where it is unknown, or changed during the run."""

    def scale_of(self, check: str) -> Scale:
        declared = self.checks.get(check)
        return (declared and declared.scale) or UNIT_SCALE


def slice_prefix(field: str) -> str:
    """How the names of a field's slices start, as in "tag:es" and "lang:es"."""
    return "tag:" if field == TAGS else f"{field}:"


def class_name(value: Any) -> str | None:
    """A value as a class, or None if it is none. The 7 of a model is the "7" of a spreadsheet."""
    plain = None if value is UNSET else to_json(value)
    if isinstance(plain, float) and plain.is_integer():
        plain = int(plain)
    return (as_text(plain).strip() or None) if isinstance(plain, str | int | float) else None


def expected_class(expected: Any, field: str | None) -> str | None:
    has_fields = field is not None and isinstance(expected, Mapping)
    return class_name(dig(expected, field or "") if has_fields else expected)
