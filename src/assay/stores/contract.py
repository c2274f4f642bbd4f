"""The interface of every score store."""

# A plain run only writes, so the types that reads use are loaded when one is made.
from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

import msgspec

from assay.core.errors import RecordError, StoreError, UsageError
from assay.core.experiments import RECORD_FORMAT, Experiment

if TYPE_CHECKING:
    from assay.core.scores import Alignment, Score
    from assay.stores.filters import (
        ExperimentFilter,
        Filter,
        ItemFilter,
        ObservationFilter,
        ScoreFilter,
        TraceFilter,
    )
    from assay.stores.shapes import (
        Batch,
        Item,
        ItemCounts,
        Observation,
        Page,
        SeriesPoint,
        StoredExperiment,
        Trace,
        UsageReport,
    )

LOCAL_ORG = "local"
ONLINE_TTL_DAYS = 365.0
MAX_BATCH = 1000
"""The most rows that one `fetch` is asked for."""

Part = Literal["cases", "trials"]
PARTS: tuple[Part, ...] = ("cases", "trials")

_Row = TypeVar("_Row")


def unknown_run(run_id: str) -> StoreError:
    return StoreError(f"The score store has no experiment {run_id!r}. Publish it first.")


def check_format(experiment: Experiment) -> None:
    if experiment.format > RECORD_FORMAT:
        raise RecordError(
            f"Run {experiment.run_id} was recorded by a newer version of Assay. Upgrade Assay."
        )


class ScoreStore(ABC):
    """Experiments, scores and traces of one org. It may be shared between threads.

    A backend implements the abstract methods, whose arguments and results msgspec can
    serialise. Every write can be repeated harmlessly, and is kept once it has returned.
    A store that cannot be reached raises `StoreError`, and bad input `UsageError`.
    """

    org: str = LOCAL_ORG

    @abstractmethod
    def put_experiment(self, experiment: Experiment) -> None:
        """Write an experiment, in place of any earlier state of the same run."""

    @abstractmethod
    def put_lines(self, run_id: str, part: Part, offset: int, lines: bytes) -> None:
        """Write the whole lines that start at byte `offset` of a record's cases or journal.

        The experiment comes first, then its cases, then their trials, each file in order.
        Items, check scores and traces are derived from these lines.
        """

    @abstractmethod
    def read_lines(self, run_id: str, part: Part, offset: int) -> bytes:
        """Some of the whole lines from byte `offset` on; empty at the end."""

    @abstractmethod
    def put_scores(self, scores: Sequence[Score]) -> None:
        """Write scores. Of those with one `score_id`, reads give the latest by timestamp."""

    @abstractmethod
    def put_traces(self, traces: Sequence[Trace]) -> None:
        """Write traces, or parts of them: spans are added to those already there.

        The other fields are those of the part that has the root span, else of the earliest.
        """

    @abstractmethod
    def put_alignment(self, alignment: Alignment) -> None: ...

    @abstractmethod
    def alignments(self, judge: str) -> list[Alignment]:
        """A judge's alignment records, of all its versions, newest first."""

    @abstractmethod
    def get_cached(self, keys: Sequence[str]) -> dict[str, bytes]:
        """The judge cache's JSON values for those keys that it has."""

    def peek_cached(self, key: str) -> dict[str, bytes] | None:
        """`get_cached` for one key, on the event loop. None where answering could mean waiting."""
        return None

    @abstractmethod
    def put_cached(self, entries: Mapping[str, bytes]) -> None: ...

    @abstractmethod
    def fetch(self, where: Filter[Any], limit: int, cursor: str | None) -> Batch:
        """Up to `limit` matching rows after `cursor`. Every listing is built on this."""

    @abstractmethod
    def get_trace(self, trace_id: str) -> Trace | None:
        """A trace with its spans, in the order they started."""

    @abstractmethod
    def count_items(self, where: ItemFilter, cursor: str | None = None) -> ItemCounts:
        """With a page's `next_cursor`, only what follows it, so that a search reads text once."""

    @abstractmethod
    def score_series(self, where: ScoreFilter, bucket_s: float) -> list[SeriesPoint]:
        """Scores by time and name, oldest first. Buckets are counted from the epoch."""

    @abstractmethod
    def usage_report(self, where: ObservationFilter, bucket_s: float) -> UsageReport:
        """Totals of model calls: overall, by time and by model."""

    @abstractmethod
    def close(self) -> None:
        """Release the connections, which handles from `for_org` share."""

    def for_org(self, org: str) -> Self:
        """A handle on the same store, bound to another org."""
        from copy import copy

        if not org or not isinstance(org, str):
            raise UsageError(f"An org's name is text that is not empty, not {org!r}.")
        handle = copy(self)
        handle.org = org
        return handle

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def page(
        self, where: Filter[_Row], *, limit: int | None = None, cursor: str | None = None
    ) -> Page[_Row]:
        """The rows that any filter matches: all of them, unless `limit` is given."""
        from assay.stores.shapes import Page

        if not hasattr(where, "row_type"):
            raise UsageError(f"Pass a filter, such as ScoreFilter(name=...), not {where!r}.")
        if limit is not None and (not isinstance(limit, int) or limit < 1):
            raise UsageError(f"limit is a whole number from 1 up, or None, not {limit!r}.")
        decode: Any = msgspec.json.Decoder(where.row_type).decode
        page: Page[_Row] = Page(next_cursor=cursor)
        while True:
            wanted = MAX_BATCH if limit is None else min(MAX_BATCH, limit - len(page))
            batch = self.fetch(where, wanted, page.next_cursor)
            page.extend(map(decode, batch.rows))
            page.next_cursor = batch.next_cursor
            if page.next_cursor is None or len(page) == limit:
                return page

    def stream(self, where: Filter[_Row], page_size: int = MAX_BATCH) -> Iterator[_Row]:
        """Every row that a filter matches, with one page in memory at a time."""
        page = self.page(where, limit=page_size)
        yield from page
        while page.next_cursor is not None:
            page = self.page(where, limit=page_size, cursor=page.next_cursor)
            yield from page

    def list_experiments(
        self,
        where: ExperimentFilter | None = None,
        *,
        limit: int | None = None,
        cursor: str | None = None,
    ) -> Page[Experiment]:
        from assay.stores.filters import ExperimentFilter

        return self.page(where or ExperimentFilter(), limit=limit, cursor=cursor)

    def find_experiment(self, run_id: str) -> Experiment | None:
        from assay.stores.filters import ExperimentFilter

        return next(self.stream(ExperimentFilter(run_id=run_id)), None)

    def get_experiment(self, run_id: str) -> StoredExperiment | None:
        """An experiment with its `items`, which are read when first used."""
        from assay.stores.shapes import StoredExperiment

        if not isinstance(run_id, str):
            raise UsageError(f"get_experiment takes a run's id, not a {type(run_id).__name__}.")
        experiment = self.find_experiment(run_id)
        return None if experiment is None else StoredExperiment(experiment, self)

    def items(
        self, where: ItemFilter, *, limit: int | None = None, cursor: str | None = None
    ) -> Page[Item]:
        return self.page(where, limit=limit, cursor=cursor)

    def case_items(self, run_id: str, case: str) -> list[Item]:
        """Every repeat of one case; empty if none has run."""
        from assay.stores.filters import ItemFilter

        return self.page(ItemFilter(run_id=run_id, case_ids=[case]))

    def scores(
        self,
        where: ScoreFilter | None = None,
        *,
        limit: int | None = None,
        cursor: str | None = None,
    ) -> Page[Score]:
        from assay.stores.filters import ScoreFilter

        return self.page(where or ScoreFilter(), limit=limit, cursor=cursor)

    def score_history(self, score_id: str) -> list[Score]:
        """Every revision of a human score, newest first."""
        from assay.stores.filters import RevisionFilter

        return self.page(RevisionFilter(score_id=score_id))

    def traces(
        self,
        where: TraceFilter | None = None,
        *,
        limit: int | None = None,
        cursor: str | None = None,
    ) -> Page[Trace]:
        from assay.stores.filters import TraceFilter

        return self.page(where or TraceFilter(), limit=limit, cursor=cursor)

    def observations(
        self,
        where: ObservationFilter | None = None,
        *,
        limit: int | None = None,
        cursor: str | None = None,
    ) -> Page[Observation]:
        from assay.stores.filters import ObservationFilter

        return self.page(where or ObservationFilter(), limit=limit, cursor=cursor)

    def latest_alignment(self, judge: str, version: str) -> Alignment | None:
        return next((found for found in self.alignments(judge) if found.version == version), None)
