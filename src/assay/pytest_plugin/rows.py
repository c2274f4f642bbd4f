"""A dataset's cases as test parameters."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from assay.datasets import Dataset


class CaseRow(dict[str, Any]):
    """A case as its dataset's line. `case["expected"]` and `case.expected` are the same."""

    chosen_by = ""
    """The dataset and the selection that it came from, unless that was the whole dataset."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"The case has no {name!r}")
        return self[name]


def cases(
    dataset: str | os.PathLike[str] | Dataset | Iterable[Mapping[str, Any]],
    *,
    split: str | None = None,
    tags: str | Iterable[str] | None = None,
    ids: str | Iterable[str | int] | None = None,
    sample: int | None = None,
) -> list[CaseRow]:
    """The selected cases, for `pytest.mark.parametrize`. Each test is named after its case."""
    chosen = Dataset(dataset).select(split=split, tags=tags, ids=ids, sample=sample)
    rows = [CaseRow(case.row()) for case in chosen.cases()]
    if selection := chosen.selection:
        words = f"{chosen.name}: {', '.join(f'{key}={v}' for key, v in selection.items())}"
        for row in rows:
            row.chosen_by = words
    return rows
