"""What a score store's backend implements."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal, Self

import msgspec

from assay.core.errors import RecordError, StoreError, UsageError
from assay.core.experiments import RECORD_FORMAT, Experiment
from assay.core.jsonform import encode
from assay.core.scores import Alignment, Score
from assay.stores.activity import Activity
from assay.stores.arrivals import Arrival, Arrivals
from assay.stores.filters import Filter, ItemFilter, ObservationFilter, ScoreFilter
from assay.stores.monitor_state import MonitorState
from assay.stores.shapes import (
    Batch,
    ItemCounts,
    SeriesPoint,
    Trace,
    TraceSize,
    TraceSummary,
    UsageReport,
)

LOCAL_ORG = "local"
ONLINE_TTL_DAYS = 365.0
MAX_BATCH = 1000
"""The most rows that one `fetch` is asked for."""

_CONTENT, _PRESENT = "attachment:", "has-attachment:"

Part = Literal["cases", "trials"]


def unknown_run(run_id: str) -> StoreError:
    return StoreError(f"The score store has no experiment {run_id!r}. Publish it first.")


def check_format(experiment: Experiment) -> None:
    if experiment.format > RECORD_FORMAT:
        raise RecordError(
            f"Run {experiment.run_id} was recorded by a newer version of Assay. Upgrade Assay."
        )


class Backend(ABC):
    """Keeps one org's rows. An implementation extends `ScoreStore`, which adds the listings.

    msgspec can serialise the abstract methods' arguments and results. Every write can be
    repeated harmlessly, and is kept once it has returned.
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

    def takes_lines(self, lines: bytes) -> bool:
        """False for what is too large for `put_lines`."""
        return True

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

    def put_attachment(self, data: bytes) -> None:
        """Keep a file under its SHA-256. By default it is an entry beside the judge cache's."""
        digest = sha256(data).hexdigest()
        self.put_cached({_CONTENT + digest: encode(data)})
        self.put_cached({_PRESENT + digest: b"true"})

    def share_lines(self, run_id: str, record: Path) -> bool:
        """Read a run's cases and trials from its record, if it can, and so need no `put_lines`."""
        return False

    def lines_folder(self, run_id: str) -> Path | None:
        """A folder that has the run's lines as a record does, if the store keeps one."""
        return None

    def shared_records(self) -> list[Path] | None:
        """Its runs' records, if it shares the lines of all and they are quicker to list."""
        return None

    def copy_attachment(self, path: Path) -> None:
        """`put_attachment` for one of a record's files."""
        self.put_attachment(path.read_bytes())

    def lacking_attachments(self, digests: Sequence[str]) -> list[str]:
        """Those of these hashes that it has no file for."""
        present = self.get_cached([_PRESENT + digest for digest in digests])
        return [digest for digest in digests if _PRESENT + digest not in present]

    def get_attachment(self, digest: str) -> bytes | None:
        with suppress(KeyError, ValueError):
            entry = self.get_cached([_CONTENT + digest])[_CONTENT + digest]
            data = msgspec.json.decode(entry, type=bytes)
            return data if sha256(data).hexdigest() == digest else None
        return None

    @abstractmethod
    def fetch(self, where: Filter[Any], limit: int, cursor: str | None) -> Batch:
        """Up to `limit` matching rows after `cursor`. Every listing is built on this."""

    @abstractmethod
    def get_trace(self, trace_id: str) -> Trace | None:
        """A trace with its spans, in the order they started."""

    def get_traces(self, trace_ids: Sequence[str]) -> list[Trace]:
        """`get_trace` for those of the ids that the store has, in their order."""
        return [trace for id in trace_ids if (trace := self.get_trace(id)) is not None]

    def trace_sizes(self, trace_ids: Sequence[str]) -> dict[str, TraceSize]:
        """Of those that the store has. Only the service needs this method and the next three."""
        return {
            trace.trace_id: TraceSize(len(trace.spans), len(encode(trace.spans)))
            for trace in self.get_traces(trace_ids)
        }

    def count_spans(self, trace_id: str) -> int:
        return len(trace.spans) if (trace := self.get_trace(trace_id)) else 0

    def delete_traces(self, *, trace_id: str | None = None, user: str | None = None) -> int:
        """Delete an application's trace, or all of a user's, with their scores. Says how many."""
        raise UsageError("Traces can be deleted only from SQLite, PostgreSQL or ClickHouse.")

    def stored_bytes(self) -> int:
        """The size of the org's rows as JSON, or 0 where the store cannot tell."""
        return 0

    def trace_summaries(self, trace_ids: Sequence[str]) -> list[TraceSummary]:
        """For those of the ids that the store has, in their order. Only the pages need it."""
        raise self._lacks_monitors()

    def activity(self, since: float, until: float, bucket_hours: int) -> Activity:
        """Totals of applications' traces. Both times are taken back to a whole hour."""
        raise self._lacks_monitors()

    def arrivals(self, after: Arrival, quiet_s: float, limit: int) -> Arrivals:
        """Applications' traces that have had no new part for `quiet_s`, in order of arrival.

        A new part moves its trace to the end. Only monitors need this method and the next three.
        """
        raise self._lacks_monitors()

    def online_scores(self, score_ids: Sequence[str]) -> list[Score]:
        """Those of these scores that the store has, and that have a rule."""
        raise self._lacks_monitors()

    def put_monitor(self, state: MonitorState) -> None:
        """Write a monitor's state, unless the stored one has a higher `term`."""
        raise self._lacks_monitors()

    def monitors(self) -> list[MonitorState]:
        """The state of every monitor that has run, by name."""
        return []

    def _lacks_monitors(self) -> UsageError:
        return UsageError(
            f"{type(self).__name__} cannot serve monitors or the pages of traces. "
            "Use a built-in backend."
        )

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
        if not org or not isinstance(org, str):
            raise UsageError(f"An org's name is text that is not empty, not {org!r}.")
        handle = copy(self)
        handle.org = org
        return handle

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
