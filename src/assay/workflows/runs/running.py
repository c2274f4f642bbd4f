"""Runs an eval, from the start or from its record. What can be refused is, before any call."""

import os
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from msgspec import Struct
from msgspec.structs import replace

from assay.core.cases import Case
from assay.core.errors import BaselineError, InfrastructureError, SharedStateError, UsageError
from assay.core.experiments import Experiment
from assay.core.policy import is_git_reference
from assay.core.results import Doubt
from assay.core.roster import Roster
from assay.datasets import Dataset
from assay.datasets.leaks import whole_row_notice
from assay.runner.trials import Executor, TrialRunner
from assay.stores.record import Record
from assay.stores.record_writer import new_run_id
from assay.workflows.baselines.at_commit import (
    edited_since,
    is_another_environment,
    is_in_doubt,
    why_broken,
)
from assay.workflows.baselines.search import (
    NEW_EVAL,
    NO_BASELINE,
    BaselineSearch,
    ChosenBaseline,
    MissingGitBaselineError,
    NewEvalError,
    recorded_baseline,
)
from assay.workflows.baselines.variables import newly_set_variables, unexplained_variables
from assay.workflows.catalog.run import Run
from assay.workflows.project.definition import EvalDefinition, require_repeats
from assay.workflows.project.loading import LoadedEval
from assay.workflows.project.options import (
    RunOptions,
    checked_options,
    plan_options,
    rules_with,
    selecting_options,
)
from assay.workflows.project.tree import TreeState, changed_dependency_files, merge_base, tree_state
from assay.workflows.runs.context import RunContext, open_context
from assay.workflows.runs.extra_trials import run_extra_trials
from assay.workflows.runs.lifecycle import OpenRun, open_run
from assay.workflows.runs.spec import RunSpec

if TYPE_CHECKING:
    from assay.workflows.runs.footprint import Footprint

_OTHER_PACKAGES = "The dependency files differ from the merge-base's"
_SAME_PACKAGES = (
    "It ran with this branch's packages. Run the eval on the merge-base with its own, which "
    "stores a baseline."
)
_called_models_here: set[Path] = set()
"""The projects of which a target has, in a run of this process."""


async def run_eval(eval: EvalDefinition, options: RunOptions) -> Run:
    """One run, with a budget and connections of its own."""
    options = checked_options(options)
    async with context_for(eval, options) as context:
        if options.get("failed"):
            from assay.workflows.runs.failed_cases import on_failed_cases

            options = on_failed_cases(context.catalog, eval, options)
        return await run_in(context, eval, options)


def context_for(
    eval: EvalDefinition | None, options: RunOptions
) -> AbstractAsyncContextManager[RunContext]:
    """On the eval's store. That of a group has none, since each of its evals brings its own."""
    return open_context(
        False if eval is None else store_setting(eval, options),
        max_cost=options.get("max_cost"),
        interrupt=options.get("interrupt"),
        progress=options.get("progress"),
    )


def store_setting(eval: EvalDefinition, options: RunOptions) -> Any:
    return eval.scores if options.get("store", True) else False


async def run_in(
    context: RunContext, eval: EvalDefinition, options: RunOptions, **fields: Any
) -> Run:
    """One run in a context that others may share. `fields` are those of a new run's experiment."""
    async with open_eval(context, eval, options, **fields) as opened:
        await opened.choose_baseline()
        return await opened.record()


class OpenEval(Struct, frozen=True):
    """An eval that is loaded and whose cases are checked. It has made no call yet."""

    run: OpenRun
    loaded: LoadedEval
    dataset: Dataset
    follows_a_run: bool
    """Whether its target runs in this process, where an earlier run may have filled its caches."""

    async def choose_baseline(self) -> None:
        run, dataset = self.run, self.dataset
        if run.spec.resumes is None:
            run.compare_with(await _choose_baseline(run, self.loaded, dataset))
        else:
            catalog, roster = run.context.catalog, run.tally.roster
            run.compare_with(recorded_baseline(catalog, run.experiment, roster, dataset))
        if self.loaded.options.get("replay") or run.experiment.replay is not None:
            _start_replaying(run, self.loaded.options, is_resumed=run.spec.resumes is not None)

    async def record(self, examine: Callable[[Self], Awaitable[None]] | None = None) -> Run:
        """`examine` may raise doubts once all the trials have run."""
        run, loaded = self.run, self.loaded
        async with run.recording():
            await run.run_plan()
            if run.cut_short:
                run.leave_race()  # Its siblings would run on while it is being concluded.
            if run.chosen.record is not None:
                await self._examine_comparison(run.chosen.record)
            await run_extra_trials(run, loaded)
            if examine is not None:
                await examine(self)
        run.result.scores = loaded.eval.scores or None
        return run.result

    async def _examine_comparison(self, stored: Record) -> None:
        from assay.workflows.runs.footprint import Footprint
        from assay.workflows.runs.leftovers import doubts_of_leftovers
        from assay.workflows.runs.scrutiny import scrutinize

        run = self.run
        leftovers = doubts_of_leftovers(seen := Footprint(run, stored))
        await _reconsider_baseline(seen, self.loaded, self.dataset)
        if any(said.startswith(_OTHER_PACKAGES) for said in run.experiment.caveats):
            run.doubt_baseline([Doubt(_SAME_PACKAGES, blocks=False)])
        run.doubt_comparison(leftovers)
        if (chosen := run.chosen.record) is not None:
            seen = seen if chosen is stored else Footprint(run, chosen)
            scrutinize(seen, self.loaded, self.dataset, may_be_cached=self.follows_a_run)


@asynccontextmanager
async def open_eval(
    context: RunContext, eval: EvalDefinition, options: RunOptions, **fields: Any
) -> AsyncIterator[OpenEval]:
    loaded = LoadedEval(eval, options, context.project)
    context.prepare(loaded.setup, loaded.models)
    async with AsyncExitStack() as stack:
        executor: Executor = TrialRunner
        if "executor" in options:
            from assay.workflows.workers.dispatch import open_executor

            executor = await stack.enter_async_context(open_executor(loaded, context.interrupt))
        resumed = None
        if options.get("resume"):
            from assay.workflows.runs.resuming import record_to_resume

            resumed = record_to_resume(context.catalog, loaded)
        spec, dataset = _describe(loaded, executor, resumed, fields)
        run, is_local = stack.enter_context(open_run(context, spec)), executor is TrialRunner
        follows_a_run = is_local and loaded.project.root in _called_models_here
        try:
            yield OpenEval(run, loaded, dataset, follows_a_run)
        finally:
            if is_local and run.tally.spending.system.calls:
                _called_models_here.add(loaded.project.root)


def _describe(
    loaded: LoadedEval, executor: Executor, resumed: Record | None, fields: dict[str, Any]
) -> tuple[RunSpec, Dataset]:
    eval, earlier = loaded.eval, resumed and resumed.experiment
    planning = (earlier.options if earlier else {}) | plan_options(loaded.options)
    dataset = eval.dataset.select(**selecting_options(planning))
    run = Experiment(
        run_id=new_run_id(),
        eval=eval.name,
        origin=earlier.origin if earlier else "run",
        started_at=time.time(),
        label=loaded.options.get("label"),
        variant=eval.variant,
        dataset=dataset.name,
        selection=dataset.selection,
        repeats=require_repeats(planning.get("repeats", eval.repeats)),
        cluster=eval.cluster,
        seed=int.from_bytes(os.urandom(4)),
        rules=earlier.rules if earlier else loaded.rules(),
        measures=loaded.measures,
        options=planning,
        runs_baseline=bool(loaded.options.get("run_baseline")),
    )
    run = replace(run, **fields)
    if earlier and (wanted := rules_with(earlier.rules, loaded.options)) != earlier.rules:
        if wanted.baseline != earlier.rules.baseline:
            raise UsageError(
                f"Run {earlier.run_id} keeps its gate, and so would not be compared with "
                f"{wanted.baseline!r}. Resume it with the options that it had, or start a new run."
            )
        unused = "A resumed run keeps its gate, so the new gate options were not used."
        run = replace(run, warnings=(unused,))
    spec = RunSpec(
        experiment=run,
        cases=_cases(loaded, dataset),
        cases_are_objects=dataset.in_memory,
        system=loaded.system,
        # The service runs no code of the folder that it happens to be in.
        tree=TreeState() if run.origin == "service" else tree_state(loaded.project.root),
        versions=loaded.versions,
        setup=loaded.setup,
        executor=executor,
        scores_timeout=eval.scores_timeout,
        dataset_file=dataset.path,
        resumes=resumed.folder if resumed else None,
    )
    return spec, dataset


def _start_replaying(run: OpenRun, options: RunOptions, *, is_resumed: bool) -> None:
    from assay.workflows.runs.replaying import choose_source, recorded_source

    given = run.context.catalog, run.experiment, run.chosen
    if is_resumed:
        run.replay_from(recorded_source(*given))
    else:
        run.replay_from(choose_source(*given, options["replay"], judges=options.get("cache", True)))


def _cases(loaded: LoadedEval, dataset: Dataset) -> Iterator[Case]:
    """All are read before any call, so the notice is the first thing that a run prints."""
    fields: dict[str, Any] = {}
    yield from loaded.checkable(dataset.cases(whole_row_fields=fields))
    if fields and loaded.options.get("progress") is not False:
        from assay.reports.text import printable

        print(printable(whole_row_notice(fields)), file=sys.stderr, flush=True)


async def _reconsider_baseline(
    footprint: "Footprint", loaded: LoadedEval, dataset: Dataset
) -> None:
    """Some models show only in a run's calls. A stored git baseline may have used others.

    And only on a live run is it sure that a changed check reads nothing that has moved since.
    """
    run, stored = footprint.run, footprint.stored.experiment
    mine = run.experiment
    if run.cut_short or not is_git_reference(mine.rules.baseline):
        return
    seen = run.tally.spending.with_seen(mine.fingerprint)
    is_fresh = stored.origin == "run-baseline" and stored.started_at > mine.started_at
    if not is_fresh and is_another_environment(stored.fingerprint, seen):
        run.experiment = replace(mine, fingerprint=seen)
        run.compare_with(await _choose_baseline(run, loaded, dataset, before_calls=False))
    elif (
        mine.runs_baseline and _is_unreliable(footprint) and (at := stored.fingerprint.code_version)
    ):
        search = BaselineSearch(run.context.catalog, mine, run.tally.roster, dataset)
        try:
            run.compare_with(search.named(await _run_baseline(run, loaded, at, None)))
        except (BaselineError, InfrastructureError) as problem:
            said = f"The stored baseline could not be run again. {problem}"
            if isinstance(problem, SharedStateError):  # The check may read that state too.
                run.doubt_baseline([Doubt(said)])
            else:
                run.warnings.append(said)
            return
    else:
        return
    if mine.rules.stop_early:
        await run.run_plan()  # It stopped on the evidence of the other baseline.


def _is_unreliable(footprint: "Footprint") -> bool:
    from assay.workflows.runs.stored_setup import lacked_by_baseline

    return footprint.run.rests_on_own_checks or bool(lacked_by_baseline(footprint))


async def _choose_baseline(
    run: OpenRun, loaded: LoadedEval, dataset: Dataset, *, before_calls: bool = True
) -> ChosenBaseline:
    """A stored run, or under `run_baseline` a new one of the merge-base."""
    root, reference = loaded.project.root, run.experiment.rules.baseline or ""
    commit = merge_base(root, reference) if is_git_reference(reference) else None
    search = BaselineSearch(run.context.catalog, run.experiment, run.tally.roster, dataset)
    try:
        chosen = search.find(commit)
        if chosen.record is not None and loaded.options.get("run_baseline"):
            if loaded.has_opaque_user:
                raise MissingGitBaselineError("Its user may have changed unseen.", "Run it again.")
            theirs, mine = chosen.record.experiment.fingerprint, run.experiment.fingerprint
            if commit and before_calls:
                if is_in_doubt(chosen.record.experiment):
                    raise MissingGitBaselineError("It was in doubt.", "Run it again.")
                if unexplained_variables(theirs, root) or newly_set_variables(theirs, mine, root):
                    raise MissingGitBaselineError("It had other variables.", "Run it again.")
            if is_another_environment(theirs, mine, before_calls=before_calls):
                raise MissingGitBaselineError("It used other models or endpoints.", "Run it again.")
    except MissingGitBaselineError as missing:
        if commit is None or not loaded.options.get("run_baseline"):
            raise
        try:
            chosen = search.named(await _run_baseline(run, loaded, commit, missing.partial))
        except NewEvalError:
            there = run.context.catalog.own_runs(run.experiment.eval, commit)
            if any(x.origin == "run" and x.fingerprint.version_dirty is False for x in there):
                raise missing from None
            run.experiment = replace(run.experiment, caveats=(*run.experiment.caveats, NEW_EVAL))
            return NO_BASELINE
    else:
        stored, roster = chosen.record, run.tally.roster
        if (
            commit
            and stored
            and loaded.options.get("run_baseline")
            and _lacks_cases(stored, roster)
        ):
            try:
                chosen = search.named(await _run_baseline(run, loaded, commit, stored))
            except (BaselineError, InfrastructureError) as problem:
                # The gate allows for cases that the stored run cannot speak for.
                run.warnings.append(f"The new and edited cases have no baseline. {problem}")
    ran_old_code = chosen.record is not None and chosen.record.experiment.origin == "run-baseline"
    if commit and ran_old_code and (changed := changed_dependency_files(root, commit)):
        caveat = (
            f"{_OTHER_PACKAGES} ({', '.join(changed)}). The "
            "baseline ran the old code with the packages installed now, so their effect is not "
            "measured."
        )
        run.experiment = replace(run.experiment, caveats=(*run.experiment.caveats, caveat))
    return chosen


def _lacks_cases(stored: Record, roster: Roster) -> bool:
    """Whether any of a run's cases has none to pair with."""
    theirs = stored.roster.with_hashes(edited_since(stored, roster))
    had = set(zip(theirs.ids, theirs.hashes, strict=True))
    return not had.issuperset(zip(roster.ids, roster.hashes, strict=True))


async def _run_baseline(
    run: OpenRun, loaded: LoadedEval, commit: str, stored: Record | None
) -> Record:
    from assay.workflows.runs.merge_base import run_merge_base

    made = (await run_merge_base(run, loaded, commit, stored)).record
    if broken := why_broken(made, run.experiment):
        raise BaselineError(
            f"{broken} See why with `assay report {made.experiment.run_id}`, and give the old "
            "code what it needs here. If it truly got nothing right, gate this change with a "
            "threshold and no baseline."
        )
    return made
