"""Chooses the run to compare with."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from assay.config import Project
from assay.core.arguments import option
from assay.core.errors import BaselineError, RecordError
from assay.core.experiments import Experiment
from assay.core.importing import files_used_by_imports
from assay.core.policy import is_git_reference
from assay.core.roster import Roster
from assay.core.sources import checkout_of, is_project_file
from assay.datasets import Dataset
from assay.gate import Baseline
from assay.gate.predecessors import find_predecessors
from assay.gate.rules import pair_cases, why_too_few_pair
from assay.stores.record import Record
from assay.workflows.baselines import at_commit
from assay.workflows.baselines.users import why_another_user
from assay.workflows.catalog.current import why_not_live
from assay.workflows.catalog.run_catalog import RunCatalog
from assay.workflows.project.patterns import absolute_patterns, is_listed
from assay.workflows.project.tree import commit_of
from assay.workflows.project.uses import source_of


class ChosenBaseline(Struct, frozen=True):
    """What a run is compared with, if anything."""

    record: Record | None = None
    baseline: Baseline | None = None
    is_merge_base: bool = False
    held_gains: Mapping[str, Record] = {}
    """The records of the baseline's `held_gains`."""

    def holding(self, gains: Mapping[str, Record], roster: Roster) -> "ChosenBaseline":
        assert self.baseline is not None
        held = {metric: as_baseline(record, roster, None) for metric, record in gains.items()}
        return replace(self, baseline=replace(self.baseline, held_gains=held), held_gains=gains)


NO_BASELINE = ChosenBaseline()
NEW_EVAL = "The merge-base has no such eval, variant or target, so this run has no baseline."
_FIX = "Use a git baseline with --run-baseline, which also compares new and edited cases."


class MissingGitBaselineError(BaselineError):
    """Running the merge-base would supply it."""

    def __init__(self, cause: str, fix: str, partial: Record | None = None) -> None:
        super().__init__(f"{cause} {fix}")
        self.partial = partial
        """A stored run whose only fault is that it lacks cases."""
        self.cause = cause


class NewEvalError(BaselineError):
    """The branch adds the system that the eval tests, so there is no old one."""


def as_baseline(record: Record, roster: Roster, dataset: Dataset | None) -> Baseline:
    """A record as the gate takes it. The dataset tells removed cases from those left out."""
    archived: set[str] = set()
    unselected: set[str] = set()
    run = record.experiment
    unrun = run.own_eval.unrun if run.own_eval else ()
    if dataset is not None and (unrun or record.roster.ids != roster.ids):
        absent = {*record.roster.ids, *unrun}.difference(roster.ids)
        for case in dataset.all_cases() if absent else ():
            if case.id in absent:
                (archived if case.status == "archived" else unselected).add(case.id)
    tally, versions = record.tally, run.fingerprint.evaluators
    if edited := at_commit.edited_since(record, roster):
        tally = copy(tally)
        tally.roster = tally.roster.with_hashes(edited)
    borrowed = roster.positions.keys() & run.own_eval.borrowed if run.own_eval else ()
    return Baseline(
        run.run_id,
        tally,
        versions,
        archived,
        unselected,
        run.doubts,
        edited=tuple(edited),
        borrowed=borrowed,
        unrun=unrun,
        unrun_tags=run.own_eval.unrun_tags if run.own_eval else {},
    )


def recorded_baseline(
    catalog: RunCatalog, run: Experiment, roster: Roster, dataset: Dataset
) -> ChosenBaseline:
    """The baseline that a run chose when it started."""
    if run.baseline is None:
        is_git = is_git_reference(run.rules.baseline)
        return ChosenBaseline(is_merge_base=is_git and NEW_EVAL not in run.caveats)
    try:
        record = catalog.record(run.baseline)
    except RecordError:
        record = catalog.record(run.rules.baseline or run.baseline, run.eval)
        if record.experiment.run_id != run.baseline:
            raise
    held = {metric: catalog.record(id) for metric, id in run.held_gains.items()}
    return ChosenBaseline(record, as_baseline(record, roster, dataset)).holding(held, roster)


class BaselineSearch:
    """Finds the baseline for a run that has its cases and fingerprint, and has made no call."""

    def __init__(
        self, catalog: RunCatalog, run: Experiment, roster: Roster, dataset: Dataset | None
    ) -> None:
        self._catalog = catalog
        self._run = run
        self._roster = roster
        self._dataset = dataset
        self.objection: str | None = None
        """Why the first run that was turned down is not comparable."""

    def find(self, merge_base: str | None) -> ChosenBaseline:
        """The baseline that the gate names. `merge_base` is the commit of a git baseline."""
        reference = self._run.rules.baseline
        if reference is None:
            return NO_BASELINE
        if merge_base is not None:
            return self._at_commit(merge_base)
        if reference == "latest":
            return self._latest()
        try:
            return self.named(self._catalog.record(reference, self._run.eval))
        except RecordError as error:
            is_ref = commit_of(self._catalog.project.root, reference) is not None
            hint = f" For the git reference, write git:{reference}." if is_ref else ""
            raise BaselineError(f"The baseline cannot be used. {error}{hint}") from error

    def named(self, record: Record) -> ChosenBaseline:
        run = record.experiment
        if not run.is_complete:
            raise BaselineError(
                f"Run {run.run_id} did not run all of its cases, so it cannot be a baseline. "
                "Name a complete run."
            )
        if replayed := why_not_live(run):
            raise BaselineError(f"{replayed} Name a run that was made without replay.")
        chosen = self._comparable(record)
        if chosen is None:
            raise BaselineError(f"{self.objection} {_FIX}")
        return chosen

    def _at_commit(self, commit: str) -> ChosenBaseline:
        mine = self._run.fingerprint
        if mine.code_version == commit and mine.version_dirty is False:
            _require_one_repository(self._catalog.project)
            _require_no_pull_request(str(self._run.rules.baseline))
            return ChosenBaseline(is_merge_base=True)
        runs = list(at_commit.ranked(self._catalog.own_runs(self._run.eval, commit), self._run))
        partial = None
        for run in _one_of_each_kind(runs):
            record = self._catalog.record_of(run)
            broken = at_commit.why_broken(record, self._run)
            if unfit := broken or at_commit.why_too_narrow(record, self._run, self._roster):
                self.objection = self.objection or unfit
            elif chosen := self._comparable(record):
                return chosen
            other_user = why_another_user(run, self._run)
            if not (
                broken or other_user or at_commit.is_another_environment(run.fingerprint, mine)
            ):
                partial = partial or record
        where = f"the merge-base {commit[:10]}"
        if runs:
            cause = f"No run at {where} is comparable. {self.objection}"
            raise MissingGitBaselineError(cause, _FIX, partial)
        raise MissingGitBaselineError(
            f"There is no complete run of {self._run.eval!r} on a clean tree at {where}.",
            f"Add {option('run_baseline', True)} to run that commit now, or run the eval there "
            "first.",
        )

    def _latest(self) -> ChosenBaseline:
        from assay.workflows.baselines.latest import find_latest_and_gains

        record, gains = find_latest_and_gains(self._catalog, self._run)
        if record is None or self._is_unrelated(record):
            return NO_BASELINE
        if chosen := self._comparable(record):
            return chosen.holding(gains, self._roster)
        raise BaselineError(
            f"{self.objection} To move `latest` on, make a run without a baseline, and give its "
            "id to `assay accept`."
        )

    def _is_unrelated(self, record: Record) -> bool:
        """Whether none of this run's cases can have been one of the record's."""
        if not record.roster.positions.keys().isdisjoint(self._roster.ids):
            return False
        baseline = self._baseline_of(record)
        found = find_predecessors(self._roster, baseline, pair_cases(self._roster, record.tally))
        return not (found.known or (found.arrived and found.departed))

    def _baseline_of(self, record: Record) -> Baseline:
        return as_baseline(record, self._roster, self._dataset)

    def _comparable(self, record: Record) -> ChosenBaseline | None:
        baseline = self._baseline_of(record)
        objection = why_another_user(record.experiment, self._run)
        objection = objection or self._why_not(record, baseline)
        self.objection = self.objection or objection
        return None if objection else ChosenBaseline(record, baseline)

    def _why_not(self, record: Record, baseline: Baseline) -> str | None:
        if self._run.rules.baseline == "latest":
            return None  # There is no other to turn to, and a few cases are evidence too.
        # A case whose own checks were edited will pair, once the baseline is scored with them.
        scored = copy(baseline.tally)
        scored.roster = scored.roster.with_hashes(self._roster.checks_edited_since(scored.roster))
        return why_too_few_pair(pair_cases(self._roster, scored), baseline)


def _require_no_pull_request(reference: str) -> None:
    """For this event, GitHub checks out the base branch unless it is told otherwise."""
    if os.environ.get("GITHUB_EVENT_NAME") == "pull_request_target" and reference != "git:HEAD":
        raise BaselineError(
            "This job is for a pull request, and has its base checked out, so the change would go "
            "untested. Use the `pull_request` event."
        )


def _require_one_repository(project: Project) -> None:
    """The project's commit says nothing of an application that another repository holds."""
    top = checkout_of(project.root)
    shared = absolute_patterns(project.root, [*project.settings.shared_files, sys.prefix, str(top)])
    read = (source_of(path) for use, path in files_used_by_imports if use == "read")
    for file in (Path(x) for x in read if x.endswith(".py") and is_project_file(x)):
        other = checkout_of(file.parent)
        if (other / ".git").exists() and file.exists() and not is_listed(file, shared):
            raise BaselineError(
                f"{file} is in another repository than the project, so a git baseline cannot see "
                f"it change. Use {option('baseline', 'latest')}, or keep assay.toml in {other}. "
                "If it is no part of what you gate, list its folder in shared_files."
            )


def _one_of_each_kind(runs: Iterable[Experiment]) -> Iterator[Experiment]:
    """The first run with each set of cases and models. If it is turned down, so are the rest."""
    kinds = set()
    for run in runs:
        made_by = run.fingerprint
        test = (made_by.dataset_version, made_by.user_version)
        kind = (test, made_by.models, made_by.endpoints, run.origin)
        if kind not in kinds:
            kinds.add(kind)
            yield run
