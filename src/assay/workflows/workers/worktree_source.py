"""Loads the merge-base's target in a trial process, and refuses any code of this branch."""

import inspect
import os
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from assay.config import Project, load_project, use_project
from assay.conversations.target import MOST_TURNS
from assay.core.codehash import CodeWalk
from assay.core.errors import BaselineError, ConfigError
from assay.core.importing import load_object
from assay.models.naming import models_among
from assay.models.session import ModelSession
from assay.targets.command import Command
from assay.targets.recorded import Recorded
from assay.targets.target import Target, load_target
from assay.workflows.project.definition import EvalDefinition
from assay.workflows.project.discovery import load_evals
from assay.workflows.project.fingerprint import conversations_met, inspect_target
from assay.workflows.workers.assignment import Assignment, LoadedCode
from assay.workflows.workers.old_environment import DoubtfulVariables, VariableWatch
from assay.workflows.workers.old_eval import (
    BranchEval,
    OldEval,
    has_same_cases,
    own_inputs,
    read_old_eval,
)
from assay.workflows.workers.output_classes import OutputClasses
from assay.workflows.workers.watch import watch
from assay.workflows.workers.watch.files import require_builds_unread
from assay.workflows.workers.watch.layout import Layout
from assay.workflows.workers.watch.listeners import search_ahead
from assay.workflows.workers.worktree_imports import WorktreeImports

_SAME_SYSTEM = "so the comparison would be of the new system with itself"


class WorktreeSource(Struct, frozen=True):
    """The process must be started in the worktree's copy of the project's folder."""

    scratch: Path
    """The folder of the worktree and its `Layout`."""
    eval: str
    reference: str | None
    """The target as "module:name", for an eval that the merge-base does not define."""
    doubtful: DoubtfulVariables
    branchs_paths: set[str]
    """The entries of `sys.path` that this branch's code added."""
    branch: BranchEval
    has_arguments: bool = False
    """Whether the eval is a variant whose target takes values."""
    variant_of: str | None = None

    def load(self, assignment: Assignment, search_path: list[str]) -> LoadedCode:
        layout = Layout(self.scratch)
        imports, variables = WorktreeImports(layout), VariableWatch(self.doubtful, layout)
        imports.install([entry for entry in search_path if entry not in self.branchs_paths])
        watch(layout)
        search_ahead(layout)
        variables.install()
        check = partial(
            _require_old, layout, imports, variables, OutputClasses(layout), _BuildWatch(layout)
        )
        with use_project(load_project(Path.cwd())) as project:
            evals = self._old_evals(project, layout)
            eval, is_its_own = self._old_eval(evals, layout)
            target = load_target(eval.graph, project.root, eval.arguments)
            system, remotes = inspect_target(project, target, eval.files, eval.version)
            _require_from_worktree(eval.graph, target, remotes, imports)
            names = tuple(evals or ())
            own = eval if is_its_own else None
            turns = _most_turns(target, project) if system.user_version else None
            own_checks = read_old_eval(own, names, self.branch, layout, turns)
            inputs = own_inputs(own)
            check(None)
            _doubt_uploads(layout)
            ModelSession(assignment.max_cost).require_prices(models_among(remotes))
        setup = replace(assignment.limits, target=target)
        return LoadedCode(
            project, setup, system, check, lambda: layout.seconds_spent, own_checks, inputs
        )

    def _old_evals(self, project: Project, layout: Layout) -> dict[str, EvalDefinition] | None:
        """The merge-base's evals and variants, or None if its settings lead to none."""
        with layout.looking():  # An evals.py that is new and untracked is no local setting.
            has_evals = project.settings.evals != "evals" or any(
                (project.root / name).exists() for name in ("evals.py", "evals")
            )
        try:
            return load_evals(project, self.eval) if has_evals else {}
        except ConfigError as error:
            if error.__cause__ is not None:
                raise  # Its evals are there, and cannot be imported.
            return None

    def _old_eval(
        self, evals: dict[str, EvalDefinition] | None, layout: Layout
    ) -> tuple[EvalDefinition, bool]:
        """With whether the merge-base defines it, and not only its target."""
        problem = "It has no evals." if evals is None else f"It has no eval named {self.eval!r}."
        evals = evals or {}
        if (eval := evals.get(self.eval)) is not None and not eval.grid:
            return eval, True
        if (plain := evals.get(self.variant_of or "")) is not None and not plain.grid:
            return plain, True  # The branch gave it variants.
        takes_a_place = not self.branch.names.issuperset(evals)
        if self.has_arguments:
            OldEval(is_new=not takes_a_place).save(layout)
            raise BaselineError(
                f"It has no variant {self.eval!r}, and giving it this branch's values would "
                "compare them with themselves. Values that are named with a dict, or are files, "
                "keep their variant when they are edited."
            )
        if eval is not None:
            return _only_variant(eval), True
        if former := self._before_renaming(evals, layout):
            return former, True
        if self.reference is None:
            advice = 'Give the target as graph="module:name" to find it there.'
            raise BaselineError(f"{problem} {advice}")
        if not (takes_a_place or self.reference.startswith("llm:")) and _is_absent(self.reference):
            OldEval(is_new=True).save(layout)
        return EvalDefinition(self.eval, self.reference, []), False

    def _before_renaming(
        self, evals: dict[str, EvalDefinition], layout: Layout
    ) -> EvalDefinition | None:
        """The merge-base's eval of the same cases that this branch no longer has."""
        gone = [x for x in evals.values() if not x.grid and x.name not in self.branch.names]
        gone = [x for x in gone if has_same_cases(x, self.branch, layout)]
        if len(gone) > 1 and self.reference is not None:
            gone = [x for x in gone if reference_of(x.graph) == self.reference] or gone
        if len(gone) > 1:
            raise BaselineError(
                f"It has no eval named {self.eval!r}, and its evals "
                f"{', '.join(repr(x.name) for x in gone)} of the same cases are gone from this "
                "branch. Keep the name of the one to compare with, and rename it in a change of "
                "its own."
            )
        return next(iter(gone), None)


def _only_variant(eval: EvalDefinition) -> EvalDefinition:
    """For a branch that took the variants away. The target's defaults may never have been used."""
    if len(variants := eval.variants()) > 1:
        raise BaselineError(
            f"Its eval {eval.name!r} has {len(variants)} variants, and this branch's has none, so "
            "which to compare with is unknown. Cut them down to the one that you keep, and take "
            "that away in a later change."
        )
    return variants[0]


def _most_turns(target: Target, project: Project) -> int:
    walk = CodeWalk(project.root, whole_modules=True)
    walk.version(target.function)
    return max((talk.max_turns or MOST_TURNS for talk in conversations_met(walk)), default=0)


def reference_of(graph: Any) -> str | None:
    """The target as "module:name", where another process could import it by that."""
    if (
        inspect.isfunction(graph)
        and "<" not in graph.__qualname__
        and graph.__module__ != "__main__"
    ):
        return f"{graph.__module__}:{graph.__qualname__}"
    return graph if isinstance(graph, str) else None


def _doubt_uploads(layout: Layout) -> None:
    """Set-up that is kept at a provider, such as a hosted prompt, replaces this branch's."""
    with layout.looking():
        servers = {server for kind, server in layout.notes()[0] if kind == "upload"}
    for server in servers:
        layout.note(
            "doubt",
            f"As it loaded, the old code sent something to {server} that this run may then have "
            "used in place of its own. If each side gets its own, add "
            f'shared_services = ["{server}"] to assay.toml.',
        )


def _is_absent(reference: str) -> bool:
    """Whether there is no such module or name, as opposed to one that fails to load."""
    try:
        load_object(reference, Path.cwd())
    except ConfigError as error:
        if isinstance(cause := error.__cause__, ModuleNotFoundError):
            return reference.replace(":", ".").startswith(f"{cause.name}.")
        return cause is None
    return False


def _require_from_worktree(
    graph: Any, target: Target, remotes: list[Any], imports: WorktreeImports
) -> None:
    if len(models_among(remotes)) < len(remotes):
        raise BaselineError(f"The target is a URL, whose code is not in git, {_SAME_SYSTEM}.")
    function = inspect.unwrap(target.function)
    files = [file for file in target.files if not file.is_relative_to(sys.prefix)]
    if not isinstance(function, Command | Recorded):
        # A library's wrapper or object will do, if the old code is inside it or built it.
        walk = CodeWalk(imports.worktree, whole_modules=True)
        walk.version(function)
        if inspect.isfunction(function):
            files = [Path(function.__code__.co_filename), *walk.files]
        elif isinstance(graph, str):
            home = sys.modules.get(graph.partition(":")[0])
            files = [Path(getattr(home, "__file__", None) or os.devnull), *walk.files]
        else:
            return
    outside = [file for file in files if not file.resolve().is_relative_to(imports.worktree)]
    strays = any(map(imports.is_this_branchs, outside))
    if len(outside) == len(files) or strays:
        what = f"comes from {outside[0]}" if outside else "names no file of the repository"
        raise BaselineError(f"The target {what}, not from the merge-base, {_SAME_SYSTEM}.")


class _BuildWatch:
    """Looks at the copies of built files between trials, in at most a fiftieth of the time."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._due = 0.0

    def require_none_read(self) -> None:
        if (began := time.monotonic()) >= self._due:
            self._layout.timed(require_builds_unread, self._layout)
            self._due = began + 50 * (time.monotonic() - began)


def _require_old(
    layout: Layout,
    imports: WorktreeImports,
    variables: VariableWatch,
    classes: OutputClasses,
    builds: _BuildWatch,
    output: Any,
) -> None:
    if strays := imports.strays():
        raise layout.refuse(f"The old code imported {strays[0]} from this branch, {_SAME_SYSTEM}.")
    variables.require_none_read()
    builds.require_none_read()
    classes.require_same_methods(output)
    if (problem := layout.problem()) is not None:
        raise BaselineError(problem)
