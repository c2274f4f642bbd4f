"""What the backend and the service agree on: each store method's arguments, in order."""

from typing import Annotated, Any, NamedTuple

from msgspec import Meta, Struct

from assay.core.experiments import Experiment
from assay.core.scores import Alignment, Score
from assay.stores.contract import MAX_BATCH, Part
from assay.stores.filters import AnyFilter, ItemFilter, ObservationFilter, ScoreFilter
from assay.stores.shapes import Batch, ItemCounts, SeriesPoint, Trace, UsageReport

MAX_REQUEST = 64 << 20
"""Bytes. Lines travel in base64, so the largest trial is three quarters of this."""

Offset = Annotated[int, Meta(ge=0, le=1 << 53)]


class _Arguments(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class PutExperiment(_Arguments, frozen=True):
    experiment: Experiment


class ReadLines(_Arguments, frozen=True):
    run_id: str
    part: Part
    offset: Offset


class PutLines(ReadLines, frozen=True):
    lines: bytes


class PutScores(_Arguments, frozen=True):
    scores: list[Score]


class PutTraces(_Arguments, frozen=True):
    traces: list[Trace]


class PutAlignment(_Arguments, frozen=True):
    alignment: Alignment


class Alignments(_Arguments, frozen=True):
    judge: str


class GetCached(_Arguments, frozen=True):
    keys: list[str]


class PutCached(_Arguments, frozen=True):
    entries: dict[str, bytes]


class Fetch(_Arguments, frozen=True):
    where: AnyFilter
    limit: Annotated[int, Meta(ge=1, le=MAX_BATCH)]
    cursor: str | None = None


class GetTrace(_Arguments, frozen=True):
    trace_id: str


class CountItems(_Arguments, frozen=True):
    where: ItemFilter
    cursor: str | None = None


class ScoreSeries(_Arguments, frozen=True):
    where: ScoreFilter
    bucket_s: float


class ReportUsage(_Arguments, frozen=True):
    where: ObservationFilter
    bucket_s: float


class Operation(NamedTuple):
    arguments: type[Struct]
    result: Any = None

    @property
    def writes(self) -> bool:
        return self.result is None


OPERATIONS = {
    "put_experiment": Operation(PutExperiment),
    "put_lines": Operation(PutLines),
    "put_scores": Operation(PutScores),
    "put_traces": Operation(PutTraces),
    "put_alignment": Operation(PutAlignment),
    "put_cached": Operation(PutCached),
    "read_lines": Operation(ReadLines, bytes),
    "alignments": Operation(Alignments, list[Alignment]),
    "get_cached": Operation(GetCached, dict[str, bytes]),
    "fetch": Operation(Fetch, Batch),
    "get_trace": Operation(GetTrace, Trace | None),
    "count_items": Operation(CountItems, ItemCounts),
    "score_series": Operation(ScoreSeries, list[SeriesPoint]),
    "usage_report": Operation(ReportUsage, UsageReport),
}
