"""Finds what `latest` stands for, from where it last stood and the runs made since."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from shutil import copytree
from tempfile import TemporaryDirectory

from assay.core.errors import StoreError
from assay.core.experiments import Experiment
from assay.stats.proportions import ALPHA
from assay.stores import publish_record
from assay.stores.record import Record
from assay.workflows.baselines.gains import SIGNIFICANT_RUNS, STEADY_RUNS
from assay.workflows.baselines.level import Level, was_red_against_baseline
from assay.workflows.catalog.acceptance import last_acceptance
from assay.workflows.catalog.current import is_usable
from assay.workflows.catalog.run_catalog import RunCatalog

_SCRATCH = ".latest-"
_NEWEST_FOLLOWED = 10
"""Of a long history without `latest`, only the newest runs and the best are read in full."""


def find_latest(catalog: RunCatalog, today: Experiment) -> Record | None:
    """The record that the run `today` is compared with. None before the eval's first run."""
    return find_latest_and_gains(catalog, today)[0]


def find_latest_and_gains(
    catalog: RunCatalog, today: Experiment
) -> tuple[Record | None, dict[str, Record]]:
    """That record, and by metric any other that did better on it."""
    with current_level(catalog, today) as level:
        if level is None:
            return None, {}
        if level.record.folder.parent.name.startswith(_SCRATCH):
            level.record = keep(catalog, level.record)
            with suppress(StoreError):  # Teammates then work it out from the runs before.
                share(catalog, level.record)
        return level.record, level.held_gains


@contextmanager
def current_level(catalog: RunCatalog, today: Experiment) -> Iterator[Level | None]:
    """A combined record of the level lasts only for the block, unless it is given to `keep`."""
    history = _History(catalog, today.eval)
    if history.start is None:
        yield None
        return
    catalog.project.runs_dir.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=catalog.project.runs_dir, prefix=_SCRATCH) as scratch:
        level = Level(catalog, history.start, today, Path(scratch))
        level.held_gains = history.held_gains
        for recent in history.steps():
            level.follow(recent)
        yield level


def runs_behind_latest(catalog: RunCatalog, eval: str) -> list[str]:
    """The ids of the runs that `latest` is worked out from."""
    history = _History(catalog, eval)
    if history.start is None:
        return []
    runs = chain([history.start.experiment], history.lead_in(), *history.steps())
    held = (record.experiment for record in history.held_gains.values())
    return [run.run_id for run in chain(runs, held)]


def is_latest_behind(catalog: RunCatalog, run: Experiment, baseline: Record | None) -> bool:
    """Whether the last run found a gain or new cases, which only a whole, live one brings in."""
    if run.rules.baseline != "latest" or baseline is None:
        return False
    earlier = (x.comparison for x in catalog.own_runs(run.eval) if x.run_id != run.run_id)
    last = next(filter(None, earlier), None)
    if last is None or last.baseline != baseline.experiment.run_id:
        return False
    gated = (change for change in last.metrics.values() if change.tolerance is not None)
    has_gain = any(change.gain > 0 and change.adjusted_p < ALPHA for change in gated)
    return has_gain or any(case.why == "added" for case in last.unpaired)


def keep(catalog: RunCatalog, record: Record) -> Record:
    """The record among the project's runs. One from elsewhere may not be there next time."""
    folder = catalog.folder(record.experiment.eval, record.experiment.run_id)
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder.parent, prefix=".copy-") as draft:
            copytree(record.folder, Path(draft, "record")).rename(folder)
    return Record(folder)


def share(catalog: RunCatalog, record: Record) -> None:
    run = record.experiment
    if catalog.store is not None and catalog.store.find_experiment(run.run_id) != run:
        publish_record(record, catalog.store)


class _History:
    """An eval's runs, read back only as far as the last moment at which `latest` is known.

    That is an acceptance, or a run that was compared with `latest`. Failing both, it starts at
    the first run that got something right.
    """

    def __init__(self, catalog: RunCatalog, eval: str) -> None:
        self._catalog = catalog
        self._gone: set[str] = set()
        self.held_gains: dict[str, Record] = {}
        accepted_at, accepted = last_acceptance(catalog, eval) or (0.0, None)
        self.start = self._record(accepted)
        if self.start and not catalog.is_own(self.start.experiment):
            self.start = None
        runs = self._live_runs(eval, since=accepted_at if self.start else 0.0)
        since: list[Experiment] = []
        before: list[Experiment] = []
        for run in runs:
            since.append(run)
            if record := self._latest_of(run):
                self.start, before = record, list(islice(runs, STEADY_RUNS - 1))
                held = {metric: self._record(id) for metric, id in run.held_gains.items()}
                self.held_gains = {metric: best for metric, best in held.items() if best}
                break
        while self.start is None and since:
            first = since.pop()
            if _passing_cases(first) and not was_red_against_baseline(first):
                self.start, before = catalog.record_of(first), [first]
        self._runs = [*since, *before][::-1]
        self._first_new = len(before)

    def lead_in(self) -> list[Experiment]:
        """The runs up to the one that says where `latest` stood."""
        return self._runs[: self._first_new + 1]

    def steps(self) -> Iterator[list[Experiment]]:
        """Each run that may move the level, after the few runs before it. Oldest first."""
        new = range(self._first_new, len(self._runs))
        followed = set(new[-_NEWEST_FOLLOWED:])
        if older := new[:-_NEWEST_FOLLOWED]:
            passing = list(map(_passing_cases, self._runs))
            for streak in (1, SIGNIFICANT_RUNS, STEADY_RUNS):
                least = {at: min(passing[max(at + 1 - streak, 0) : at + 1]) for at in older}
                followed.add(max(least, key=least.__getitem__))
        return map(self._up_to, sorted(followed))

    def _up_to(self, at: int) -> list[Experiment]:
        return self._runs[max(at + 1 - STEADY_RUNS, 0) : at + 1]

    def _live_runs(self, eval: str, since: float) -> Iterator[Experiment]:
        for run in self._catalog.own_runs(eval):
            if run.started_at < since:
                return
            if is_usable(run) and not run.only_supplies_numbers and run.rescored_from is None:
                yield run

    def _latest_of(self, run: Experiment) -> Record | None:
        """What `latest` was for a run. One that left the store out saw only part of the history."""
        if run.rules.baseline != "latest" or run.baseline is None or run.baseline in self._gone:
            return None
        store = self._catalog.store
        if store is not None and store.find_experiment(run.run_id) is None:
            return None
        return self._record(run.baseline)

    def _record(self, run_id: str | None) -> Record | None:
        """None for a run that was deleted. One that is damaged is an error."""
        if run_id is None:
            return None
        if folder := self._catalog.find_folder(run_id):
            return Record(folder)
        store = self._catalog.store
        if store is not None and (stored := store.find_experiment(run_id)):
            return self._catalog.record_of(stored)
        self._gone.add(run_id)
        return None


def _passing_cases(run: Experiment) -> float:
    return run.summary.passed / run.repeats if run.summary else 0
