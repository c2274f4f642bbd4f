"""One org's datasets as the pages read and change them. A case is a row, as in a project's file."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, Literal

from msgspec import Struct

from assay.core.errors import UsageError
from assay.core.jsonform import digest
from assay.datasets import case_from_row
from assay.datasets.items import item_of_case, item_version, row_of_item
from assay.datasets.rows import build_case
from assay.server.catalog.definitions import Definitions, Entry
from assay.server.catalog.keys import NAME_PATTERN
from assay.server.items import check_item
from assay.server.problems import ProblemError
from assay.stores import Page, ScoreStore, Trace
from assay.workflows.browsing.scanning import Scan, scan, text_finder
from assay.workflows.datasets.from_trace import case_from_trace, served_in

CaseState = Literal["active", "proposed", "archived"]

_EARLIER = "earlierHashes"
"""On an item, the hashes that its case had before edits in these pages. Its runs have those."""
_HASHES_KEPT = 50
_LONGEST_ID = 1024
_PAGE = 500


class StoredCase(Struct, frozen=True):
    item: dict[str, Any]
    row: dict[str, Any]

    @classmethod
    def of(cls, entry: Entry) -> "StoredCase":
        return cls(entry.body, row_of_item(entry.body))

    @property
    def id(self) -> str:
        return str(self.row["id"])

    @property
    def version(self) -> str:
        return item_version(self.item)

    @property
    def origin(self) -> dict[str, Any]:
        return self.row.get("from") or {}

    @property
    def state(self) -> CaseState:
        """A monitor's case is proposed until a person accepts or dismisses it."""
        if self.row["status"] == "active":
            return "active"
        is_waiting = "monitor" in self.origin and not self.origin.get("reviewed")
        return "proposed" if is_waiting else "archived"

    @property
    def hashes(self) -> list[str]:
        return [*self.item.get(_EARLIER, ()), build_case(self.row).case_hash]

    def with_status(self, status: Literal["active", "archived"]) -> dict[str, Any]:
        reviewed = {"from": self.origin | {"reviewed": True}} if self.state == "proposed" else {}
        return self.row | {"status": status} | reviewed


class OrgDatasets:
    def __init__(self, definitions: Definitions, store: ScoreStore) -> None:
        self._definitions = definitions
        self._store = store

    def page(self, limit: int, cursor: str | None = None) -> Page[Entry]:
        return self._definitions.page("dataset", limit, cursor)

    def get(self, name: str) -> Entry:
        return self._definitions.get("dataset", name)

    def exists(self, name: str) -> bool:
        return bool(self._definitions.among("dataset", [name]))

    def counts(self, name: str) -> tuple[int, int]:
        """Of its active cases, and of all."""
        count = self._definitions.count_items
        return count(name, active_only=True), count(name)

    def create(self, name: str, description: str = "") -> None:
        if not re.fullmatch(NAME_PATTERN, name):
            raise UsageError(
                "A dataset's name is 1 to 64 letters, digits, dots, dashes or underscores, "
                "starting with a letter or digit."
            )
        if self.exists(name):
            raise UsageError(f"There is already a dataset {name!r}.")
        body = {"name": name, "description": description or None, "metadata": None}
        self._definitions.put("dataset", body)

    def search(
        self, name: str, text: str, state: str | None, cursor: str | None
    ) -> Scan[StoredCase]:
        holds = text_finder(text)

        def fits(case: StoredCase) -> bool:
            parts = map(case.row.get, ("id", "input", "expected", "note", "tags"))
            return state in (None, case.state) and (not text or holds(*parts))

        return scan(
            lambda limit, after: self._definitions.items(name, limit, after),
            lambda entries: [case if fits(case) else None for case in map(StoredCase.of, entries)],
            cursor,
        )

    def an_expected(self, name: str) -> Any:
        """What one of its first cases expects, as a guide to the type. None if none does."""
        items = (entry.body for entry in self._definitions.items(name, 10, None))
        return next((item["expectedOutput"] for item in items if "expectedOutput" in item), None)

    def case(self, name: str, id: str) -> StoredCase:
        return StoredCase.of(self._definitions.item(name, id))

    def find(self, name: str, id: str) -> StoredCase | None:
        with suppress(ProblemError):
            return self.case(name, id)
        return None

    def archived(self, name: str) -> Iterator[StoredCase]:
        """Its cases that runs leave out. A dataset that is not here has none."""
        cursor, has_more = None, self.exists(name)
        while has_more:
            page = self._definitions.items(name, _PAGE, cursor)
            yield from (case for case in map(StoredCase.of, page) if case.state != "active")
            cursor, has_more = page.next_cursor, page.next_cursor is not None

    def add(self, name: str, row: Mapping[str, Any]) -> str:
        """Gives the case's id. The dataset is made if need be."""
        item = self._item_of(row)
        if self.find(name, item["id"]) is not None:
            raise UsageError(f"The dataset {name!r} already has the case {item['id']!r}.")
        if not self.exists(name):
            self.create(name)
        self._definitions.put_items(name, [item], replaces={item["id"]: ""})
        return str(item["id"])

    def change(self, name: str, case: StoredCase, row: Mapping[str, Any]) -> None:
        """Refused if someone else has changed the case since it was read."""
        item = case.item | {_EARLIER: case.hashes[-_HASHES_KEPT:]}
        item.pop("expectedOutput", None)
        item |= self._item_of(row)
        self._definitions.put_items(name, [item], replaces={case.id: case.version})

    def add_trace(self, name: str, trace: Trace, fields: dict[str, Any]) -> str:
        """Where a monitor has proposed the same input, that case is accepted in its place."""
        row = case_from_trace(trace, fields.get("input")) | fields
        proposed = self.find(name, digest(served_in(trace).input))
        if proposed is None or proposed.origin.get("monitor") is None:
            return self.add(name, row)
        if proposed.state != "proposed":
            raise UsageError(f"The dataset {name!r} already has the case {proposed.id!r}.")
        self.change(name, proposed, proposed.with_status("active") | fields)
        return proposed.id

    def _item_of(self, row: Mapping[str, Any]) -> dict[str, Any]:
        item = item_of_case(case_from_row(row))
        if len(item["id"]) > _LONGEST_ID:
            raise UsageError(f"A case's id has at most {_LONGEST_ID:,} characters.")
        check_item(item, self._store)
        return item
