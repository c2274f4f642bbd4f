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

from assay.core.codehash import CodeWalk, code_version
from assay.core.jsonform import digest
from assay.core.redaction import mask_secrets
from assay.core.sources import is_project_file, portable_text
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
        self._hashes: dict[tuple[int, str], list[str]] = {}
        self._of_fixtures: defaultdict[str, list[Reference]] = defaultdict(list)
        self._fixtures: dict[str, object] = {}
        self._unset: list[Reference] = []
        self._version = cache(lambda function: code_version(function, self._root))

    def collect(self, references: Iterable[Reference], files_read: Iterable[str]) -> None:
        """A test's global that no other module goes into changes only with a file that was read.

        Otherwise it is of the moment, as a time or a random id is.
        """
        files = digest([short_hash(x) for x in sorted(map(Path, files_read)) if _is_data(x)])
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

    def note_fixture(self, name: str, function: Callable[..., Any], value: Any) -> None:
        """Its code counts too, since a value alone may be random, as a new row's id is."""
        if name in self._of_fixtures and self._fixtures.get(name) is not value:
            self._fixtures[name] = value
            for each in self._of_fixtures[name]:
                self._note(each, _value(each, value), self._version(function))

    def hashes(self, references: Iterable[Reference]) -> ReferenceHashes:
        return {each.name: found for each in references if (found := self._hashes.get(_key(each)))}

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


def _is_data(file: Path) -> bool:
    is_own = is_project_file(str(file)) and file.is_file() and not is_never_source(file)
    return is_own and file.suffix != ".py" and not any(map(is_tools_folder, file.parents))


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
