"""One view of a run, whether it is in a record or in a score store."""

import weakref
from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

import msgspec

from assay.core.experiments import Experiment
from assay.core.results import GateResult, Summary
from assay.core.trials import Trial
from assay.stores import Item, ItemFilter, ScoreStore, download
from assay.stores.contract import Part
from assay.stores.filters import MAX_CASE_IDS
from assay.stores.lines import PART_FILES, read_chunk
from assay.stores.record import CASES_FILE, JOURNAL_FILE, RUN_FILE, Record, TrialLine

if TYPE_CHECKING:
    from assay.reports import Report
    from assay.stores.record_items import ItemSource

TrialKey = tuple[str, int]
"""A case's id, and the repeat."""

_Row = TypeVar("_Row")
_Line = TypeVar("_Line", bound=TrialLine)


class Run:
    """A run's numbers. Its trials stream from its record, and are looked up there or in a store."""

    store: ScoreStore
    """A store that has its items. Only a run made by `in_store` has one."""
    stamp: Hashable = None
    """For a run made by `in_record`, the state of its files."""
    skipped: tuple[str, ...] = ()
    """The judges that a rescore left out."""
    scores: Any = None
    """The `scores` setting of the eval that made it here, which may be in no evals module."""

    def __init__(
        self,
        record: Record | None,
        baseline: Record | None = None,
        experiment: Experiment | None = None,
    ) -> None:
        if record is not None:
            self.record = record
        self.baseline = baseline
        self.experiment = run = experiment or self.record.experiment
        self.run_id = run.run_id
        self.metrics = run.metrics
        self.slices = run.slices
        self.classifications = run.classifications
        self.reliability = run.reliability
        self.comparison = run.comparison
        self.cost = run.cost
        self.judges = run.judges
        self.fingerprint = run.fingerprint
        self.warnings = run.warnings

    @classmethod
    def in_store(cls, experiment: Experiment, store: ScoreStore) -> Self:
        """A stored run, ended or not."""
        run = cls(None, experiment=experiment)
        run.store = store
        return run

    @classmethod
    def in_record(cls, folder: Path) -> Self:
        """A run, ended or not, whose items are looked up in its record."""
        # Taken first, so that what is read is no older than its stamp.
        stamp = _stamp_of(folder)
        run = cls(Record(folder))
        run.stamp = stamp
        return run

    @cached_property
    def record(self) -> Record:
        """A run that is only in a store is downloaded, for as long as its record is in use."""
        from shutil import rmtree
        from tempfile import mkdtemp

        scratch = mkdtemp(prefix="assay-")
        record = Record(Path(scratch, "record"))
        weakref.finalize(record, rmtree, scratch, ignore_errors=True)
        download(self.store, self.run_id, record.folder)
        return record

    @property
    def summary(self) -> Summary:
        assert self.experiment.summary is not None, "The run has not ended."
        return self.experiment.summary

    @property
    def gate(self) -> GateResult:
        assert self.experiment.gate is not None, "The run has not ended."
        return self.experiment.gate

    @property
    def cache_key(self) -> Hashable:
        """Names a stored run's content. While that can change unnoticed, no two keys are equal."""
        run = self.experiment
        if self.stamp is not None or run.status == "running":
            return self.stamp or object()
        return self.store.org, run.run_id, run.started_at, run.finished_at

    @property
    def item_source(self) -> "ItemSource":
        if self.stamp is not None:
            return _items_of(self.path, self.stamp)
        # Reading an ended run's lines is far quicker than waiting for a store to index them.
        if self.experiment.status != "running" and (folder := self.store.lines_folder(self.run_id)):
            return _items_of(folder, _stamp_of(folder))
        return self.store

    def stored_lines(self, part: Part, kind: type[_Row]) -> Iterator[_Row]:
        """Its cases or its journal, decoding only the fields that `kind` has."""
        decode, offset = msgspec.json.Decoder(kind).decode_lines, 0
        while chunk := self._read_lines(part, offset):
            offset += len(chunk)
            yield from decode(chunk)

    def _read_lines(self, part: Part, offset: int) -> bytes:
        if self.stamp is None:
            return self.store.read_lines(self.run_id, part, offset)
        return read_chunk(self.path / PART_FILES[part], offset)

    def stored_trials(self, kind: type[_Line]) -> dict[TrialKey, _Line]:
        """The last attempt of each planned trial."""
        return {(t.case, t.repeat): t for t in self.stored_lines("trials", kind) if not t.extra}

    def stored_items(self, trials: Iterable[TrialKey]) -> dict[TrialKey, Item]:
        """Those of the trials that it has, in the order given."""
        wanted = list(trials)
        cases = list({case for case, _ in wanted})
        found = {
            (item.trial.case, item.trial.repeat): item
            for start in range(0, len(cases), MAX_CASE_IDS)
            for item in self.item_source.stream(
                ItemFilter(run_id=self.run_id, case_ids=cases[start : start + MAX_CASE_IDS])
            )
        }
        return {trial: found[trial] for trial in wanted if trial in found}

    @property
    def path(self) -> Path:
        return self.record.folder

    def trials(self) -> Iterator[Trial]:
        return self.record.trials()

    @cached_property
    def verdicts(self) -> dict[str, Trial]:
        """Every trial, in memory, by case id; with repeats, by "id#repeat"."""
        single = self.experiment.repeats == 1
        return {t.case if single else f"{t.case}#{t.repeat}": t for t in self.trials()}

    @cached_property
    def report(self) -> "Report":
        from assay.reports import Report

        return Report(self.record, self.baseline, self.experiment)

    def rows(self) -> list[dict[str, Any]]:
        """A flat dict for each trial, with its case and its checks, in the cases' order."""
        from assay.reports.notebook import flat_rows

        return list(flat_rows(self.record))

    def to_pandas(self) -> Any:
        """`rows` as a pandas DataFrame."""
        from assay.reports.notebook import pandas_frame

        return pandas_frame(self.record)

    def to_polars(self) -> Any:
        """`rows` as a polars DataFrame."""
        from assay.reports.notebook import polars_frame

        return polars_frame(self.record)

    def _repr_html_(self) -> str:
        from assay.reports.notebook import notebook_html

        return notebook_html(self.report)

    def __str__(self) -> str:
        from assay.reports import terminal_report

        return terminal_report(self.report, color=False)

    def __repr__(self) -> str:
        if self.experiment.gate is None:
            return f"<Run {self.run_id} of {self.experiment.eval}: unfinished>"
        passed = f"{self.summary.passed} of {self.summary.trials} trials passed"
        return f"<Run {self.run_id} of {self.experiment.eval}: {self.gate.verdict}, {passed}>"


def file_stamp(path: Path) -> Hashable:
    """Changes when the file does."""
    try:
        status = path.stat()
    except OSError:
        return path
    return path, status.st_size, status.st_mtime_ns, status.st_ino


def _stamp_of(folder: Path) -> Hashable:
    return tuple(file_stamp(folder / name) for name in (RUN_FILE, CASES_FILE, JOURNAL_FILE))


@lru_cache(4)
def _items_of(folder: Path, _stamp: Hashable) -> "ItemSource":
    from assay.stores.record_items import RecordItems

    return RecordItems(Record(folder))
