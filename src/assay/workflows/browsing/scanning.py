"""Fills a page from a long listing, and stops in good time where few of its rows match."""

import time
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from msgspec import Struct

from assay.stores import Page
from assay.stores.searching import search_forms, searched_text

ROWS_ON_A_PAGE = 30
SCAN_S = 0.12
_BATCH_S = 0.02
_LARGEST_BATCH = 1000

_Row = TypeVar("_Row")
_Match = TypeVar("_Match")


class Scan(Struct, Generic[_Match], frozen=True):
    matches: list[_Match]
    next_cursor: str | None = None
    looked_at: int = 0

    @property
    def is_cut_short(self) -> bool:
        """Whether time ran out, so that rows which were not looked at may match too."""
        return self.next_cursor is not None and len(self.matches) < ROWS_ON_A_PAGE


def scan(
    fetch: Callable[[int, str | None], Page[_Row]],
    match: Callable[[list[_Row]], Sequence[_Match | None]],
    cursor: str | None,
) -> Scan[_Match]:
    """`fetch` takes a limit and a cursor. `match` gives None for each row that is left out."""
    matches: list[_Match] = []
    looked_at, size, deadline = 0, ROWS_ON_A_PAGE, time.monotonic() + SCAN_S
    while True:
        began, rows = time.monotonic(), fetch(size, cursor)
        for place, found in enumerate(match(rows), 1):
            matches += [] if found is None else [found]
            if len(matches) == ROWS_ON_A_PAGE and place < len(rows):
                return Scan(matches, fetch(place, cursor).next_cursor, looked_at + place)
        looked_at, cursor, now = looked_at + len(rows), rows.next_cursor, time.monotonic()
        if cursor is None or len(matches) == ROWS_ON_A_PAGE or now >= deadline:
            return Scan(matches, cursor, looked_at)
        # Rows may be of any size, so the pace of the last batch bounds the next.
        quick = len(rows) * _BATCH_S / max(now - began, 1e-6)
        enough = (ROWS_ON_A_PAGE - len(matches)) * looked_at / (len(matches) or 1)
        size = int(min(quick, enough, _LARGEST_BATCH)) + 5


def text_finder(text: str) -> Callable[..., bool]:
    """A test of whether any of some values holds the text, in any letter case."""
    forms = search_forms(text)

    def holds(*values: object) -> bool:
        whole = searched_text(*(each for each in values if each is not None))
        return any(form in whole for form in forms)

    return holds
