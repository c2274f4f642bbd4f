"""The one path from rows to cases: mapping, checking and naming them."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from assay.core.cases import Case
from assay.core.errors import DatasetError
from assay.core.jsonform import digest
from assay.datasets.attaching import Attach, ProjectFiles
from assay.datasets.errors import RowError
from assay.datasets.layout import Layout, Rows
from assay.datasets.rows import build_case, content_id, with_id
from assay.datasets.sources import Source


class Reading:
    """A dataset's cases with their lines. Each method makes a pass of its own."""

    def __init__(
        self, source: Source, layout: Layout, whole_row_fields: dict[str, Any] | None = None
    ) -> None:
        self.source = source
        self.layout = layout
        self.attach: Attach = ProjectFiles(lambda: source.path)
        self.whole_row_fields = {} if whole_row_fields is None else whole_row_fields
        """The keys of the rows so far that have no `input`, and so are the input."""

    def entries(self) -> Iterator[tuple[int, Case | RowError]]:
        """Every line's case, or what is wrong with it."""
        ids: set[str] = set()
        namer, attach = None, self.attach
        for line, row in self._rows():
            try:
                if type(row) is not dict and isinstance(row, RowError):
                    raise row
                case = build_case(row, attach)
                if type(row) is dict and "input" not in row:
                    self.whole_row_fields |= row
                if not case.id:
                    namer = namer or _Namer(case for _, case in self._look_ahead())
                    case = with_id(case, namer.name(case))
                elif case.id in ids:
                    raise self._duplicate(case.id)
            except RowError as error:
                yield line, error
            else:
                ids.add(case.id)
                yield line, case

    def cases(self, *, archived: bool) -> Iterator[Case]:
        for line, case in self.entries():
            if not isinstance(case, Case):
                raise self.located(line, case) from None
            if archived or case.status == "active":
                yield case

    def with_checks(self) -> Iterator[tuple[int, Case]]:
        """The cases that have checks of their own. A file with none is not parsed."""
        layout = self.layout
        named = "checks" in layout.columns or (
            isinstance(layout.header, tuple) and "checks" in map(str.lower, layout.header)
        )
        if named or self.source.may_have_key("checks", layout):
            yield from ((line, case) for line, case in self.numbered() if case.checks)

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

    def source_rows(self) -> Rows:
        return self.source.rows(self.layout)

    def _rows(self) -> Rows:
        rows = self.source_rows()
        if self.layout.columns or self.layout.ignore:
            from assay.datasets.mapping import map_columns

            return map_columns(rows, self.layout, self.whole_row_fields)
        return rows

    def _look_ahead(self) -> Iterator[tuple[int, Case]]:
        for line, row in self._rows():
            if not isinstance(row, RowError):
                try:
                    yield line, build_case(row, self.attach)
                except RowError:
                    continue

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
