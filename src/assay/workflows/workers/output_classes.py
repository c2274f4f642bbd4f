"""Refuses an old output that would take on this branch's behaviour when it is scored.

Checks run in this branch's process, where an object gets the methods that its class has there.
"""

import ast
import io
import pickle
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import Enum
from pathlib import Path
from typing import Any

from assay.core.codehash import CodeWalk
from assay.core.data_flow import is_named_in, strings_in
from assay.workflows.workers.watch.layout import Layout

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_Definitions = dict[str, list[ast.AST]]
_CONSTRUCTORS = ("__init__", "__post_init__")


class OutputClasses:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._checked: set[type] = set()

    def require_same_methods(self, output: Any) -> None:
        finder = _ClassFinder()
        with suppress(Exception):  # What cannot be pickled is sent as JSON, which has no methods.
            finder.dump(output)
        for kind in {base for own in finder.classes for base in own.__mro__} - self._checked:
            self._checked.add(kind)
            file = getattr(sys.modules.get(kind.__module__), "__file__", None)
            name = self._layout.locate(file)[1] if file else None
            if name is not None and (changed := self._changed_behaviour(kind, name)):
                raise self._layout.refuse(
                    f"The old code returned a {kind.__name__}, and the checks would use "
                    f"this branch's {changed}, which has changed. Have the "
                    "target return plain data."
                )

    def _changed_behaviour(self, kind: type, home: str) -> str | None:
        """A method of the class, or anything that one leads to by name, that differs.

        That may be a file, such as a template.
        """
        layout = self._layout
        with layout.looking():
            walk = CodeWalk(Path(layout.worktree))
            walk.version(kind)
            files = {home, *filter(None, (layout.locate(str(file))[1] for file in walk.files))}
            data = sorted(name for name in layout.changed if not name.endswith(".py"))
            if layout.changed.isdisjoint(files) and not data:
                return None
            old, new = (
                _definitions(Path(tree), files) for tree in (layout.worktree, layout.repository)
            )
        if issubclass(kind, Enum) and (member := _moved_member(kind, old, new)):
            return member
        waiting = [
            name
            for name, parts in old.items()
            if name.startswith(f"{kind.__name__}.")
            and name.partition(".")[2] not in _CONSTRUCTORS
            and isinstance(parts[0], _FUNCTIONS)
        ]
        for name in waiting:
            if name in new and [*map(ast.dump, old[name])] != [*map(ast.dump, new[name])]:
                return name
            named = strings_in(old[name])
            if file := next((x for x in data if is_named_in(Path(x), named)), None):
                return file
            for word in _words(old[name]):
                reached = {word, f"{kind.__name__}.{word}"} & old.keys()
                waiting += sorted(reached - {*waiting, kind.__name__})
        return None


def _moved_member(kind: type[Enum], old: _Definitions, new: _Definitions) -> str | None:
    """A member is sent as its value, which `auto()` takes from its place."""
    then, now = ([x for x in side if x.startswith(f"{kind.__name__}.")] for side in (old, new))
    for name in (f"{kind.__name__}.{member}" for member in kind.__members__):
        if name in old and name in new:
            was, is_now = (ast.dump(side[name][0]) for side in (old, new))
            if was != is_now or (
                "'auto'" in was
                and not issubclass(kind, str)
                and then.index(name) != now.index(name)
            ):
                return name
    return None


class _ClassFinder(pickle.Pickler):
    def __init__(self) -> None:
        super().__init__(io.BytesIO())
        self.classes: set[type] = set()

    def reducer_override(self, value: Any) -> Any:
        self.classes.add(type(value))
        return NotImplemented


def _definitions(tree: Path, files: Iterable[str]) -> _Definitions:
    """The statements that bind each global, and each member of a class as `Class.member`."""
    found: _Definitions = {}

    def add(statements: Iterable[ast.stmt], prefix: str) -> None:
        for statement in statements:
            if isinstance(statement, (*_FUNCTIONS, ast.ClassDef)):
                found.setdefault(prefix + statement.name, []).append(statement)
                continue
            for node in ast.walk(statement):
                if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                    found.setdefault(prefix + node.id, []).append(statement)
                elif isinstance(node, ast.alias) and node.asname:
                    found.setdefault(prefix + node.asname, []).append(ast.Name(node.name))

    for file in sorted(files):
        with suppress(OSError, SyntaxError, ValueError):
            module = ast.parse((tree / file).read_bytes())
            add(module.body, "")
            for node in ast.walk(module):
                if isinstance(node, ast.ClassDef):
                    add(node.body, f"{node.name}.")
    return found


def _words(statements: Iterable[ast.AST]) -> Iterator[str]:
    for node in (node for statement in statements for node in ast.walk(statement)):
        if isinstance(node, ast.Name | ast.Attribute):
            yield node.id if isinstance(node, ast.Name) else node.attr
