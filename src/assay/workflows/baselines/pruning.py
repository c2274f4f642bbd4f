"""Chooses the old runs that a project can do without, and removes them."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from assay.config import Project
from assay.core.errors import RecordError, UsageError, did_you_mean
from assay.core.experiments import Experiment
from assay.core.jsonform import digest
from assay.stores import ExperimentFilter, ScoreFilter
from assay.stores.files.layout import FORMAT_FILE, file_name
from assay.stores.files.removing import remove_folders, remove_runs, runs_folder
from assay.stores.files.store import FilesSettings, FilesStore
from assay.stores.record_files import files_of
from assay.stores.record_writer import RecordWriter
from assay.workflows.baselines import at_commit
from assay.workflows.baselines.latest import runs_behind_latest
from assay.workflows.catalog.acceptance import last_acceptance
from assay.workflows.catalog.current import current_run
from assay.workflows.catalog.run_catalog import RunCatalog
from assay.workflows.project.discovery import load_evals


@dataclass(frozen=True)
class Plan:
    runs: list[Experiment]
    """Newest first."""
    kept: dict[str, str]
    """Why each run stays, by its id."""
    records: dict[str, Path]
    stores: list[FilesStore]
    """Those under .assay, which are this machine's alone."""

    @property
    def doomed(self) -> list[str]:
        return [run.run_id for run in self.runs if run.run_id not in self.kept]

    def size(self) -> int:
        folders = [runs_folder(s) / file_name(id) for s in self.stores for id in self.doomed]
        folders += [self.records[id] for id in self.doomed if id in self.records]
        return sum(file.stat().st_size for folder in folders for file in folder.glob("*.json*"))


def plan_pruning(project: Project, evals: Collection[str], keep: int) -> Plan:
    """Without `evals`, of them all. A store that cannot be read is an error: it may have labels."""
    with ExitStack() as stack:
        own = _own_stores(project)
        catalogs = [stack.enter_context(RunCatalog(project, s)) for s in _settings(project, own)]
        private = [
            store
            for catalog in catalogs
            if isinstance(store := catalog.store, FilesStore) and store.state_dir is not None
        ]
        here = RunCatalog(project, False)
        found = {run.run_id: run for s in private for run in s.stream(ExperimentFilter())}
        records = {}
        for run in here.every_record():
            found[run.run_id], records[run.run_id] = run, here.folder(run.eval, run.run_id)
        by_eval = defaultdict(list)
        for run in sorted(found.values(), key=lambda run: run.started_at, reverse=True):
            by_eval[run.eval].append(run)
        for name in set(evals) - by_eval.keys():
            raise UsageError(f"No eval {name!r} has runs here.{did_you_mean(name, by_eval)}")
        labelled = _labelled(catalogs)
        kept: dict[str, str] = {}
        for name, runs in by_eval.items():
            # A run with --no-store finds its baseline among the records alone.
            views = [here, stack.enter_context(RunCatalog(project, own.get(name)))]
            for reason, ids in _reasons_to_keep(runs, views, keep, labelled):
                kept = dict.fromkeys(ids, reason) | kept
        kept |= {id: "running" for id, folder in records.items() if _is_being_written(folder)}
        chosen = [
            run for name, runs in by_eval.items() if not evals or name in evals for run in runs
        ]
        staying = kept.keys() | (found.keys() - {run.run_id for run in chosen})
        kept = dict.fromkeys(_needed_by(staying, found), "needed by those") | kept
        return Plan(chosen, kept, records, private)


def remove(project: Project, plan: Plan) -> int:
    """Returns how many runs went. One that was resumed since the plan stays."""
    doomed = {
        id
        for id in plan.doomed
        if id not in plan.records or not _is_being_written(plan.records[id])
    }
    try:
        staying = (folder for folder in project.runs_dir.glob("*/*/") if folder.name not in doomed)
        in_use = {digest for folder in staying for digest in files_of(folder)}
        for store in plan.stores:
            with closing(store):
                remove_runs(store, doomed, in_use)
        remove_folders([plan.records[id] for id in doomed if id in plan.records])
    except OSError as error:
        raise RecordError(f"Not every run could be removed: {error}") from error
    return len(doomed)


def _own_stores(project: Project) -> dict[str, Any]:
    """A project that runs its evals from pytest or a notebook has no module of them."""
    has_module = project.settings.evals != "evals" or any(
        (project.root / name).exists() for name in ("evals.py", "evals")
    )
    evals = load_evals(project) if has_module else {}
    return {name: eval.scores for name, eval in evals.items() if eval.scores}


def _settings(project: Project, own: dict[str, Any]) -> list[Any]:
    """Every store that the project uses, with the default one and the pages' copies."""
    leftovers = [project.state_dir / "ui"]
    if project.settings.scores is not None:
        leftovers.append(project.root / FilesSettings().path)
    settings: list[Any] = [None, *({"path": p} for p in leftovers if (p / FORMAT_FILE).exists())]
    for setting in own.values():
        if setting not in settings:
            settings.append(setting)
    return settings


def _labelled(catalogs: list[RunCatalog]) -> set[str]:
    return {
        run_id
        for catalog in catalogs
        if catalog.store is not None
        for score in catalog.store.stream(ScoreFilter(source="human"))
        for run_id in (score.run_id, score.other_run_id)
        if run_id is not None
    }


def _reasons_to_keep(
    runs: list[Experiment], views: list[RunCatalog], keep: int, labelled: set[str]
) -> Iterator[tuple[str, list[str]]]:
    """Of one eval's runs, newest first."""
    name, whole = runs[0].eval, [run for run in runs if run.extends is None]
    yield "newest", [run.run_id for run in (*whole[:keep], current_run(whole)) if run]
    yield "accepted", [found[1] for view in views if (found := last_acceptance(view, name))]
    # A rescore's verdicts are paired with the labels on its original.
    yield "labelled", [run.run_id for run in runs if {run.run_id, run.rescored_from} & labelled]
    yield "for git baselines", [run.run_id for run in _git_baselines(whole)]
    yield "for `latest`", [id for view in views for id in runs_behind_latest(view, name)]


def _git_baselines(runs: list[Experiment]) -> Iterator[Experiment]:
    """At each commit, the run that a branch would be given, of each kind that it might ask for."""
    kinds = defaultdict(list)
    for run in runs:
        if run.fingerprint.code_version and run.fingerprint.version_dirty is False and run.summary:
            made_by = run.fingerprint
            system = (made_by.code_version, made_by.config_hash, made_by.models, made_by.endpoints)
            test = (made_by.dataset_version, made_by.evaluators_hash, made_by.user_version)
            how = (run.origin, run.repeats, run.selection, run.summary.passed > 0)
            kinds[digest((system, test, how))].append(run)
    for alike in kinds.values():
        if chosen := next(at_commit.ranked(alike, alike[0]), None):
            yield chosen


def _needed_by(staying: set[str], runs: dict[str, Experiment]) -> set[str]:
    """What their reports and resumes read. A baseline's own baseline is not needed."""
    needed = set(staying)
    for run in (runs[id] for id in staying if id in runs):
        needed.update(filter(None, (run.baseline, run.replay.source if run.replay else None)))
    needed.update([runs[id].rescored_from or id for id in needed if id in runs])
    return needed | {id for id, run in runs.items() if run.extends in needed}


def _is_being_written(record: Path) -> bool:
    try:
        RecordWriter(record, new=False).close()
    except RecordError:
        return True
    return False
