"""Finds the code that an eval shares with the system under test, and whether that has changed.

Such a change is the system's. A check that it broke would fail the baseline's outputs too.
"""

import ast
import inspect
import re
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from assay.core.codehash import CodeWalk
from assay.core.experiments import Fingerprint
from assay.core.git import GitError, git, repository_of
from assay.core.reflection import SCALARS, code_of, inner_code, is_project_function
from assay.core.sources import portable_path
from assay.core.syntax import SourceFile, member_names, parse_source, shape
from assay.evaluators.evaluator import Evaluator
from assay.targets.target import Target
from assay.workflows.baselines.system_parts import (
    SystemParts,
    loaded_source,
    project_sources,
    statements_of,
)
from assay.workflows.project.uncommitted import short_hash


class SharedCode:
    """`then` is the baseline's fingerprint, and `graph_hash` is today's."""

    def __init__(
        self, target: Target, root: Path, then: Fingerprint, graph_hash: str, eval: str = ""
    ) -> None:
        self.system = SystemParts(target, root, eval)
        self._root, self._then = root, then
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
        return sorted(found for found in walk.reached if self.system.has_definition(*found, own))

    def state_shared_by(self, check: Evaluator) -> str | None:
        """A global that both use and that can hold what the system did."""
        scopes = {scope["__file__"]: scope for _, scope in project_sources()}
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
            ast.dump(x) for at, name in walk.reached for x in statements_of(loaded_source(at), name)
        )
        return {file for file in files if file.name in text}

    def changed_in(self, check: Evaluator) -> str | None:
        """The name of a shared definition that is not, or may not be, as it was."""
        return self._first_changed(self.used_by(check))

    def changed_method(self, check: Evaluator, output_type: str) -> str | None:
        """The same, of the methods of the output's class that the check names."""
        module, _, name = output_type.partition(":")
        kind = getattr(sys.modules.get(module), name, None)
        codes = (getattr(inspect.unwrap(x), "__code__", None) for x in _functions_of(check))
        names = sorted({word for code in codes if code for word in _names_in(code)})
        walk, classes = CodeWalk(self._root), set()
        for word in names:
            method = code_of(inspect.getattr_static(kind, word, None))
            # Those that a dataclass generates have no source.
            if is_project_function(method) and loaded_source(method.__code__.co_filename).text:
                walk.version(method)
                names += sorted(_names_in(method.__code__).difference(names))
                names += sorted(_special_methods(kind).difference(names))
                classes.add((method.__code__.co_filename, method.__qualname__.partition(".")[0]))
        for file, owner in sorted(classes):
            sides = self._source_then(Path(file)), loaded_source(file)
            then, now = (side and _members(side, owner, names) for side in sides)
            if then != now and self._has_changed(file, owner):
                return f"{owner!r} of {portable_path(file, self._root)}"
        return self._first_changed(sorted(walk.reached - classes))

    def changed_in_argument(
        self, position: int | None, keyword: str, data: Iterable[Path]
    ) -> str | None:
        """The same, of what the project's evals make an argument from. It may be one of `data`."""
        walk, written = CodeWalk(self._root), []
        for source, scope in project_sources():
            for argument in source.eval_arguments(position, keyword):
                walk.add_expression(argument, scope)
                written.append(ast.dump(argument))
        systems = [x for x in sorted(walk.reached) if self.system.has_file(Path(x[0]))]
        for file, name in walk.reached:
            written += map(ast.dump, statements_of(loaded_source(file), name))
        for path in filter(self.system.has_file, sorted(data)):
            # The system's own loader may find it by any means.
            if systems or any(path.name in text for text in written):
                return portable_path(path, self._root)
        return self._first_changed(
            [*systems, *sorted(walk.reached & self.system.wiring.definitions)]
        )

    def is_untraceable(self, position: int, keyword: str) -> bool:
        """Whether a function or a loop supplies that argument, so that it may be anything."""
        return any(
            source.is_computed_locally(argument)
            for source, _ in project_sources()
            for argument in source.eval_arguments(position, keyword)
        )

    def _first_changed(self, definitions: Iterable[tuple[str, str]]) -> str | None:
        for file, name in definitions:
            if self._has_changed(file, name):
                path = portable_path(file, self._root)
                return f"{name!r} of {path}" if name else path
        return None

    def _has_changed(self, file: str, name: str) -> bool:
        if self._is_same_system and not self.system.may_run(file):
            return False
        then, now = self._source_then(Path(file)), loaded_source(file)
        return then is None or _definition(then, name) != _definition(now, name)

    def _source_then(self, file: Path) -> SourceFile | None:
        then = self._then
        if then.code_version is None or (then.version_dirty and then.uncommitted is None):
            return None
        with suppress(GitError, ValueError):
            top = repository_of(self._root)
            name = file.resolve().relative_to(top).as_posix()
            if (was := (then.uncommitted or {}).get(name)) is not None:
                return loaded_source(str(file)) if was == short_hash(file) else None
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


def _special_methods(kind: Any) -> set[str]:
    """Those that `len(self)` and the like call without naming them."""
    return {name for name in dir(kind) if name.startswith("__") and "init" not in name}


def _members(source: SourceFile, owner: str, names: Collection[str]) -> Any:
    """The shape of the statements of a class that define any of these."""
    body = getattr(source.class_named(owner), "body", [])
    return shape(
        [
            x
            for x in body
            if not member_names(ast.ClassDef(owner, [], [], [x], [])).isdisjoint(names)
        ]
    )


def _names_in(code: CodeType) -> set[str]:
    return {name for each in (code, *inner_code(code)) for name in each.co_names}


def _definition(source: SourceFile, name: str) -> Any:
    return shape(statements_of(source, name) if name else source.tree)
