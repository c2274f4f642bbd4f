"""Runs the trials beyond a run's plan: to confirm a drop, to settle, or for later branches."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack
from functools import cache
from itertools import count
from typing import TYPE_CHECKING

from msgspec.structs import replace

from assay.core.errors import BaselineError
from assay.core.policy import is_git_reference
from assay.core.tally import ERROR, Tally
from assay.core.trials import Trial
from assay.runner.pending import PendingTrial
from assay.runner.sampler import Round
from assay.stores.record import Record
from assay.workflows.project.loading import LoadedEval
from assay.workflows.runs.lifecycle import OpenRun, open_run

if TYPE_CHECKING:
    from assay.gate.follow_up import FollowUp
    from assay.workflows.runs.merge_base import OldSystem
    from assay.workflows.runs.replaying import FindTrial


async def run_extra_trials(run: OpenRun, loaded: LoadedEval) -> None:
    """Call it once the plan has run, and the baseline has been scored with today's checks."""
    rules, baseline = run.experiment.rules, run.chosen.baseline
    if run.cut_short or run.tally.completed < run.tally.planned or not loaded.target.can_repeat:
        return
    if baseline is None:
        # Trials are gathered for later branches, which a replayed run cannot serve.
        if rules.settle and not run.tally.spending.cost.replayed_calls:
            await _gather(run)
    elif rules.confirm or rules.settle:
        from assay.gate.follow_up import FollowUp

        if (follow_up := FollowUp(run.tally, rules, baseline)).questions:
            await _follow_up(run, loaded, follow_up)


async def _gather(run: OpenRun) -> None:
    from assay.gate.gathering import trials_to_gather

    for trials in trials_to_gather(run.tally, run.experiment.rules):
        await _run_round(run, trials)
        if run.cut_short:
            return


async def _follow_up(run: OpenRun, loaded: LoadedEval, follow_up: "FollowUp") -> None:
    """The baseline's extra trials get a record of their own, which later runs pool with it."""
    assert run.chosen.baseline is not None and run.chosen.record is not None
    kept, spent = await _kept_trials(run)
    records = {run.chosen.baseline.tally: run.chosen.record, **kept}
    counterpart = _counterparts(follow_up, records)
    async with AsyncExitStack() as stack:
        system = None if run.cut_short else await _old_system(run, loaded, stack)
        old: OpenRun | None = None
        for wanted in follow_up.rounds([*kept], runs_baseline=system is not None, spent=spent):
            if wanted.baseline and system is not None and not run.cut_short:
                old = old or await _open_extension(run, system, stack)
                follow_up.watch(old.tally)
                records.setdefault(old.tally, run.context.catalog.record_of(old.experiment))
                await _run_round(old, wanted.baseline)
                run.cut_short = old.cut_short and f"The baseline stopped. {old.cut_short}"
            if not run.cut_short:
                await _run_round(run, wanted.candidate, counterpart)
            if run.cut_short:
                break
    extensions = [record.experiment for record in kept.values()] + ([old.experiment] if old else [])
    doubts = [doubt for extension in extensions for doubt in extension.doubts]
    if old is not None:
        run.note_baseline_usage(old.tally.spending.cost.total)
    # A run that was stored at the merge-base is sound by itself, so the verdict can rest on that.
    is_stored = run.chosen.record.experiment.origin != "run-baseline"
    run.doubt_baseline(() if is_stored else doubts)
    run.extra = follow_up.outcome(doubts[0] if doubts and is_stored else None)
    run.warnings += follow_up.warnings


def _counterparts(follow_up: "FollowUp", records: dict[Tally, Record]) -> "FindTrial":
    """Under replay, finds the baseline's trial that an extra one is paired with."""
    from assay.stores.trial_index import TrialIndex

    index_of = cache(TrialIndex)

    def find(pending: PendingTrial) -> Trial | None:
        if (place := follow_up.counterpart(pending.position, pending.repeat)) is None:
            return None
        return index_of(records[place[0]]).find(pending.case.id, place[1])

    return find


async def _kept_trials(run: OpenRun) -> tuple[dict[Tally, Record], int]:
    """The baseline's extra trials from earlier runs, and how many of them this run paid for."""
    assert run.chosen.record is not None
    catalog, kept, spent = run.context.catalog, {}, 0
    for extension in catalog.extensions_of(run.chosen.record.experiment):
        if extension.doubts and extension.made_for != run.experiment.run_id:
            continue  # They may hold another branch's change.
        record = catalog.record_of(extension)
        kept[await run.tally_of(record)] = record
        if extension.made_for == run.experiment.run_id:
            spent += len(record.tally.extra.statuses)
            run.context.allowance.charge(extension.run_id, record.tally.spending.cost.priced_usd)
    return kept, spent


async def _old_system(
    run: OpenRun, loaded: LoadedEval, stack: AsyncExitStack
) -> "OldSystem | None":
    assert run.chosen.record is not None
    commit = run.chosen.record.experiment.fingerprint.code_version
    may_run = run.experiment.runs_baseline and is_git_reference(run.experiment.rules.baseline)
    if not may_run or commit is None:
        return None
    from assay.workflows.runs.merge_base import old_system

    try:
        return await stack.enter_async_context(old_system(run, loaded, commit, run.chosen.record))
    except BaselineError as refusal:
        run.warnings.append(f"The baseline got no extra trials. {refusal}")
        return None


async def _open_extension(run: OpenRun, system: "OldSystem", stack: AsyncExitStack) -> OpenRun:
    spec, mine = system.spec_like(run), run.experiment
    experiment = replace(spec.experiment, repeats=0, extends=mine.baseline, made_for=mine.run_id)
    old = stack.enter_context(open_run(run.context, replace(spec, experiment=experiment)))
    await stack.enter_async_context(old.recording())
    stack.callback(system.vouch_for, old, None)
    return old


async def _run_round(
    run: OpenRun, trials: Sequence[tuple[int, int]], counterpart: "FindTrial | None" = None
) -> None:
    # Trials of one case are kept apart, since they may write to the same place.
    turns: defaultdict[int, Iterator[int]] = defaultdict(count)
    ordered = sorted(trials, key=lambda trial: next(turns[trial[0]]))
    pending = (PendingTrial(run.read_case(at), repeat, at, extra=True) for at, repeat in ordered)
    await run.run(Round(run.tally, pending, len(trials)), counterpart)
    tally = run.tally
    errored = tally.extra.statuses.count(ERROR)
    ran = max(tally.completed + len(tally.extra.statuses), len(tally.roster))
    if errored > run.experiment.rules.max_error_rate * ran and not run.cut_short:
        run.cut_short = f"{errored:,} of the {len(tally.extra.statuses):,} extra trials errored."
