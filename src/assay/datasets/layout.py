"""How a file's columns or keys become the fields of a case."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from msgspec import Struct

from assay.core.errors import did_you_mean
from assay.core.jsonform import preview
from assay.datasets.rows import RowError, refuse_leak, wrap_bare

Rows = Iterator[tuple[int, Any]]
"""Each row with its line. A row that cannot be read is a `RowError`; line 0 is the whole file."""


_CASES_KEYS = ("cases", "data", "examples", "items", "rows", "tests")


class Layout(Struct, frozen=True, kw_only=True, dict=True):
    columns: dict[str, str | tuple[str, ...]] = {}
    """By field. Several columns form an object."""
    ignore: tuple[str, ...] = ()
    json_columns: tuple[str, ...] = ()
    encoding: str | None = None
    delimiter: str | None = None
    sheet: str | None = None
    header: int | None = None

    @property
    def mapped(self) -> list[str]:
        return [name for names in self.columns.values() for name in as_names(names)]

    @cached_property
    def used(self) -> frozenset[str]:
        """The columns that do not stay in a row under their own names."""
        return frozenset((*self.mapped, *self.ignore))

    @property
    def input_columns(self) -> tuple[str, ...]:
        return self.columns_of("input")

    def columns_of(self, field: str) -> tuple[str, ...]:
        return as_names(self.columns.get(field, field))


def as_names(names: str | Iterable[str] | None) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names or ())


def no_such_column(name: str, present: Iterable[Any]) -> RowError:
    names = list(map(str, present))
    return RowError(
        f"there is no column or key {name!r}, only {preview(names, 400)}."
        + did_you_mean(name, names)
    )


def cases_key(members: list[tuple[Any, bool]]) -> Any:
    """Which key of a document holds its cases, given whether each one's value is a list."""
    if ("columns", True) in members:
        raise RowError(
            "the names are in 'columns', apart from the rows. Write each case as an object, "
            'as pandas does with orient="records".'
        )
    keys = [key for key, is_list in members if is_list and key in _CASES_KEYS]
    if len(keys) != 1 or any(key == "input" for key, _ in members):
        found = f"the keys {preview([key for key, _ in members])}" if members else "neither"
        raise RowError(
            f"the file must hold a list of cases, alone or under one key 'cases'. It has {found}."
        )
    return keys[0]


def map_columns(rows: Rows, layout: Layout) -> Rows:
    """The rows with their keys renamed to fields. A name that no row has is an error."""
    keys: dict[Any, Any] = {}
    for line, row in rows:
        if type(row) is dict:
            keys |= row
            try:
                row = map_row(row, layout)
            except RowError as error:
                row = error
        elif not isinstance(row, RowError) and "input" in layout.columns:
            row = RowError(f"{preview(row, 60)} has no keys, so input= cannot apply to it.")
        yield line, row
    for field, name in layout.columns.items():
        if keys and field != "input" and isinstance(name, str) and name not in keys:
            yield 0, no_such_column(name, keys)


def map_row(row: dict[str, Any], layout: Layout) -> dict[str, Any]:
    used = layout.used
    mapped = {
        f"original_{key}" if key in layout.columns else key: value
        for key, value in row.items()
        if key not in used
    }
    for field, names in layout.columns.items():
        try:
            mapped[field] = row[names] if isinstance(names, str) else {n: row[n] for n in names}
        except KeyError as missing:
            in_part = not isinstance(names, str) and not row.keys().isdisjoint(names)
            if field == "input" or in_part:
                raise no_such_column(missing.args[0], row) from None
    if "input" in mapped:
        return mapped
    # The line is the input, which keeps its own keys.
    refuse_leak(mapped)
    fields = {field: mapped[field] for field in layout.columns if field in mapped}
    return wrap_bare({key: row[key] for key in row if key not in layout.ignore}) | fields
