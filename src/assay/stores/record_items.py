"""Answers an `ItemFilter` from a run's record, as a store would, with no index on disk."""

from array import array
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Protocol, TypeVar

import msgspec
from msgspec import Struct

from assay.core.cases import Case
from assay.core.errors import RecordError, UsageError
from assay.core.trials import CheckStatus, Trial, TrialStatus
from assay.stores.filters import ItemFilter
from assay.stores.lines import chunks, numbered
from assay.stores.record import CASES_FILE, JOURNAL_FILE, Record, TrialLine
from assay.stores.searching import item_text, search_forms
from assay.stores.shapes import Item, ItemCounts, Page

_MOST_KEPT = 50_000_000
"""Characters of searched text that stay in memory. A larger run is read again for each search."""

_Line = TypeVar("_Line")


class ItemSource(Protocol):
    """What a score store and a record can both be asked."""

    def items(
        self, where: ItemFilter, *, limit: int | None = None, cursor: str | None = None
    ) -> Page[Item]: ...

    def count_items(self, where: ItemFilter, cursor: str | None = None, /) -> ItemCounts: ...

    def stream(self, where: ItemFilter, /, page_size: int = ...) -> Iterator[Item]: ...


class _Tagged(Struct, gc=False):
    id: str
    tags: tuple[str, ...] = ()


class _Verdict(Struct, gc=False):
    status: CheckStatus


class _Checked(TrialLine, gc=False):
    status: TrialStatus
    checks: dict[str, _Verdict] | None = None


class RecordItems:
    """A record's items as they were when it was read. Each is known by its row in the tally."""

    def __init__(self, record: Record) -> None:
        self._folder, self._run = record.folder, record.experiment
        self._positions: dict[str, int] = {}
        self._tags: list[tuple[str, ...]] = []
        self._case_offsets = array("q")
        for offset, case in self._lines(CASES_FILE, _Tagged):
            self._positions[case.id] = len(self._tags)
            self._tags.append(case.tags)
            self._case_offsets.append(offset)
        repeats, planned = self._run.repeats, len(self._tags) * self._run.repeats
        self._offsets = array("q", [0]) * planned
        self._statuses: list[TrialStatus | None] = [None] * planned
        self._checks: dict[str, list[CheckStatus | None]] = {
            name: [None] * planned for name in self._run.fingerprint.evaluators
        }
        try:
            for offset, line in self._lines(JOURNAL_FILE, _Checked):
                if not line.extra:
                    row = self._positions[line.case] * repeats + line.repeat
                    self._offsets[row], self._statuses[row] = offset, line.status
                    for name, column in self._checks.items():
                        column[row] = line.checks[name].status if line.checks else line.status
        except LookupError as error:
            raise self._damaged(JOURNAL_FILE, "a line is not a trial of this run") from error
        self._ran = array("q", (row for row, status in enumerate(self._statuses) if status))
        self._texts: list[str] | None = None
        self._last: tuple[ItemFilter | None, Sequence[int]] = None, ()

    def items(
        self, where: ItemFilter, *, limit: int | None = None, cursor: str | None = None
    ) -> Page[Item]:
        rows = self._rows_from(where, cursor)
        following = str(rows[limit - 1]) if limit and limit < len(rows) else None
        return Page(self._read(rows[:limit]), following)

    def count_items(self, where: ItemFilter, cursor: str | None = None) -> ItemCounts:
        """With a cursor, what follows its page, leaving out of `cases` one that is on it."""
        rows, repeats = self._rows_from(where, cursor), self._run.repeats
        found = Counter(map(self._statuses.__getitem__, rows))
        cases = len(rows)
        if repeats > 1:
            cases = len({row // repeats for row in rows} - {int(cursor or -1) // repeats})
        return ItemCounts(found["pass"], found["fail"], found["error"], cases)

    def stream(self, where: ItemFilter, page_size: int = 0) -> Iterator[Item]:
        return self._read(self._rows_from(where, None))

    def _rows_from(self, where: ItemFilter, cursor: str | None) -> Sequence[int]:
        if cursor is not None and not (
            cursor.isascii() and cursor.isdecimal() and len(cursor) < 20
        ):
            raise UsageError(
                "This cursor is not one that this listing gave. Start from the first page."
            )
        asked, rows = self._last  # A page asks for its rows, and then for their count.
        if asked != where:
            rows = self._matching(where)
            self._last = where, rows
        return rows[bisect_right(rows, int(cursor or -1)) :]

    def _matching(self, where: ItemFilter) -> Sequence[int]:
        rows: Sequence[int] = self._ran
        repeats = self._run.repeats
        if where.case_ids is not None:
            cases = sorted({self._positions[id] for id in where.case_ids if id in self._positions})
            every = (row for at in cases for row in range(at * repeats, (at + 1) * repeats))
            rows = [row for row in every if self._statuses[row]]
        if where.check is not None:
            column = self._checks.get(where.check)
            wanted = (where.status,) if where.status else ("fail", "error")
            rows = [row for row in rows if column[row] in wanted] if column else []
        elif where.status is not None:
            rows = [row for row in rows if self._statuses[row] == where.status]
        if where.tag is not None:
            rows = [row for row in rows if where.tag in self._tags[row // repeats]]
        if where.repeat is not None:
            rows = [row for row in rows if row % repeats == where.repeat]
        if where.flaky is not None:
            rows = [row for row in rows if (row // repeats in self._flaky) == where.flaky]
        if where.search:
            forms, found = search_forms(where.search), set()
            for row, text in self._searched(rows):
                for form in forms:
                    if form in text:
                        found.add(row)
            rows = [row for row in rows if row in found]
        return rows

    @cached_property
    def _flaky(self) -> set[int]:
        repeats, statuses = self._run.repeats, self._statuses
        passed = {row // repeats for row in self._ran if statuses[row] == "pass"}
        return passed & {row // repeats for row in self._ran if statuses[row] != "pass"}

    def _searched(self, rows: Sequence[int]) -> Iterator[tuple[int, str]]:
        """The text of at least these rows."""
        if self._texts is not None:
            yield from zip(self._ran, self._texts, strict=True)
            return
        texts, size = [], 0
        for row, item in zip(rows, self._read(rows), strict=True):
            yield row, (text := item_text(item.case, item.trial))
            if (size := size + len(text)) <= _MOST_KEPT:
                texts.append(text)
        if len(texts) == len(self._ran):
            self._texts = texts

    def _read(self, rows: Iterable[int]) -> Iterator[Item]:
        case_of, trial_of = msgspec.json.Decoder(Case).decode, msgspec.json.Decoder(Trial).decode
        try:
            with (
                (self._folder / CASES_FILE).open("rb") as cases,
                (self._folder / JOURNAL_FILE).open("rb") as journal,
            ):
                for row in rows:
                    cases.seek(self._case_offsets[row // self._run.repeats])
                    journal.seek(self._offsets[row])
                    case, trial = case_of(cases.readline()), trial_of(journal.readline())
                    yield Item(self._run.run_id, case, trial)
        except (OSError, ValueError) as error:
            raise self._damaged("", error) from error

    def _lines(self, name: str, kind: type[_Line]) -> Iterator[tuple[int, _Line]]:
        decode = msgspec.json.Decoder(kind).decode
        try:
            for start, data in chunks(self._folder / name):
                for offset, line in numbered(start, data):
                    yield offset, decode(line)
        except (OSError, ValueError) as error:
            raise self._damaged(name, error) from error

    def _damaged(self, name: str, problem: object) -> RecordError:
        return RecordError(
            f"{Path(self._folder, name)} is damaged ({problem}). Restore it or run the eval again."
        )
