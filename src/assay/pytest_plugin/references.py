"""Notes the values that a test's asserts hold an output to, since the application may give them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache, reduce
from pathlib import Path
from typing import Any

from assay.core.codehash import code_version
from assay.core.jsonform import digest
from assay.core.redaction import mask_secrets
from assay.core.reflection import can_be_read, label
from assay.core.sources import portable_text
from assay.core.text import valid_text
from assay.pytest_plugin.assert_helpers import Reference
from assay.workflows.baselines.moved_tests import ReferenceHashes

_MAX_DEPTH = 6


class References:
    """Each is hashed before any test can have added to it."""

    def __init__(self) -> None:
        self._root = Path.cwd()
        self._hashes: dict[tuple[int, str], list[str]] = {}
        self._of_fixtures: defaultdict[str, list[Reference]] = defaultdict(list)
        self._version = cache(lambda function: code_version(function, self._root))

    def collect(self, references: Iterable[Reference]) -> None:
        for each in references:
            if _key(each) in self._hashes:
                continue
            self._hashes[_key(each)] = []
            if each.scope is None:
                self._of_fixtures[each.path[0]].append(each)
            else:
                self._note(each, each.scope[each.path[0]])

    def note_fixture(self, name: str, function: Callable[..., Any], value: Any) -> None:
        """Its code counts too, since a value alone may be random, as a new row's id is."""
        for each in self._of_fixtures.get(name, ()):
            self._note(each, value, function)

    def hashes(self, references: Iterable[Reference]) -> ReferenceHashes:
        return {each.name: found for each in references if (found := self._hashes.get(_key(each)))}

    def _note(self, reference: Reference, holder: Any, *makers: Callable[..., Any]) -> None:
        data = self._data(reduce(_attribute, reference.path[1:], holder), 0)
        found = [] if data is None else [digest(data), *map(self._version, makers)]
        self._hashes[_key(reference)] = found

    def _data(self, value: Any, depth: int) -> Any:
        """None stands for whatever is no plain data."""
        kind = type(value)
        if kind is re.Pattern:
            return [self._data(value.pattern, depth), value.flags]
        if kind is str:
            return valid_text(portable_text(mask_secrets(value), self._root))
        if kind in (dict, set, frozenset, list, tuple) and depth < _MAX_DEPTH:
            items = value.items() if kind is dict else value
            ordered = items if kind in (list, tuple) else sorted(items, key=label)
            return [self._data(item, depth + 1) for item in ordered]
        return repr(value) if kind in (bool, int, float) else None


def _key(reference: Reference) -> tuple[int, str]:
    return id(reference.scope), reference.name


def _attribute(owner: Any, name: str) -> Any:
    """No property is run. A method of plain data, as in `WORDS.items()`, stands for that data."""
    held = getattr(owner, "__dict__", None) if can_be_read(owner) else {}
    return owner if held is None else held.get(name)
