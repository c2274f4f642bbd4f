"""Notes the values that a test's asserts hold an output to, since the application may give them."""

import ast
import inspect
import linecache
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache, reduce
from pathlib import Path
from typing import Any

from assay.core.codehash import CodeWalk
from assay.core.jsonform import digest
from assay.core.redaction import mask_secrets
from assay.core.sources import checkout_of, is_project_file, portable_text
from assay.core.text import valid_text
from assay.pytest_plugin.assert_helpers import Reference
from assay.workflows.baselines.moved_tests import ReferenceHashes
from assay.workflows.project.tree import is_never_source, is_tools_folder
from assay.workflows.project.uncommitted import short_hash

_MAX_DEPTH = 6
_MOST_ITEMS = 5000
_CONTAINERS = (dict, set, frozenset, list, tuple)
_PLAIN = (*_CONTAINERS, str, bool, int, float, re.Pattern)


class References:
    """Each is hashed before any test can have added to it."""

    def __init__(self) -> None:
        self._root = Path.cwd()
        self._top = checkout_of(self._root)
        self._hashes: dict[tuple[int, str], list[str]] = {}
        self._of_fixtures: defaultdict[str, list[Reference]] = defaultdict(list)
        self._fixtures: dict[str, object] = {}
        self._files: defaultdict[str, dict[str, str]] = defaultdict(dict)
        """The hashes of those that each fixture has read."""
        self._unset: list[Reference] = []
        self._version = cache(lambda x: CodeWalk(self._root, global_values=True).version(x))

    def collect(self, references: Iterable[Reference], files_read: Iterable[str]) -> None:
        """A test's global that no other module goes into changes only with a file that was read.

        Otherwise it is of the moment, as a time or a random id is.
        """
        files = digest([short_hash(Path(x)) for x in sorted(files_read) if self._is_data(x)])
        for each in {_key(each): each for each in references}.values():
            if each.scope is None:
                self._of_fixtures[each.path[0]].append(each)
            elif type(value := _value(each, each.scope[each.path[0]])) in _PLAIN and value:
                self._note(each, value, *[files] * self._is_self_made(each.name, each.scope))
            else:
                self._unset.append(each)

    def note_set_up(self) -> None:
        """For the globals that were empty until the first test's set-up ran."""
        for each in self._unset:
            self._note(each, _value(each, (each.scope or {}).get(each.path[0])))

    def is_asserted(self, fixture: str) -> bool:
        return fixture in self._of_fixtures

    def note_fixture(
        self, name: str, function: Callable[..., Any], value: Any, files_read: Iterable[str]
    ) -> None:
        """What goes into it counts too, since a value alone may be random, as a new row's id is."""
        known = self._files[name]
        known |= {x: short_hash(Path(x)) for x in files_read if x not in known and self._is_data(x)}
        if self._fixtures.get(name) is not value:
            self._fixtures[name] = value
            cause = digest([self._version(function), sorted(known.values())])
            for each in self._of_fixtures[name]:
                self._note(each, _value(each, value), cause)

    def hashes(self, references: Iterable[Reference]) -> ReferenceHashes:
        return {each.name: found for each in references if (found := self._hashes.get(_key(each)))}

    def _is_data(self, path: str) -> bool:
        file = Path(path)
        is_own = file.is_relative_to(self._top) and is_project_file(path) and file.is_file()
        is_tools = is_own and (is_never_source(file) or any(map(is_tools_folder, file.parents)))
        return is_own and file.suffix != ".py" and not is_tools

    def _is_self_made(self, name: str, scope: dict[str, Any]) -> bool:
        text = "".join(linecache.getlines(scope.get("__file__", "")))
        if "run_case" not in text or "import *" in text:
            return False
        walk = CodeWalk(self._root)
        walk.add_expression(ast.parse(name), scope)
        return all(file == scope["__file__"] for file, _ in walk.reached)

    def _note(self, reference: Reference, value: Any, *causes: str) -> None:
        data = self._data(value, 0, iter(range(_MOST_ITEMS)))
        self._hashes[_key(reference)] = [] if data is None else [digest(data), *causes]

    def _data(self, value: Any, depth: int, room: Iterator[int]) -> Any:
        """None stands for whatever is no plain data. Past `room`, only sizes count."""
        kind = type(value)
        if kind is re.Pattern:
            return [self._data(value.pattern, depth, room), value.flags]
        if kind is str:
            return valid_text(portable_text(mask_secrets(value), self._root))
        if kind not in _CONTAINERS or depth == _MAX_DEPTH:
            return _number(value)
        items = value if kind in (list, tuple) else sorted(value, key=_rank)
        items = ((key, value[key]) for key in items) if kind is dict else items
        data = [self._data(item, depth + 1, room) for item, _ in zip(items, room, strict=False)]
        return [len(value), data if kind in (list, tuple) else sorted(data, key=str)]


def _key(reference: Reference) -> tuple[int, str]:
    return id(reference.scope), reference.name


def _value(reference: Reference, holder: Any) -> Any:
    return reduce(_attribute, reference.path[1:], holder)


def _attribute(owner: Any, name: str) -> Any:
    """No property is run. A method of plain data, as in `WORDS.items()`, stands for that data."""
    return owner if type(owner) in _PLAIN else inspect.getattr_static(owner, name, None)


def _number(value: Any) -> str | None:
    """Python refuses to write a very long integer in decimal."""
    kind = type(value)
    return hex(value) if kind is int else repr(value) if kind in (bool, float) else None


def _rank(key: Any) -> str:
    """An order that is the same in every process, and runs no code of the user's."""
    return key if type(key) is str else _number(key) or ""
