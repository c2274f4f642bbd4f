"""Pages of a store's rows in bounded memory, since one row may hold a prompt of megabytes."""

from typing import Any, TypeVar

import msgspec

from assay.server.bodies import MIB
from assay.stores import Page, ScoreFilter, ScoreStore
from assay.stores.filters import Filter
from assay.stores.shapes import Batch

PAGE_BYTES = 16 * MIB
ROWS_AT_ONCE = 25

_Row = TypeVar("_Row")


def bounded_fetch(store: ScoreStore, where: Filter[Any], limit: int, cursor: str | None) -> Batch:
    """As `store.fetch`, but it ends early once it is past `PAGE_BYTES`."""
    step = limit if isinstance(where, ScoreFilter) else ROWS_AT_ONCE
    rows: list[msgspec.Raw] = []
    size = 0
    while True:
        batch = store.fetch(where, min(step, limit - len(rows)), cursor)
        rows += batch.rows
        size += sum(map(len, batch.rows))
        cursor = batch.next_cursor
        if cursor is None or len(rows) >= limit or size > PAGE_BYTES:
            return Batch(rows, cursor)


def bounded_page(
    store: ScoreStore, where: Filter[_Row], limit: int, cursor: str | None
) -> Page[_Row]:
    batch = bounded_fetch(store, where, limit, cursor)
    return Page(map(msgspec.json.Decoder(where.row_type).decode, batch.rows), batch.next_cursor)
