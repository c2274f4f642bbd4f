"""Runs the merge-base's system in a process of its own, and scores it with this run's checks."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from itertools import islice
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from assay.config.project import is_project
from assay.core.cases import without_checks
from assay.core.errors import (
    BaselineError,
    ConfigError,
    InfrastructureError,
    SharedStateError,
    UsageError,
)
from assay.core.experiments import Fingerprint, OwnEval
from assay.core.git import is_ignored, repository_of
from assay.core.importing import paths_added_by_imports
from assay.core.policy import Gate
from assay.core.spans import Usage
from assay.core.trials import Trial
from assay.gate.groups import Groups
from assay.runner.trials import Executor
from assay.stores.record import Record
from assay.stores.record_writer import new_run_id
from assay.workflows.baselines.at_commit import clearly_better
from assay.workflows.baselines.search import NEW_EVAL, NewEvalError
from assay.workflows.baselines.shared_code import SharedCode
from assay.workflows.catalog.run import Run
from assay.workflows.project.discovery import ProjectEvals
from assay.workflows.project.fingerprint import System
from assay.workflows.project.loading import LoadedEval
from assay.workflows.project.options import selecting_options
from assay.workflows.project.tree import TreeState, former_folder
from assay.workflows.project.uses import files_written
from assay.workflows.runs.lifecycle import OpenRun, open_run
from assay.workflows.runs.old_cases import OldCases
from assay.workflows.runs.spec import RunSpec
from assay.workflows.workers.assignment import Assignment, UserTerms
from assay.workflows.workers.monkeypatches import set_up_by_script
from assay.workflows.workers.old_environment import old_environment
from assay.workflows.workers.old_eval import BranchEval, OldEval, criteria_of
from assay.workflows.workers.pools import LOCAL, LocalPool
from assay.workflows.workers.remote_producer import RemoteProducer
from assay.workflows.workers.shared_state import SharedState
from assay.workflows.workers.trial_process import ProcessEndedError, TrialProcess
from assay.workflows.workers.watch.layout import Layout, RefusedError
from assay.workflows.workers.worktree import checked_out
from assay.workflows.workers.worktree_source import WorktreeSource, reference_of


class OldSystem(Struct, frozen=True):
    """The merge-base's target, loaded and ready for trials."""

    commit: str
    system: System
    executor: Executor
    shared: SharedState
    cases: OldCases
    own: OldEval

    def vouch_for(self, run: OpenRun, stored: Record | None) -> None:
        """Call it before a record is complete. `stored` gave it some of its trials."""
        try:
            better = clearly_better(run.context.catalog, run.experiment, run.tally)
            doubts = {*self.shared.doubts(better), *(stored.experiment.doubts if stored else ())}
        except RefusedError as problem:
            raise _refusal(self.commit, str(problem), SharedStateError) from None
        measures = run.experiment.measures
        if timing := measures.timing:
            earlier = stored.experiment.measures.timing if stored else timing
            is_alike = earlier is not None and replace(earlier, watched=False) == timing
            watched = self.shared.had_subprocess or bool(earlier and earlier.watched)
            timing = replace(timing, watched=watched) if is_alike else None
        run.experiment = replace(
            run.experiment, measures=replace(measures, timing=timing), doubts=tuple(sorted(doubts))
        )

    def spec_like(self, run: OpenRun) -> RunSpec:
        """A new run of this system, on its own versions of `run`'s cases, with `run`'s checks."""
        assert run.spec.setup is not None
        rules = Gate(must_pass_tag=None, max_error_rate=run.experiment.rules.max_error_rate)
        experiment = replace(run.experiment, origin="run-baseline", rules=rules, baseline=None)
        own = OwnEval(
            borrowed=self.cases.borrowed,
            checks=self.own.checks,
            made_for_cases=run.experiment.fingerprint.dataset_version,
            unrun=self.cases.unrun,
            unrun_tags=self.own.lacking_tags,
            judge_models=self.own.judge_models,
            check_values=self.own.check_values,
            rechecked=tuple(self.own.rechecked),
            regrouped=self.own.regrouped,
            former_name=None if self.own.name == experiment.eval else self.own.name,
            evals=self.own.evals,
            max_turns=self.own.max_turns,
            user_version=self.own.user_version,
            concurrency=self.own.concurrency,
            gate=self.own.gate,
        )
        experiment = replace(
            experiment, label=None, group=None, own_eval=own, baseline_usage=Usage()
        )
        return replace(
            run.spec,
            experiment=replace(
                experiment, run_id=new_run_id(), started_at=time.time(), replay=None
            ),
            cases=self.cases,
            cases_are_objects=run.spec.cases_are_objects or self.own.in_memory,
            system=self.system,
            tree=TreeState(self.commit, dirty=False, folder=run.spec.tree.folder),
            setup=replace(run.spec.setup, target=None),
            executor=self.executor,
            resumes=None,
        )


@asynccontextmanager
async def old_system(
    run: OpenRun, loaded: LoadedEval, commit: str, stored: Record | None
) -> AsyncIterator[OldSystem]:
    """The merge-base's system, for as long as the block lasts.

    If it cannot be shown to have been the old one, this raises BaselineError, also at the end.
    """
    project, eval, max_cost = loaded.project, loaded.eval, run.context.allowance.max_cost
    branch = _branch_eval(run, loaded, commit)
    if len(loaded.conversations) > 1:
        raise _refusal(commit, "Its target holds several conversations. Give each its own eval.")
    talk = next(iter(loaded.conversations), None)
    repository = repository_of(project.root)
    folder = project.root.relative_to(repository)
    written = files_written(project, repository)
    with checked_out(repository, commit, project.root, project.settings, written) as worktree:
        layout = worktree.layout
        root = _old_root(layout, folder, commit)
        variables, doubtful = old_environment(layout, commit)
        for name in set_up_by_script(loaded.setup, project.root)[:1]:
            layout.note(
                "doubt",
                f"This script may have changed {name}, and the old code ran without that. Do the "
                "set-up in the target, or as the evals module is imported.",
            )
        shared = SharedState(worktree, project, variables, [*filter(None, [eval.dataset.path])])
        source = WorktreeSource(
            layout.scratch,
            eval.name,
            reference_of(eval.graph),
            doubtful,
            paths_added_by_imports,
            branch,
            bool(eval.arguments),
            eval.variant.of if eval.variant else None,
        )
        assignment = Assignment(source, replace(loaded.setup, target=None, evaluators={}), max_cost)
        if talk is not None:
            assignment = replace(assignment, user=UserTerms(talk.user is not None, talk.max_turns))
        process = TrialProcess(LocalPool(root, variables), LOCAL, assignment)
        producer = RemoteProducer(process, talk.user if talk else None)
        watching = asyncio.create_task(shared.keep_watch())
        try:
            try:
                system = (await process.start()).system
            except (UsageError, ProcessEndedError) as problem:
                raise _failure(commit, layout, str(problem)) from problem
            assert system is not None
            if (talk is None) != (system.user_version is None):
                raise _refusal(commit, "Only one of the two targets is a conversation.")
            own = replace(OldEval.load(layout), user_version=system.user_version)
            system = replace(system, user_version=loaded.system.user_version)
            producer.suspect, producer.sends_whole_cases = branch.suspect, own.scores_too
            cases = OldCases(run, eval.dataset, own, stored)
            producer.new_cases = frozenset(cases.borrowed if own.has_cases and own.kept else ())
            yield OldSystem(commit, system, producer.open, shared, cases, own)
        finally:
            watching.cancel()
            await process.stop()
        if producer.failure is not None:
            raise _failure(commit, layout, producer.failure)


async def run_merge_base(
    run: OpenRun, loaded: LoadedEval, commit: str, stored: Record | None = None
) -> Run:
    """Make and keep the baseline for `run`. The trials that `stored` has are not run again."""
    async with old_system(run, loaded, commit, stored or run.chosen.record) as system:
        spec = system.spec_like(run)
        if stored is not None and stored.experiment.fingerprint.evaluators != spec.versions:
            stored = None  # One record cannot hold the verdicts of two sets of checks.
        if stored is not None:
            # It is as old as its oldest trial, so today's checks will be asked of it.
            dated = replace(spec.experiment, started_at=stored.experiment.started_at)
            spec = replace(spec, experiment=dated)
        with open_run(run.context, spec) as old:
            async with old.recording():
                for trial in _still_valid(stored, old) if stored else ():
                    old.add(trial)
                copied = old.tally.spending.cost.total
                await old.run_plan()
                run.note_baseline_usage(old.tally.spending.cost.total - copied)
                system.vouch_for(old, stored)
    made = old.result
    if made.gate.verdict == "error":
        first = next((f" The first error: {t.error}" for t in made.trials() if t.error), "")
        raise InfrastructureError(
            f"The baseline at {commit[:10]} gave no usable result (run {made.run_id}). "
            f"{' '.join(made.gate.reasons)}{first}"
        )
    return made


def _old_root(layout: Layout, folder: Path, commit: str) -> Path:
    """The project's folder in the checkout, which the branch may have moved."""
    if is_project(root := Path(layout.worktree, folder)):
        return root
    if (former := former_folder(Path(layout.repository), folder, commit)) is not None:
        ignored = (Path(name) for name in sorted((*layout.built, *layout.maybe_built)))
        for name in islice((name for name in ignored if name.is_relative_to(folder)), 1):
            layout.note(
                "doubt",
                f"The project has moved from {former}, where the old code lacks ignored files such "
                f"as {name}. Copy those that it needs there, and list them in shared_files.",
            )
        return Path(layout.worktree, former)
    if not root.is_dir():
        raise BaselineError(
            f"The merge-base {commit[:10]} has no folder {folder} to run. If the project is new, "
            "gate this change with a threshold and no baseline."
        )
    return root


def _branch_eval(run: OpenRun, loaded: LoadedEval, commit: str) -> BranchEval:
    then, roster = Fingerprint(code_version=commit), run.tally.roster
    shared = SharedCode(loaded.target, loaded.project.root, then, loaded.system.graph_hash)
    sharing = {name: check for name, check in loaded.evaluators.items() if shared.used_by(check)}
    reads_rows = any("row" in check.arguments for check in loaded.evaluators.values())
    cases = run.cases() if reads_rows or loaded.check_kinds else ()
    criteria = {case.id: criteria_of(case, reads_rows=reads_rows) for case in cases}
    return BranchEval(
        Groups.of(run.experiment.rules, roster),
        frozenset(map(without_checks, roster.hashes)),
        selecting_options(run.experiment.options) | {"ids": None},
        is_ignored(run.spec.dataset_file, loaded.project.root),
        frozenset(name for name, check in sharing.items() if shared.changed_in(check)),
        frozenset(sharing),
        {
            name: check.version
            for name, check in loaded.evaluators.items()
            if name in sharing or not (check.versioning == "complete" or check.is_judge)
        },
        {id: found for id, found in criteria.items() if found},
        reads_rows,
        _eval_names(loaded),
    )


def _eval_names(loaded: LoadedEval) -> frozenset[str]:
    with suppress(ConfigError):  # A script or a notebook needs no evals module.
        return frozenset(ProjectEvals(loaded.project).by_name)
    return frozenset()


def _still_valid(stored: Record, run: OpenRun) -> Iterator[Trial]:
    """The stored trials of the cases that have not changed."""
    roster = run.tally.roster
    for trial in stored.trials():
        position = roster.positions.get(trial.case)
        is_same = position is not None and roster.hashes[position] == trial.case_hash
        if is_same and trial.repeat < run.experiment.repeats and not trial.infrastructure:
            yield replace(trial, attempt=0)


def _failure(commit: str, layout: Layout, reason: str) -> BaselineError:
    """What the watch refused comes first, since the old code may have failed because of it."""
    refused = layout.problem()
    with suppress(FileNotFoundError):
        if not refused and OldEval.load(layout).is_new:
            return NewEvalError(NEW_EVAL)
    return _refusal(commit, refused, SharedStateError) if refused else _refusal(commit, reason)


def _refusal(commit: str, reason: str, kind: type[BaselineError] = BaselineError) -> BaselineError:
    return kind(
        f"The merge-base {commit[:10]} cannot be run as a baseline. {reason} "
        "You can also build that commit afresh and run the eval there, which stores a baseline."
    )
