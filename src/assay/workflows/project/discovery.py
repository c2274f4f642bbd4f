"""Finds a project's evals."""

import sys
from pathlib import Path
from typing import Protocol, TypeVar

from assay.config import Project
from assay.core.errors import ConfigError, UsageError, did_you_mean
from assay.core.importing import import_project_module
from assay.core.syntax import SourceFile
from assay.workflows.project.definition import EvalDefinition


class _Named(Protocol):
    name: str


_Defined = TypeVar("_Defined", bound=_Named)


class ProjectEvals:
    """The evals of those modules that can be imported, and what is wrong with the others."""

    def __init__(self, project: Project) -> None:
        self.problems: dict[str, ConfigError] = {}
        """By module."""
        self.defined = list(defined_in(project, EvalDefinition, "Eval", self.problems).values())
        self.by_name: dict[str, EvalDefinition] = {}
        """Each eval, followed by its variants."""
        for eval in self.defined:
            for found in (eval, *eval.variants()):
                if self.by_name.setdefault(found.name, found) is not found:
                    raise ConfigError(f"Two evals are named {found.name!r}. Rename one.")

    def require_all(self) -> None:
        for problem in self.problems.values():
            raise problem

    def find(self, name: str | None) -> EvalDefinition:
        """The eval of that name, or the project's only one."""
        if name in self.by_name:
            return self.by_name[name]
        self.require_all()
        if not self.defined:
            raise ConfigError(
                "The project has no evals. Assign an Eval(...) to a name in evals.py."
            )
        if name is None and len(self.defined) == 1:
            return self.defined[0]
        problem = "Name the eval to use." if name is None else f"There is no eval named {name!r}."
        names = ", ".join(eval.name for eval in self.defined)
        raise UsageError(
            f"{problem} The project has: {names}.{did_you_mean(name or '', self.by_name)}"
        )


def load_evals(project: Project, wanted: str | None = None) -> dict[str, EvalDefinition]:
    """Evals and their variants, by name. Once `wanted` is found, a broken module is no matter."""
    evals = ProjectEvals(project)
    if wanted not in evals.by_name:
        evals.require_all()
    return evals.by_name


def defined_in(
    project: Project,
    kind: type[_Defined],
    called: str,
    problems: dict[str, ConfigError] | None = None,
) -> dict[str, _Defined]:
    """The eval modules' module-level objects of a kind, also those in lists and dicts.

    `called` is the name that users make one by. With `problems`, a module that cannot be
    imported is noted there, and the others are still read.
    """
    setting = project.settings.evals
    if setting == "evals" and not any((project.root / n).exists() for n in ("evals.py", "evals")):
        raise ConfigError(
            f"There is no evals.py in {project.root}. Start a project with `assay init`, "
            "or point to one with `assay -C DIR`."
        )
    defined: dict[str, _Defined] = {}
    for name in [setting] if isinstance(setting, str) else setting:
        for found in _in_module(name, project.root, kind, called, problems):
            if defined.setdefault(found.name, found) is not found:
                raise ConfigError(f"Two {called.lower()}s are named {found.name!r}. Rename one.")
    return defined


def _in_module(
    name: str,
    root: Path,
    kind: type[_Defined],
    called: str,
    problems: dict[str, ConfigError] | None,
) -> list[_Defined]:
    """A package that has none of its own stands for those of its modules that define some."""
    try:
        module = import_project_module(name, root)
    except ConfigError as problem:
        if problems is None:
            raise
        problems[name] = problem
        return []
    defined: list[_Defined] = []
    for value in list(vars(module).values()):
        held = value.values() if type(value) is dict else value
        for found in held if type(value) in (list, tuple, dict) else [value]:
            # `isinstance` would wake a lazy proxy, such as Django's settings.
            if issubclass(type(found), kind):
                defined.append(found)
    for folder in () if defined else getattr(module, "__path__", ()):
        for path in sorted(Path(folder).glob("[!_.]*.py")):
            if SourceFile(path.read_text("utf-8-sig", errors="replace")).calls(called):
                defined += _in_module(f"{name}.{path.stem}", root, kind, called, problems)
    return defined


def find_eval(project: Project, name: str | None) -> EvalDefinition:
    return ProjectEvals(project).find(name)


def is_found_by_name(eval: EvalDefinition, project: Project) -> bool:
    """Whether another process would find this eval. A copy with other settings counts too."""
    modules = project.settings.evals
    if not all(name in sys.modules for name in ([modules] if type(modules) is str else modules)):
        return False
    found = load_evals(project, eval.name).get(eval.name)
    if found is None or found.arguments.keys() != eval.arguments.keys():
        return False
    return all(value is eval.arguments[key] for key, value in found.arguments.items()) and all(
        getattr(found, part) is getattr(eval, part)
        for part in ("graph", "evaluators", "files", "version")
    )
