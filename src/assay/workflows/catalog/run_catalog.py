"""Finds past runs: in the project's records first, then in its score store."""

import heapq
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cached_property, lru_cache
from operator import attrgetter
from os.path import isdir, isfile
from pathlib import Path
from threading import Lock
from typing import Any, Self

from assay.config import Project, current_project
from assay.config.project import is_project
from assay.core.errors import AssayError, ConfigError, RecordError
from assay.core.experiments import Experiment
from assay.core.sources import checkout_of
from assay.stores import ExperimentFilter, ScoreStore, download, open_store
from assay.stores.record import RUN_FILE, Record
from assay.stores.record_writer import RecordWriter
from assay.workflows.catalog.current import current_run
from assay.workflows.catalog.run import Run, file_stamp

RunReference = Run | Record | str | Path
RunSource = Callable[[ExperimentFilter], Iterator[Experiment]]

_FOLDER_NAME = re.compile(r"\w[\w .\-]{0,199}")
_STARTED = attrgetter("started_at")
_PROBING = Lock()
"""Or one look at a record's lock would take another for its writer."""


class RunCatalog:
    """A project's runs: its records, merged with those of its store and of any other `sources`.

    `scores` is any setting that `open_store` takes, or False for no store.
    """

    def __init__(
        self, project: Project, scores: Any = None, sources: Sequence[RunSource] = ()
    ) -> None:
        self.project = project
        self.scores = scores
        self.unreadable: dict[Path, str] = {}
        """The records that a listing left out, and why."""
        self._sources = sources
        self._opened: ScoreStore | None = None
        self._read = lru_cache(2000)(lambda folder, _stamp: Record(folder).experiment)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._opened is not None and self._opened is not self.scores:
            self._opened.close()

    @cached_property
    def store(self) -> ScoreStore | None:
        if self.scores is not False:
            self._opened = open_store(self.scores, self.project)
        return self._opened

    def folder(self, eval: str, run_id: str) -> Path:
        # These names may come from a shared store, and must not lead out of the project.
        if not (_FOLDER_NAME.fullmatch(eval) and _FOLDER_NAME.fullmatch(run_id)):
            raise RecordError(f"The run {run_id!r} of {eval!r} has a name that no folder can have.")
        return self.project.runs_dir / eval / run_id

    def find_folder(self, run_id: str) -> Path | None:
        """The folder of a run's record here, if it has one."""
        found = _FOLDER_NAME.fullmatch(run_id) and self.project.runs_dir.glob(f"[!.]*/{run_id}")
        return next(found, None) if found else None

    def local(self, eval: str | None = None) -> Iterator[Experiment]:
        """The readable records here, of one eval or of all, newest first."""
        return (run for run in self._local(eval) if run.extends is None)

    def every_record(self) -> Iterator[Experiment]:
        """`local`, with the records of baselines' extra trials."""
        return self._local(None)

    def _local(self, eval: str | None) -> Iterator[Experiment]:
        # Found by listing, so that a name from a page's address never becomes a path.
        evals = [path for path in self.project.runs_dir.glob("[!.]*") if eval in (None, path.name)]
        return heapq.merge(*map(self._records_in, evals), key=_STARTED, reverse=True)

    def _records_in(self, parent: Path) -> Iterator[Experiment]:
        for folder in sorted(parent.glob("[!.]*/"), reverse=True):
            try:
                self.unreadable.pop(folder, None)
                yield self._read(folder, file_stamp(folder / RUN_FILE))
            except RecordError as error:
                self.unreadable[folder] = str(error)

    def runs(
        self, eval: str | None = None, code_version: str | None = None, before: float | None = None
    ) -> Iterator[Experiment]:
        """The runs here and in the stores, each once, newest first."""
        return (run for run in self._merged(eval, code_version, before) if run.extends is None)

    def own_runs(self, eval: str | None, code_version: str | None = None) -> Iterator[Experiment]:
        """Less those of the repository's other projects, which may share a store and a name."""
        return filter(self.is_own, self.runs(eval, code_version))

    def is_own(self, run: Experiment) -> bool:
        """A project that has been moved keeps its runs."""
        if (folder := run.fingerprint.folder) is None:
            return True
        home = checkout_of(self.project.root) / folder
        return home == self.project.root or not is_project(home)

    def extensions_of(self, run: Experiment) -> list[Experiment]:
        """The records of a baseline's extra trials that can be read, oldest first."""
        commit = run.fingerprint.code_version
        found = [
            other
            for other in (self._merged(run.eval, commit, None) if commit else ())
            if other.extends == run.run_id
            and (other.status != "running" or self.find_folder(other.run_id))
        ]
        return found[::-1]

    def _merged(
        self, eval: str | None, code_version: str | None, before: float | None
    ) -> Iterator[Experiment]:
        where = ExperimentFilter(eval=eval, code_version=code_version, until=before)
        here = (run for run in self._local(eval) if before is None or run.started_at < before)
        stored = [source(where) for source in self._sources]
        if self.store is not None:
            stored.append(self._stored(self.store, where))
        seen = set()
        for run in heapq.merge(here, *stored, key=_STARTED, reverse=True):
            # The record here comes first, and is the truth where a store's copy is behind it.
            if run.run_id not in seen and code_version in (None, run.fingerprint.code_version):
                seen.add(run.run_id)
                yield run

    def _stored(self, store: ScoreStore, where: ExperimentFilter) -> Iterator[Experiment]:
        """The store's runs, which may include some of other commits."""
        if (records := store.shared_records()) is not None:
            with suppress(RecordError):  # The store has its own copy of a damaged one.
                runs = [
                    self._read(folder, file_stamp(folder / RUN_FILE))
                    for folder in records
                    if where.eval in (None, folder.parent.name)
                ]
                runs.sort(key=attrgetter("started_at", "run_id"), reverse=True)
                return (run for run in runs if where.until is None or run.started_at < where.until)
        return store.stream(where, page_size=20 if where.eval else 500)

    def current(self, eval: str) -> Experiment | None:
        """The run that stands for the eval, among the records here."""
        run = current_run(self.local(eval))
        # An experiment's run here is only a copy, and the store may have a newer one.
        return None if run is not None and run.origin == "langfuse" else run

    def is_live(self, run: Experiment) -> bool | None:
        """Whether a process is writing an unfinished run. None if its record cannot tell."""
        if run.status != "running" or (folder := self.find_folder(run.run_id)) is None:
            return None
        try:
            with _PROBING, closing(RecordWriter(folder, new=False)):
                return False if Record(folder).experiment.status == "running" else None
        except AssayError as error:
            return None if error.__cause__ else True

    def find(self, reference: RunReference) -> Record:
        """The record of a run however it was given. An eval's name means its current run."""
        if not isinstance(reference, str | Path):
            return reference if isinstance(reference, Record) else reference.record
        run = self.current(str(reference))
        if run is not None and not (self.project.root / reference / RUN_FILE).exists():
            return self.record_of(run)
        try:
            return self.record(reference)
        except RecordError:
            # An eval may write to a store of its own, which only its definition names.
            for scores in _own_stores(self.project).values():
                with RunCatalog(self.project, scores) as other, suppress(RecordError):
                    return other.record(reference)
            raise

    def record(self, reference: str | Path, eval: str | None = None) -> Record:
        """The record for a run id, or in a folder. A stored run is downloaded."""
        path = self.project.root / reference
        if isdir(path) or (path.name == RUN_FILE and isfile(path)):  # noqa: PTH112, PTH113 (any text is safe)
            return _record_within(path if path.is_dir() else path.parent, eval)
        run_id = str(reference)
        if folder := self.find_folder(run_id):
            return Record(folder)
        store = self.store if _FOLDER_NAME.fullmatch(run_id) else None
        if store is not None and (stored := store.find_experiment(run_id)):
            return self.record_of(stored)
        if isinstance(reference, str) and (stored := self._langfuse_run(reference)):
            return self.record_of(stored)
        raise RecordError(
            f"There is no run {run_id!r}: it is not a record's folder, and neither "
            f"{self.project.runs_dir} nor the score store has that id. "
            "`assay list EVAL` shows the runs."
        )

    def _langfuse_run(self, name: str) -> Experiment | None:
        """The newest with this run name, or else of the experiment with this name."""
        for where in (
            ExperimentFilter(origin="langfuse", run_name=name),
            ExperimentFilter(origin="langfuse", eval=name),
        ):
            if self.store is not None and (found := self.store.page(where, limit=1)):
                return found[0]
        return None

    def record_of(self, run: Experiment) -> Record:
        folder = self.folder(run.eval, run.run_id)
        if folder.exists() or self.store is None:
            return Record(folder)
        if run.status == "running" and run.origin == "langfuse":
            why = " ".join(run.warnings) or "The service is recording it. Try again in a moment."
            raise RecordError(f"Run {run.run_id} is not complete. {why}")
        if run.status == "running":
            raise RecordError(
                f"The score store has only part of run {run.run_id}. Wait for it to end, or run "
                f"`assay publish {run.run_id}` where its record is."
            )
        return download(self.store, run.run_id, folder)


def find_record(project: Project, reference: RunReference, scores: Any = None) -> Record:
    """`RunCatalog.find`, for one run."""
    with RunCatalog(project, scores) as catalog:
        return catalog.find(reference)


@contextmanager
def score_store(scores: Any) -> Iterator[ScoreStore]:
    """The store of a setting, else the project's. One that was given open is left open."""
    with RunCatalog(current_project(), scores or None) as catalog:
        assert catalog.store is not None
        yield catalog.store


def scores_of(eval: str, given: object = None) -> Any:
    """An eval's `scores` setting, if any. A `Run` that is `given` knows it; else the project."""
    known = given.scores if isinstance(given, Run) else None
    return known or _own_stores(current_project()).get(eval)


def _own_stores(project: Project) -> dict[str, Any]:
    from assay.workflows.project.discovery import load_evals

    try:
        return {name: eval.scores for name, eval in load_evals(project).items() if eval.scores}
    except ConfigError:
        return {}


def _record_within(folder: Path, eval: str | None) -> Record:
    """CI artifacts often wrap a record in more folders."""
    if (folder / RUN_FILE).exists():
        return Record(folder)
    records = [Record(path.parent) for path in folder.rglob(RUN_FILE)]
    records = [record for record in records if eval in (None, record.experiment.eval)]
    if len(records) != 1:
        raise RecordError(
            f"{folder} holds {len(records)} run records{f' of {eval!r}' if eval else ''}. "
            f"Name the folder of one: it has {RUN_FILE} in it."
        )
    return records[0]
