"""A dataset's cases as test parameters."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from assay.datasets import Dataset


class CaseRow(dict[str, Any]):
    """A case as its dataset's line. `case["expected"]` and `case.expected` are the same."""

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
    return [CaseRow(case.row()) for case in chosen.cases()]
