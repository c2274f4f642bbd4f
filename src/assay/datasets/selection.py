"""Chooses cases by split, tags, ids and sample."""

import heapq
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice
from typing import Any

from msgspec import Struct, convert, to_builtins

from assay.core.cases import Case
from assay.core.errors import DatasetError, did_you_mean
from assay.core.jsonform import digest
from assay.datasets.rows import loosely

Cases = Callable[[], Iterator[Case]]


class Selector(Struct, frozen=True, omit_defaults=True):
    """The arguments of one `select`. The sample is drawn from what the others leave."""

    split: str | None = None
    tags: tuple[str, ...] | None = None
    ids: tuple[str, ...] | None = None
    sample: int | None = None

    def apply(self, cases: Cases) -> Iterator[Case]:
        if self.sample is None:
            yield from self._matching(cases())
            return
        # Ranking by a hash of the id gives every machine the same sample, and adding a case to
        # the file displaces at most one.
        ids = (case.id for case in self._matching(cases()))
        drawn = set(heapq.nsmallest(self.sample, ids, key=lambda id: digest(("sample", id))))
        yield from (case for case in cases() if case.id in drawn)

    def _matching(self, cases: Iterator[Case]) -> Iterator[Case]:
        tags = None if self.tags is None else frozenset(map(loosely, self.tags))
        split = None if self.split is None else loosely(self.split)
        awaited = None if self.ids is None else set(self.ids)
        for case in cases:
            if awaited is not None:
                if case.id not in awaited:
                    continue
                awaited.remove(case.id)
            if (split is None or loosely(case.split or "") == split) and (
                tags is None or not tags.isdisjoint(map(loosely, case.tags))
            ):
                yield case
        if awaited:
            raise MissingIdsError(awaited)


class MissingIdsError(Exception):
    def __init__(self, ids: set[str]) -> None:
        self.ids = ids


def describe(selectors: Iterable[Selector]) -> dict[str, Any]:
    """As JSON. A selector that cannot be merged with those before it goes under "then"."""
    whole: dict[str, Any] = {}
    last = whole
    for selector in selectors:
        given = {
            key: list(value) if isinstance(value, tuple) else value
            for key, value in to_builtins(selector).items()
        }
        if "sample" in last or not last.keys().isdisjoint(given):
            last = last.setdefault("then", {})
        last.update(given)
    return whole


def selectors_of(described: dict[str, Any]) -> Iterator[Selector]:
    """The inverse of `describe`."""
    while described:
        yield convert(described, Selector)
        described = described.get("then", {})


def unknown_ids(label: str, ids: Collection[str], every: Iterable[Case]) -> DatasetError:
    statuses = {case.id: case.status for case in every}
    first = min(ids)
    more = f" {len(ids) - 1:,} more of the ids cannot be selected either." if len(ids) > 1 else ""
    if first not in statuses:
        # Comparing with every id of a large file would take minutes.
        hint = did_you_mean(first, list(statuses)[:5000])
        problem = f"has no case {first!r}.{hint} Its ids are {_listed(statuses)}."
    elif statuses[first] == "archived":
        problem = f"has the case {first!r}, but it is archived."
    else:
        problem = f"has the case {first!r}, but an earlier selection leaves it out."
    return DatasetError(f"{label} {problem}{more}")


def nothing_selected(
    label: str, selectors: Iterable[Selector], every: Iterable[Case]
) -> DatasetError:
    total, active = 0, 0
    splits: set[str] = set()
    tags: set[str] = set()
    for case in every:
        total += 1
        if case.status == "active":
            active += 1
            tags.update(case.tags)
            splits.update([case.split] if case.split else [])
    if not total:
        return DatasetError(f'{label} has no cases. Add one: {{"input": ..., "expected": ...}}.')
    if not active:
        return DatasetError(f"{label} has no active cases: all {total:,} are archived.")
    return DatasetError(
        f"{label}: the selection {describe(selectors)} matches no cases out of {active:,}. "
        f"Splits: {_listed(sorted(splits))}. Tags: {_listed(sorted(tags))}."
    )


def _listed(names: Collection[str], limit: int = 20) -> str:
    shown = ", ".join(map(repr, islice(names, limit)))
    return f"{shown} and {len(names) - limit:,} more" if len(names) > limit else shown or "none"
