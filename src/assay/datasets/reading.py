"""The one path from rows to cases: mapping, checking and naming them."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property

from assay.core.cases import Case
from assay.core.errors import DatasetError
from assay.core.jsonform import digest
from assay.datasets.layout import Layout, Rows, map_columns
from assay.datasets.rows import RowError, build_case, content_id, with_id
from assay.datasets.sources import Source


class Reading:
    """One pass over a dataset."""

    def __init__(self, source: Source, layout: Layout) -> None:
        self.source = source
        self.layout = layout

    def entries(self) -> Iterator[tuple[int, Case | RowError]]:
        """Every line's case, or what is wrong with it."""
        ids: set[str] = set()
        for line, row in self._rows():
            try:
                if type(row) is RowError:
                    raise row
                case = build_case(row)
                if not case.id:
                    case = with_id(case, self._namer.name(case))
                elif case.id in ids:
                    raise self._duplicate(case.id)
            except RowError as error:
                yield line, error
            else:
                ids.add(case.id)
                yield line, case

    def cases(self, *, archived: bool) -> Iterator[Case]:
        return (case for _, case in self.numbered() if archived or case.status == "active")

    def numbered(self) -> Iterator[tuple[int, Case]]:
        """Every case, with its line."""
        for line, case in self.entries():
            if isinstance(case, RowError):
                raise self.located(line, case) from None
            yield line, case

    def located(self, line: int, error: RowError) -> DatasetError:
        label, unit = self._place
        return DatasetError(f"{label}, {unit} {line}: {error}" if line else f"{label}: {error}")

    @cached_property
    def _place(self) -> tuple[str, str]:
        return self.source.label, self.source.unit

    def _rows(self) -> Rows:
        rows = self.source.rows(self.layout)
        return map_columns(rows, self.layout) if self.layout.columns or self.layout.ignore else rows

    def _look_ahead(self) -> Iterator[tuple[int, Case]]:
        for line, row in self._rows():
            if type(row) is not RowError:
                try:
                    yield line, build_case(row)
                except RowError:
                    continue

    @cached_property
    def _namer(self) -> "_Namer":
        return _Namer(case for _, case in self._look_ahead())

    @cached_property
    def _first_lines(self) -> dict[str, int]:
        lines: dict[str, int] = {}
        for line, case in self._look_ahead():
            lines.setdefault(case.id, line)
        return lines

    def _duplicate(self, id: str) -> RowError:
        first = self._first_lines.get(id, "above")
        return RowError(
            f"duplicate id {id!r}, first used on {self._place[1]} {first}. Give each case its own."
        )


class _Namer:
    """Names cases by their content, so that the order of lines does not matter.

    The input is enough unless it is repeated. Then the rest of the row counts too, and rows that
    are wholly alike are numbered.
    """

    def __init__(self, cases: Iterator[Case]) -> None:
        self._given: set[str] = set()
        self._repeated: set[str] = set()
        self._copies: Counter[str] = Counter()
        seen = set()
        for case in cases:
            key = content_id(case)
            self._given.add(case.id)
            # An edit writes a derived id into its line; that case still counts as a repeat.
            if not case.id or case.id.startswith(f"{key}-"):
                if key in seen:
                    self._repeated.add(key)
                seen.add(key)

    def name(self, case: Case) -> str:
        base = content_id(case)
        if base in self._repeated:
            rest = (case.case_hash, case.tags, case.split, case.cluster, case.extra)
            base = f"{base}-{digest(rest)[:8]}"
        elif base not in self._given:
            return base
        while True:
            self._copies[base] += 1
            name = base if self._copies[base] == 1 else f"{base}-{self._copies[base]}"
            if name not in self._given:
                return name
