"""A project's results: its records, and the runs in each store that its evals write to."""

import time
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Any

from cachetools import LRUCache, cached

from assay.config import Project, use_project
from assay.core.errors import AssayError, ConfigError, RecordError, StoreError, UsageError
from assay.core.experiments import Experiment
from assay.core.redaction import redact
from assay.datasets import Dataset
from assay.datasets.editing import editable_path
from assay.evaluators.adapt import name_evaluators
from assay.reports.run_marks import RunMark, mark_of
from assay.stores import ExperimentFilter, ScoreStore, open_store, publish_record
from assay.stores.record_files import files_of
from assay.workflows.baselines.left_out import archived_in
from assay.workflows.browsing.results import CurrentCase, Results, no_such_run
from assay.workflows.catalog.run import Run, file_stamp
from assay.workflows.catalog.run_catalog import RunCatalog
from assay.workflows.labelling.refreshing import with_stale_judges
from assay.workflows.project.definition import EvalDefinition
from assay.workflows.project.discovery import load_evals

_RETRY_S = 20
"""A store that is down is left alone this long, so that pages do not all wait for it."""


class _Source:
    """A store that may be down. The records can be read without it."""

    def __init__(self, setting: Any, project: Project) -> None:
        self.setting = setting
        self.problem: str | None = None
        self._project = project
        self._store: ScoreStore | None = None
        self._failed_at = 0.0
        self._lock = Lock()

    def store(self) -> ScoreStore:
        with self._lock:
            if self.problem and time.monotonic() - self._failed_at < _RETRY_S:
                raise StoreError(self.problem)
            self.problem = None
            self._store = self._store or open_store(self.setting, self._project)
            return self._store

    @contextmanager
    def tolerating(self) -> Iterator[None]:
        try:
            yield
        except (StoreError, ConfigError) as error:
            if self.problem is None:
                self.problem, self._failed_at = redact(str(error)), time.monotonic()

    def runs(self, where: ExperimentFilter) -> Iterator[Experiment]:
        with self.tolerating():
            yield from self.store().stream(where, page_size=100)

    def find(self, run_id: str) -> Experiment | None:
        with self.tolerating():
            return self.store().find_experiment(run_id)
        return None

    def close(self) -> None:
        if self._store is not None and self._store is not self.setting:
            self._store.close()


class ProjectResults(Results):
    """Looking at a run never publishes it: one that has a record here is read from that."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self._evals: dict[str, EvalDefinition] = {}
        self._unloaded: str | None = None
        try:
            with use_project(project):
                self._evals = load_evals(project)
        except UsageError as error:
            if not project.state_dir.exists() and project.settings.scores is None:
                raise
            # A project that runs its evals from pytest or a notebook has no such module.
            if project.settings.evals != "evals" or any(project.root.glob("evals*")):
                self._unloaded = redact(f"The evals could not be loaded. {error}")
        settings: list[Any] = [None]
        for eval in self._evals.values():
            if eval.scores and eval.scores not in settings:
                settings.append(eval.scores)
        self._sources = [_Source(setting, project) for setting in settings]
        self._files: dict[str, Path] = {}
        """The attachments of the records that were opened, by hash."""
        self._catalog = RunCatalog(project, False, [source.runs for source in self._sources])

    def close(self) -> None:
        for source in self._sources:
            source.close()

    def problems(self) -> list[str]:
        damaged = [
            why for folder, why in self._catalog.unreadable.copy().items() if folder.exists()
        ]
        found = [self._unloaded, *(source.problem for source in self._sources), *damaged]
        return list(filter(None, found))

    def reconnect(self) -> None:
        for source in self._sources:
            source.problem = None

    def defined_evals(self) -> list[str]:
        return list(self._evals)

    def runs(self, eval: str | None = None, before: float | None = None) -> Iterator[Experiment]:
        return self._catalog.runs(eval, before=before)

    def current(self, eval: str, newest_first: Iterable[Experiment]) -> Experiment | None:
        """As for the command line, the records here come before what others put in a store."""
        return self._catalog.current(eval) or super().current(eval, newest_first)

    def mark(self, run: Experiment) -> RunMark:
        return mark_of(run, self._catalog.is_live(run))

    def open(self, run_id: str) -> Run:
        folder = self._catalog.find_folder(run_id)
        if folder is None:
            for source in self._sources:
                if run := source.find(run_id):
                    return Run.in_store(run, source.store())
            raise no_such_run(run_id)
        opened = Run.in_record(folder)
        self._files.update(_files_of(folder, opened.stamp))
        return opened

    def attachment(self, digest: str) -> bytes | None:
        with suppress(KeyError, OSError):
            return self._files[digest].read_bytes()
        for source in self._sources:
            with source.tolerating():
                if (data := source.store().get_attachment(digest)) is not None:
                    return data
        return None

    def trace_store(self) -> ScoreStore:
        return self._sources[0].store()

    def view(self, run: Experiment, store: ScoreStore) -> Run:
        with suppress(RecordError):
            folder = self._catalog.find_folder(run.run_id)
            if folder and (opened := Run.in_record(folder)).experiment == run:
                return opened
        return super().view(run, store)

    def is_published(self, run: Run) -> bool:
        stored = self._source_of(run.experiment).find
        return run.stamp is None or stored(run.run_id) == run.experiment

    def label_store(self, run: Run, *, writing: bool = False) -> ScoreStore:
        if run.stamp is None:
            return run.store
        store = self._source_of(run.experiment).store()
        if writing and not self.is_published(run):
            # Labels are paired with verdicts in the store, so it needs the run.
            publish_record(run.record, store)
        return store

    def with_current_judges(self, run: Run) -> Experiment:
        try:
            return super().with_current_judges(run)
        except (StoreError, ConfigError) as error:
            return with_stale_judges(run.experiment, error)

    def rubric(self, run: Experiment, judge: str) -> str | None:
        if run.eval in self._evals:
            with use_project(self.project), suppress(AssayError):
                check = name_evaluators(self._evals[run.eval].evaluators).get(judge)
                if check and check.version == run.fingerprint.evaluators.get(judge):
                    return getattr(check, "rubric", None)
        return None

    def current_case(self, run: Experiment, case: str) -> CurrentCase:
        with use_project(self.project):
            dataset = self._dataset_of(run)
            found = _current_cases(dataset)
        if case not in found:
            raise UsageError(f"The dataset {dataset.name!r} no longer has this case.")
        return found[case]

    def archived_among(self, run: Experiment, cases: Collection[str]) -> set[str]:
        with use_project(self.project):
            return archived_in(self._evals.get(run.eval), run, cases)

    def edit_case(self, run: Experiment, case: str, changes: Mapping[str, Any]) -> None:
        with use_project(self.project):
            self._dataset_of(run).update(case, changes)

    def _dataset_of(self, run: Experiment) -> Dataset:
        eval = self._evals.get(run.eval)
        if eval is None or eval.dataset.name != run.dataset:
            raise UsageError(
                f"The project has no eval {run.eval!r} on the dataset {run.dataset!r}, so its "
                "cases cannot be edited here. If you have just added it, restart `assay ui`."
            )
        return eval.dataset

    def _source_of(self, run: Experiment) -> _Source:
        setting = (run.eval in self._evals and self._evals[run.eval].scores) or None
        return next(source for source in self._sources if source.setting == setting)


@lru_cache(8)
def _files_of(folder: Path, _stamp: Hashable) -> dict[str, Path]:
    return files_of(folder)


def _dataset_state(dataset: Dataset) -> Hashable:
    return dataset, file_stamp(editable_path(dataset.reading(), create=False))


@cached(LRUCache(2), key=_dataset_state, lock=Lock())
def _current_cases(dataset: Dataset) -> dict[str, CurrentCase]:
    return {case.id: CurrentCase.of(case) for case in dataset.all_cases()}
