"""Runs an eval. Whatever can be refused is refused here, before the first call."""

import os
import time
from typing import Any, cast

from msgspec.structs import replace

from assay.config import current_project, use_project
from assay.core.errors import UsageError, did_you_mean
from assay.core.experiments import Experiment, RunOrigin
from assay.core.redaction import register_environment_secrets
from assay.core.tally import Tally
from assay.stores.record_writer import new_run_id
from assay.workflows.baselines import BaselineSearch, MissingGitBaselineError, is_git_reference
from assay.workflows.drafting import draft_record
from assay.workflows.eval import Eval, require_repeats
from assay.workflows.execution import execute
from assay.workflows.fingerprint import make_fingerprint
from assay.workflows.history import History
from assay.workflows.options import RunOptions
from assay.workflows.outcome import Run
from assay.workflows.preparation import Prepared, shaping_options
from assay.workflows.tree import changed_dependency_files, merge_base


async def run_eval(eval: Eval, options: RunOptions, origin: RunOrigin = "run") -> Run:
    known = RunOptions.__annotations__
    for name in options.keys() - known.keys():
        raise UsageError(f"A run has no option {name!r}.{did_you_mean(name, known)}")
    options = cast(RunOptions, {name: it for name, it in options.items() if it is not None})
    register_environment_secrets()
    scores = eval.scores if options.get("store", True) else False
    with use_project(current_project()) as project, History(project, scores) as history:
        prepared = Prepared(eval, options, history)
        if options.get("executor") is None:
            run = await _start_or_resume(prepared, origin)
        else:
            from assay.workflows.cluster import open_executor

            async with open_executor(prepared, options["executor"]) as prepared.executor:
                run = await _start_or_resume(prepared, origin)
    run.scores = eval.scores or None
    return run


async def _start_or_resume(prepared: Prepared, origin: RunOrigin) -> Run:
    if prepared.options.get("resume"):
        from assay.workflows.resuming import resume

        return await resume(prepared)
    return await start(prepared, origin)


async def start(prepared: Prepared, origin: RunOrigin, **fields: Any) -> Run:
    """`fields` replace the new experiment's own, for a host that names its runs itself."""
    eval, options, history = prepared.eval, prepared.options, prepared.history
    shaping = shaping_options(options)
    dataset, rules = prepared.dataset(shaping), prepared.rules()
    root = history.project.root
    commit = merge_base(root, rules.baseline or "") if is_git_reference(rules.baseline) else None
    run = Experiment(
        run_id=new_run_id(),
        eval=eval.name,
        origin=origin,
        started_at=time.time(),
        dataset=dataset.name,
        selection=dataset.selection,
        repeats=require_repeats(shaping.get("repeats", eval.repeats)),
        cluster=eval.cluster,
        seed=int.from_bytes(os.urandom(4)),
        rules=rules,
        metadata={"options": shaping} if shaping else {},
    )
    run = replace(run, **fields)
    with draft_record(history, run, dataset.cases(), hold=dataset.in_memory) as draft:
        tree = prepared.tree(origin)
        fingerprint = make_fingerprint(prepared.system, tree, draft.roster, prepared.evaluators)
        run = replace(run, fingerprint=fingerprint)
        search = BaselineSearch(history, run, draft.roster, dataset)
        spent_usd = 0.0
        try:
            basis = search.find(commit)
        except MissingGitBaselineError:
            if commit is None or not options.get("run_baseline"):
                raise
            from assay.workflows.merge_base import run_merge_base

            made = await run_merge_base(prepared, run, draft, commit)
            basis = search.named(made.record)
            spent_usd = made.cost.priced_usd
        if basis.record is not None:
            run = replace(run, baseline=basis.record.experiment.run_id)
            if commit is not None and basis.record.experiment.origin == "run-baseline":
                run = _with_dependency_caveat(run, changed_dependency_files(root, commit))
        tally = Tally(draft.roster, run.repeats, prepared.evaluators)
        plan = prepared.plan(
            run, draft, tally, spent_usd, basis=basis, no_verdict_needed=origin == "calibrate"
        )
        return await execute(plan)


def _with_dependency_caveat(run: Experiment, changed: list[str]) -> Experiment:
    if not changed:
        return run
    caveat = (
        f"The dependency files differ from the merge-base's ({', '.join(changed)}). The baseline "
        "ran the old code with the packages installed now, so their effect is not measured."
    )
    return replace(run, warnings=(caveat,), metadata=run.metadata | {"caveats": [caveat]})
