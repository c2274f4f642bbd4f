"""Opens a group's runs, in processes of their own where another could flatter them."""

import pickle
import sys
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from typing import Literal

from msgspec.structs import replace

from assay.config import Project
from assay.core.errors import UsageError
from assay.core.importing import written_before_imports
from assay.core.policy import AMOUNTS, is_git_reference
from assay.core.results import Doubt
from assay.workflows.groups.plan import Member
from assay.workflows.project.definition import EvalDefinition
from assay.workflows.project.discovery import is_found_by_name
from assay.workflows.project.loading import LoadedEval
from assay.workflows.project.options import ONE_PROCESS, RunOptions, rules_with
from assay.workflows.project.tree import is_never_source
from assay.workflows.runs.context import RunContext
from assay.workflows.runs.running import OpenEval, open_eval

MAX_ON_WORKERS = 16
"""Each variant that runs outside this process has trial processes of its own."""

Past = Literal["imports", "an eval", "a program"]
"""What this process has done so far. A program may have set up what no new process would have."""

_STATELESS = ("assay.models.", "assay.targets.")
_NOT_APART = Doubt(
    "This eval cannot run in a process of its own, so it may have used what an earlier eval left "
    "in memory. Run it in a command of its own.",
    blocks=False,
)


async def open_members(
    stack: AsyncExitStack, context: RunContext, members: Sequence[Member], past: Past
) -> list[OpenEval]:
    """One eval, or its variants."""
    eval, options = members[0].eval, members[0].options
    rules = rules_with(eval.gate, options)
    gates_amounts = any(name.startswith(AMOUNTS) for name in rules.named)
    is_exposed = past == "an eval" and bool(rules.baseline or gates_amounts)
    are_rivals = past == "imports" and len(members) > 1 and is_git_reference(rules.baseline)
    if not (is_exposed or are_rivals) or "executor" in options:
        return [await _open(stack, context, member) for member in members]
    apart = [replace(x, options=x.options | RunOptions(executor=ONE_PROCESS)) for x in members]
    if gates_amounts and len(members) == 1:
        return [await _open(stack, context, apart[0])]  # If it cannot be, it is refused.
    if len(members) <= MAX_ON_WORKERS and can_run_apart(eval, context.project):
        with suppress(UsageError):  # As when this process holds a lock that an import takes.
            if is_exposed or _gain_from_parting(members, context.project):
                async with AsyncExitStack() as own:
                    opened = [await _open(own, context, member) for member in apart]
                    await stack.enter_async_context(own.pop_all())
                    return opened
    opened = [await _open(stack, context, member) for member in members]
    for one in opened if is_exposed else ():
        one.run.doubts.append(_NOT_APART)
    return opened


def _gain_from_parting(members: Sequence[Member], project: Project) -> bool:
    loaded = (LoadedEval(member.eval, member.options, project) for member in members)
    return any(map(may_keep_state, loaded)) and not imports_write_files()


def may_keep_state(loaded: LoadedEval) -> bool:
    """Whether its target runs the application's code in this process."""
    home = type(loaded.target.function).__module__
    return "executor" not in loaded.options and not home.startswith(_STATELESS)


def imports_write_files() -> bool:
    """A file that one process rebuilds as it starts may be in use by another."""
    return not all(map(is_never_source, written_before_imports))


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
