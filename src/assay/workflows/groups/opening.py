"""Opens a group's runs, in processes of their own where an earlier eval could flatter them."""

import pickle
import sys
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress

from msgspec.structs import replace

from assay.config import Project
from assay.core.errors import UsageError
from assay.core.policy import AMOUNTS
from assay.core.results import Doubt
from assay.workflows.groups.plan import Member
from assay.workflows.project.definition import EvalDefinition
from assay.workflows.project.discovery import is_found_by_name
from assay.workflows.project.options import ONE_PROCESS, RunOptions, rules_with
from assay.workflows.runs.context import RunContext
from assay.workflows.runs.running import OpenEval, open_eval

MAX_ON_WORKERS = 16
"""Each variant that runs outside this process has trial processes of its own."""

_NOT_APART = Doubt(
    "This eval cannot run in a process of its own, so it may have used what an earlier eval left "
    "in memory. Run it in a command of its own.",
    blocks=False,
)


async def open_members(
    stack: AsyncExitStack, context: RunContext, members: Sequence[Member], *, is_warm: bool
) -> list[OpenEval]:
    """One eval, or its variants. `is_warm` says that another eval has run in this process."""
    eval, options = members[0].eval, members[0].options
    rules = rules_with(eval.gate, options)
    gates_amounts = any(name.startswith(AMOUNTS) for name in rules.named)
    if not (is_warm and (rules.baseline or gates_amounts)) or "executor" in options:
        return [await _open(stack, context, member) for member in members]
    apart = [replace(x, options=x.options | RunOptions(executor=ONE_PROCESS)) for x in members]
    if gates_amounts and len(members) == 1:
        return [await _open(stack, context, apart[0])]  # If it cannot be, it is refused.
    if len(members) <= MAX_ON_WORKERS and can_run_apart(eval, context.project):
        with suppress(UsageError):  # As when this process holds a lock that an import takes.
            async with AsyncExitStack() as own:
                opened = [await _open(own, context, member) for member in apart]
                await stack.enter_async_context(own.pop_all())
                return opened
    opened = [await _open(stack, context, member) for member in members]
    for one in opened:
        one.run.doubts.append(_NOT_APART)
    return opened


def can_run_apart(eval: EvalDefinition, project: Project) -> bool:
    """Whether another process can load the eval afresh, and be sent its cases."""
    if sys.platform == "win32" or not is_found_by_name(eval, project):
        return False
    try:
        for case in eval.dataset.cases() if eval.dataset.in_memory else ():
            pickle.dumps(case)
    except Exception:
        return False
    return True


async def _open(stack: AsyncExitStack, context: RunContext, member: Member) -> OpenEval:
    opening = open_eval(context, member.eval, member.options, **member.fields)
    try:
        return await stack.enter_async_context(opening)
    except UsageError as error:
        if variant := member.eval.variant:
            error.args = (f"No variant was run, because {variant.name} cannot be. {error}",)
        raise
