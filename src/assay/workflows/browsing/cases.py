"""A run's cases, a page at a time."""

from collections import Counter
from collections.abc import Sequence
from itertools import dropwhile, groupby
from threading import Lock

from cachetools import LRUCache, cached
from msgspec import Struct
from msgspec.structs import astuple

from assay.core.cases import Case
from assay.core.trials import Trial, TrialStatus
from assay.stores import Item, ItemFilter, Page
from assay.stores.record import TrialLine
from assay.stores.shapes import ItemCounts
from assay.workflows.browsing.results import NotFoundError
from assay.workflows.catalog.run import Run, TrialKey

PAGE_SIZE = 50
_MOST_ITEMS = 400
"""On one page, so that a run of many repeats shows fewer cases."""


class _Tagged(Struct, gc=False):
    id: str
    tags: tuple[str, ...] = ()


class _Status(TrialLine, gc=False):
    status: TrialStatus


class RunOverview(Struct, frozen=True):
    """What no store can be asked: a run's tags, and the statuses of all of a case's repeats."""

    tags: Counter[str]
    statuses: dict[TrialKey, TrialStatus]
    repeats: int
    critical: frozenset[str]
    cases: int

    def statuses_of(self, case: str) -> list[TrialStatus | None]:
        return [self.statuses.get((case, repeat)) for repeat in range(self.repeats)]


class CaseRow(Struct, frozen=True):
    case: Case
    trial: Trial
    """Of those that match, the first that did not pass, if there is one."""
    statuses: list[TrialStatus | None]
    """Of every repeat, matching or not. None where it has not run."""


class CasePage(Struct, frozen=True):
    rows: list[CaseRow]
    counts: ItemCounts
    cursor: str | None
    part: int | None
    """Which of the filters the next page starts in. None on the last page."""


@cached(LRUCache(6), key=lambda run: run.cache_key, lock=Lock())
def overview_of(run: Run) -> RunOverview:
    cases = list(run.stored_lines("cases", _Tagged))
    tags = Counter(tag for case in cases for tag in case.tags)
    must_pass = run.experiment.rules.must_pass_tag
    critical = frozenset(case.id for case in cases if must_pass in case.tags)
    statuses = {key: line.status for key, line in run.stored_trials(_Status).items()}
    return RunOverview(tags, statuses, run.experiment.repeats, critical, len(cases))


def case_page(
    run: Run,
    overview: RunOverview,
    parts: Sequence[ItemFilter],
    cursor: str | None,
    after: str | None,
    part: int = 0,
) -> CasePage:
    """A page of the cases that any of `parts` matches, from `cursor` in the one numbered `part`.

    `after` is the last case of the page before, whose repeats may go on into this one.
    """
    repeats = run.experiment.repeats
    limit = min(PAGE_SIZE * repeats, max(_MOST_ITEMS, repeats + 1))
    page: Page[Item] = Page()
    while part < len(parts) and not (
        page := run.item_source.items(parts[part], limit=limit, cursor=cursor)
    ):
        part, cursor = part + 1, None
    new = dropwhile(lambda item: item.case.id == after, page)
    rows = [_row(list(items), overview) for _, items in groupby(new, lambda item: item.case.id)]
    counts = [
        count_matches(run, where, page if at == part and cursor is None else None)
        for at, where in enumerate(parts)
    ]
    total = ItemCounts(*map(sum, zip(*map(astuple, counts), strict=True)))
    if page.next_cursor is not None:
        return CasePage(rows, total, page.next_cursor, part)
    later = (at for at in range(part + 1, len(parts)) if counts[at].total)
    return CasePage(rows, total, None, next(later, None))


@cached(LRUCache(200), key=lambda run, where, _: (run.cache_key, where), lock=Lock())
def count_matches(run: Run, where: ItemFilter, first: Page[Item] | None) -> ItemCounts:
    """With the `first` page at hand, the store need only count what follows it."""
    if first is None:
        return run.item_source.count_items(where)
    more = (
        run.item_source.count_items(where, first.next_cursor) if first.next_cursor else ItemCounts()
    )
    found = Counter(item.trial.status for item in first)
    return ItemCounts(
        more.passed + found["pass"],
        more.failed + found["fail"],
        more.errored + found["error"],
        more.cases + len({item.case.id for item in first}),
    )


def _row(items: list[Item], overview: RunOverview) -> CaseRow:
    telling = next((item for item in items if item.trial.status != "pass"), items[0])
    return CaseRow(telling.case, telling.trial, overview.statuses_of(telling.case.id))


def find_item(run: Run, case: str, repeat: int) -> Item:
    for item in run.stored_items([(case, repeat)]).values():
        return item
    raise NotFoundError(f"This run has no result for case {case[:200]!r} at that repeat.")
