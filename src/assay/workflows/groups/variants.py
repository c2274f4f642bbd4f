"""Runs an eval's variants at once, in step, within the eval's one limit on concurrency."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack

from assay.core.arguments import option
from assay.core.errors import AssayError, BaselineError, InfrastructureError, UsageError
from assay.core.groups import Refusal
from assay.core.redaction import masked_streams, redact
from assay.core.tally import ERROR, FAIL
from assay.gate.ranking import Entrant, rank
from assay.runner.progress import Progress, ProgressDisplay
from assay.workflows.catalog.run import Run
from assay.workflows.groups.group import Group
from assay.workflows.groups.opening import MAX_ON_WORKERS, Past, open_members
from assay.workflows.groups.plan import Member
from assay.workflows.groups.shared_work import Siblings
from assay.workflows.runs.context import RunContext
from assay.workflows.runs.running import OpenEval

_TICK_S = 0.1


async def run_variants(context: RunContext, members: Sequence[Member], past: Past) -> Group:
    """All are loaded and checked before any call. After that, one's trouble stops no other."""
    eval, options = members[0].eval, members[0].options
    assert eval.variant is not None
    if "executor" in options and len(members) > MAX_ON_WORKERS:
        raise UsageError(
            f"Workers can run {MAX_ON_WORKERS} variants at once, and {eval.variant.of!r} has "
            f"{len(members)}. Choose some with {option('variant')}."
        )
    shared = context.interleaved(
        options.get("concurrency", eval.concurrency), eval.judge_concurrency
    )
    refusals: list[Refusal] = []
    async with AsyncExitStack() as stack:
        stack.enter_context(masked_streams())  # The first run to end would take the masks off.
        opened = await open_members(stack, shared, members, past)
        if context.shows_progress:
            showing = asyncio.create_task(_show_progress(eval.variant.of, opened))
            stack.callback(showing.cancel)
        ready = []
        for one in opened:
            try:
                await one.choose_baseline()
                ready.append(one)
            except (BaselineError, InfrastructureError) as error:
                refusals.append(refusal(one.loaded.eval.name, error))
                last_error = error
        if not ready:
            raise last_error
        _start_race(ready)
        rules = ready[0].run.experiment.rules
        is_held = len(ready) > 1 and (rules.baseline is not None or rules.thresholds)
        siblings = Siblings(ready) if is_held else None
        recording = (_record(one, siblings) for one in ready)
        results = await asyncio.gather(*recording, return_exceptions=True)
    runs, entrants = [], []
    for one, result in zip(ready, results, strict=True):
        if isinstance(result, AssayError):
            refusals.append(refusal(one.loaded.eval.name, result))
        elif isinstance(result, BaseException):
            raise result
        else:
            runs.append(result)
            entrants.append(Entrant(result.experiment, one.run.tally))
    return Group(runs, [rank(eval.variant.of, entrants)] if runs else [], refusals)


def refusal(name: str, error: AssayError) -> Refusal:
    return Refusal(name, redact(str(error)), error.exit_code)


async def _record(opened: OpenEval, siblings: Siblings | None) -> Run:
    try:
        if siblings is None:
            return await opened.record()
        with siblings.running(opened):
            return await opened.record(siblings.examine)
    finally:
        opened.run.leave_race()


def _start_race(opened: Sequence[OpenEval]) -> None:
    first = opened[0].run.experiment
    if first.rules.stop_early and len(opened) > 1:
        from assay.gate.race import Race

        runs = [one.run for one in opened]
        tallies = {r.experiment.variant.name: r.tally for r in runs if r.experiment.variant}
        race = Race(tallies, first.rules, first.seed)
        for run in runs:
            run.race = race


async def _show_progress(label: str, opened: Sequence[OpenEval]) -> None:
    def count() -> Progress:
        statuses = b"".join(one.run.tally.statuses for one in opened)
        done = sum(one.run.tally.completed for one in opened)
        return Progress(len(statuses), done, statuses.count(FAIL), statuses.count(ERROR))

    display = ProgressDisplay(label)
    try:
        while True:
            await asyncio.sleep(_TICK_S)
            display.update(count)
    finally:
        display.close()
