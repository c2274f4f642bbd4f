"""Finds the code that an eval shares with the system under test, and whether that has changed.

Such a change is the system's. A check that it broke would fail the baseline's outputs too.
"""

import ast
import inspect
import linecache
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from assay.core.codehash import CodeWalk
from assay.core.data_flow import file_names_in, sources_of
from assay.core.experiments import Fingerprint
from assay.core.git import GitError, git, repository_of
from assay.core.importing import files_used_by_imports, variables_set_by_imports
from assay.core.reflection import SCALARS
from assay.core.sources import is_project_file, portable_path, project_modules
from assay.core.syntax import SourceFile, parse_source, shape
from assay.evaluators.evaluator import Evaluator
from assay.models.naming import models_among, remotes_in
from assay.targets.command import Command
from assay.targets.recorded import Recorded
from assay.targets.target import Target
from assay.workflows.project.uncommitted import short_hash


class _Wiring(NamedTuple):
    """What the project's evals build their targets from."""

    definitions: set[tuple[str, str]]
    file_names: set[str]


class SharedCode:
    """`then` is the baseline's fingerprint, and `graph_hash` is today's."""

    def __init__(self, target: Target, root: Path, then: Fingerprint, graph_hash: str) -> None:
        self._target, self._root, self._then = target, root, then
        self._is_same_system = then.graph_hash == graph_hash

    def used_by(self, check: Evaluator) -> list[tuple[str, str]]:
        """Each definition as its file and its name, which is empty for a whole module."""
        if check.versioning == "complete":
            return []
        walk, own = CodeWalk(self._root), set()
        for function in _functions_of(check):
            walk.version(function)
            if inspect.isfunction(function := inspect.unwrap(function)):
                own.add((function.__code__.co_filename, function.__qualname__))
        return sorted(found for found in walk.reached if self._is_systems(*found, own))

    def state_shared_by(self, check: Evaluator) -> str | None:
        """A global that both use and that can hold what the system did."""
        scopes = {scope["__file__"]: scope for _, scope in _project_sources()}
        for file, name in self.used_by(check):
            value = scopes.get(file, {}).get(name)
            is_code = inspect.isroutine(value) or isinstance(value, type | ModuleType)
            if not (is_code or isinstance(value, (*SCALARS, tuple, frozenset, re.Pattern, Path))):
                return name
        return None

    def files_named_by(self, check: Evaluator, files: Iterable[Path]) -> set[Path]:
        """Those that the check's code, or what builds its globals, has the name of."""
        walk = CodeWalk(self._root)
        for function in _functions_of(check):
            walk.version(function)
        text = "".join(
            ast.dump(x) for at, name in walk.reached for x in _statements(_source(at), name)
        )
        return {file for file in files if file.name in text}

    def changed_in(self, check: Evaluator) -> str | None:
        """The name of a shared definition that is not, or may not be, as it was."""
        return self._first_changed(self.used_by(check))

    def changed_in_argument(self, position: int, keyword: str, data: Iterable[Path]) -> str | None:
        """The same, of what the project's evals make an argument from. It may be one of `data`."""
        walk, written = CodeWalk(self._root), []
        for source, scope in _project_sources():
            for argument in source.eval_arguments(position, keyword):
                walk.add_expression(argument, scope)
                written.append(ast.dump(argument))
        systems = [x for x in sorted(walk.reached) if self.is_systems_file(Path(x[0]))]
        for file, name in walk.reached:
            written += map(ast.dump, _statements(_source(file), name))
        for path in filter(self.is_systems_file, sorted(data)):
            # The system's own loader may find it by any means.
            if systems or any(path.name in text for text in written):
                return portable_path(path, self._root)
        return self._first_changed([*systems, *sorted(walk.reached & self._wiring.definitions)])

    def is_untraceable(self, position: int, keyword: str) -> bool:
        """Whether a function or a loop supplies that argument, so that it may be anything."""
        return any(
            source.is_computed_locally(argument)
            for source, _ in _project_sources()
            for argument in source.eval_arguments(position, keyword)
        )

    def _first_changed(self, definitions: Iterable[tuple[str, str]]) -> str | None:
        for file, name in definitions:
            if self._has_changed(file, name):
                path = portable_path(file, self._root)
                return f"{name!r} of {path}" if name else path
        return None

    def is_systems_file(self, file: Path) -> bool:
        """Whether the system imports the file, is made of it, or names it or its folder.

        So it is if the eval builds the target from it, or loads variables from it for the target.
        """
        if file.suffix == ".py":
            is_used = file in self._files or self._may_be_plugin(file)
            is_used = is_used or self._system.mentions(file.name)
            return is_used and not _source(str(file)).defines_evals
        is_named = self._system.mentions(file.name) or file.name in self._wiring.file_names
        return file in self._files or is_named or self._names_folder(file) or self._configures(file)

    def is_systems_variable(self, name: str) -> bool:
        return self._runs_unseen or self._system.mentions(name)

    def _configures(self, file: Path) -> bool:
        with suppress(OSError):
            if ("read", str(file)) in files_used_by_imports and variables_set_by_imports:
                named = re.findall(r"(\w+) *=", file.read_text(errors="replace"))
                return any(map(self.is_systems_variable, variables_set_by_imports.keys() & named))
        return False

    @cached_property
    def _wiring(self) -> _Wiring:
        walk, found = CodeWalk(self._root), _Wiring(set(), set())
        for source, scope in _project_sources():
            if targets := list(source.eval_arguments(1, "graph")):
                sources = sources_of(targets, source.tree)
                found.definitions.update((scope["__file__"], x) for x in sources.values() if x)
                found.file_names.update(file_names_in(sources))
                for node in sources:
                    walk.add_expression(node, scope)
        for file, name in walk.reached:
            if not (source := _source(file)).defines_evals:
                found.definitions.add((file, name))
                found.file_names.update(file_names_in(_statements(source, name)))
        return found

    def _names_folder(self, file: Path) -> bool:
        folders = (x for x in file.parents if x.is_relative_to(self._root) and x != self._root)
        return any(self._system.mentions_folder(folder.name) for folder in folders)

    def _may_be_plugin(self, file: Path) -> bool:
        """Whether the system may import it by a name that it works out as it runs."""
        imports_by_name = any("importlib" in _source(str(x)).text for x in self._system.files)
        return imports_by_name and self._names_folder(file)

    @cached_property
    def _files(self) -> set[Path]:
        return {file.resolve() for file in (*self._system.files, *self._target.files)}

    @cached_property
    def _system(self) -> CodeWalk:
        walk = CodeWalk(self._root, whole_modules=True)
        for path in self._target.files:
            walk.add_script(path)
        walk.version(self._target.function)
        walk.version(self._target.arguments)
        return walk

    @cached_property
    def _runs_unseen(self) -> bool:
        """Whether the system is in another program, which may use any of the project's modules."""
        remotes = list(remotes_in(self._system))
        is_program = isinstance(self._target.function, Command | Recorded)
        return is_program or len(models_among(remotes)) < len(remotes)

    def _is_systems(self, file: str, name: str, own: set[tuple[str, str]]) -> bool:
        reached = self._system.reached
        if (file, name) in reached or (not name and Path(file) in self._system.files):
            return True
        if (file, "") in reached:
            return (file, name) not in own
        is_apart = all(file != home for home, _ in own)
        return self._may_run(file) and is_apart and not _source(file).defines_evals

    def _may_run(self, file: str) -> bool:
        """Whether the system may use a module that its hash does not cover."""
        return self._runs_unseen or self._may_be_plugin(Path(file))

    def _has_changed(self, file: str, name: str) -> bool:
        if self._is_same_system and not self._may_run(file):
            return False
        then, now = self._source_then(Path(file)), _source(file)
        return then is None or _definition(then, name) != _definition(now, name)

    def _source_then(self, file: Path) -> SourceFile | None:
        then = self._then
        if then.code_version is None or (then.version_dirty and then.uncommitted is None):
            return None
        with suppress(GitError, ValueError):
            top = repository_of(self._root)
            name = file.resolve().relative_to(top).as_posix()
            if (was := (then.uncommitted or {}).get(name)) is not None:
                return _source(str(file)) if was == short_hash(file) else None
            text = git(top, "show", "--end-of-options", f"{then.code_version}:{name}")
            return parse_source(text.decode("utf-8-sig"))
        return None


def _functions_of(check: Evaluator) -> Iterator[Any]:
    """With those that it wraps or was given, as `each_turn` and `faithfulness` are."""
    for held in (check.function, *vars(check).values()):
        if isinstance(held, Evaluator):
            yield from _functions_of(held)
        elif callable(held):
            yield held


def _project_sources() -> Iterator[tuple[SourceFile, dict[str, Any]]]:
    for _, scope in project_modules():
        if is_project_file(file := scope.get("__file__")):
            yield _source(str(file)), scope


def _source(file: str) -> SourceFile:
    return parse_source("".join(linecache.getlines(file)))


def _statements(source: SourceFile, name: str) -> list[ast.stmt]:
    named = [part for part in source.tree.body if getattr(part, "name", None) == name]
    return [*named, *source.statements_about(name)]


def _definition(source: SourceFile, name: str) -> Any:
    return shape(_statements(source, name) if name else source.tree)
