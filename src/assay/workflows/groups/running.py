"""Runs evals one after another under one budget, each with its variants."""

from collections.abc import Sequence
from contextlib import AsyncExitStack

from assay.core.arguments import option
from assay.core.errors import AssayError, InfrastructureError, UsageError
from assay.core.groups import Refusal
from assay.workflows.catalog.run_catalog import RunCatalog
from assay.workflows.groups.group import Group
from assay.workflows.groups.missing import (
    missing_evals,
    renamed_below_latest,
)
from assay.workflows.groups.moved_cases import moved_and_failing, moved_without_baseline
from assay.workflows.groups.opening import Past, open_members
from assay.workflows.groups.plan import GroupPlan
from assay.workflows.groups.variants import refusal, run_variants
from assay.workflows.project.definition import EvalDefinition
from assay.workflows.project.discovery import ProjectEvals
from assay.workflows.project.options import RunOptions, checked_options
from assay.workflows.runs.context import RunContext
from assay.workflows.runs.failed_cases import NothingFailedError
from assay.workflows.runs.running import context_for, store_setting


async def run_group(
    evals: Sequence[EvalDefinition],
    options: RunOptions,
    refused: Sequence[Refusal] = (),
    *,
    is_all: bool = False,
) -> Group:
    """An eval that cannot be run is in the result's `refusals`, and the others are run.

    `is_all` says that these are all the project's evals, so that any other has gone missing.
    """
    options = checked_options(options)
    async with context_for(None, options) as context:
        plan = GroupPlan(context.catalog, evals, options)
        with plan.saved():
            group = await _run_each(context, plan, evals, options)
        if is_all:
            try:
                found = [one.name for x in evals for one in (x, *x.variants())]
                found += [x.name for x in refused]
                group.missing, lost = missing_evals(context.catalog, found, group.runs)
                group.refusals += [*lost, *moved_without_baseline(group.runs)]
                group.refusals += moved_and_failing(group.runs, group.missing)
                below = renamed_below_latest(context.catalog, found, group.runs)
                group.refusals += [one for one in below if one not in group.refusals]
            except AssayError as error:
                group.notes.append(f"Whether an eval of the merge-base is gone is unknown. {error}")
    group.refusals[:0] = refused
    if not group.runs and all(one.exit_code == UsageError.exit_code for one in group.refusals):
        plan.discard()
    if not group.runs and not group.refusals:
        raise NothingFailedError(
            f"No case failed, so there is nothing to run again. Run without {option('failed')}."
        )
    group.path = plan.folder
    return group


async def run_with_variants(eval: EvalDefinition, options: RunOptions, past: Past) -> Group:
    """One eval's variants. What keeps all of them from running is raised."""
    options = checked_options(options)
    async with context_for(None, options) as context:
        plan = GroupPlan(context.catalog, [eval], options)
        with plan.saved():
            group = await _run_one(context, plan, eval, options, past)
    group.path = plan.folder
    return group


def choose_evals(
    project: ProjectEvals, names: Sequence[str]
) -> tuple[list[EvalDefinition], list[Refusal]]:
    """The named evals, or without names all of them; and those that cannot be had."""
    if not names:
        if not project.defined:
            project.find(None)
        return project.defined, [refusal(*problem) for problem in project.problems.items()]
    evals, refusals = [], []
    for name in dict.fromkeys(names):
        try:
            evals.append(project.find(name))
        except UsageError as error:
            refusals.append(refusal(name, error))
    return [eval for eval in evals if not (eval.variant and eval.variant.of in names)], refusals


async def _run_each(
    context: RunContext, plan: GroupPlan, evals: Sequence[EvalDefinition], options: RunOptions
) -> Group:
    whole = Group([])
    for eval in evals:
        try:
            part = await _run_one(
                context, plan, eval, options, "an eval" if whole.runs else "imports"
            )
        except NothingFailedError:
            whole.notes.append(f"`{eval.name}` was left out, since none of its cases had failed.")
        except AssayError as error:
            whole.refusals.append(refusal(eval.name, error))
        else:
            whole.runs += part.runs
            whole.rankings += part.rankings
            whole.refusals += part.refusals
    return whole


async def _run_one(
    shared: RunContext,
    plan: GroupPlan,
    eval: EvalDefinition,
    options: RunOptions,
    past: Past,
) -> Group:
    if reason := shared.interrupt.reason:
        raise InfrastructureError(f"{reason} This eval had not begun.")
    with RunCatalog(shared.project, store_setting(eval, options)) as catalog:
        context, members = shared.on(catalog), plan.members(catalog, eval)
        if members[0].eval.name != eval.name:
            group = await run_variants(context, members, past)
            if own := [variant.name for variant in eval.variants()]:
                group.refusals += renamed_below_latest(catalog, own, group.runs, eval.name)
            return group
        async with AsyncExitStack() as stack:
            (opened,) = await open_members(stack, context, members, past)
            await opened.choose_baseline()
            return Group([await opened.record()])
