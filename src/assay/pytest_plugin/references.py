"""Notes the values that a test's asserts hold an output to, since the application may give them."""

import inspect
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property, reduce
from pathlib import Path
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any

from assay.core.codehash import CodeWalk
from assay.core.data_flow import is_named_in, sources_of_global, strings_in
from assay.core.jsonform import digest
from assay.core.sources import checkout_of, is_project_file, project_modules
from assay.core.syntax import names_read
from assay.pytest_plugin.assert_helpers import Reference
from assay.pytest_plugin.plain_data import attribute_of, data_hash, fields_of, is_empty, is_plain
from assay.workflows.baselines.moved_tests import ReferenceHashes
from assay.workflows.baselines.system_parts import loaded_source
from assay.workflows.project.tree import is_never_source, is_tools_folder
from assay.workflows.project.uncommitted import short_hash

_CODE = (type, FunctionType, BuiltinMethodType)


class References:
    """Each is hashed before any test can have added to it. `files_read` grows with the session."""

    def __init__(self, files_read: Collection[str]) -> None:
        self._root, self._files_read = Path.cwd(), files_read
        self._top = checkout_of(self._root)
        self._hashes: dict[object, list[str]] = {}
        self._empty: list[Reference] = []
        self._of_fixtures: defaultdict[str, list[Reference]] = defaultdict(list)
        self._fixtures: dict[str, object] = {}
        self._fixtures_files: defaultdict[str, set[str]] = defaultdict(set)
        self._fixtures_data: defaultdict[str, int] = defaultdict(int)
        """The sum of those files' hashes."""
        self._version = cache(self._version_of_fixture)

    def collect(self, references: Iterable[Reference]) -> None:
        for each in (each for each in references if _key(each) not in self._hashes):
            self._hashes[_key(each)] = []
            if each.scope is None:
                self._of_fixtures[each.path[0]].append(each)
            else:
                self._note_global(each)
                self._empty += [each] * is_empty(_global(each))

    @contextmanager
    def noting_set_up(self) -> Iterator[None]:
        """A global that a test's set-up fills is a setting. One that a test fills is state."""
        self._empty = [each for each in self._empty if is_empty(_global(each))]
        yield
        for each in self._empty:
            if not is_empty(_global(each)):
                self._note_global(each)

    def is_asserted(self, fixture: str) -> bool:
        return fixture in self._of_fixtures

    def note_fixture(
        self, name: str, function: Callable[..., Any], value: Any, files_read: Iterable[str]
    ) -> None:
        """What goes into it counts too, since a value alone may be random, as a new row's id is."""
        for file in filter(self._is_data, {*files_read} - self._fixtures_files[name]):
            self._fixtures_files[name].add(file)
            self._fixtures_data[name] += int(short_hash(Path(file)) or "0", 16)
        if self._fixtures.get(name) is not value:
            self._fixtures[name] = value
            cause = digest([self._version(function), self._fixtures_data[name]])
            for each in self._of_fixtures[name]:
                self._note(each, reduce(attribute_of, each.path[1:], value), cause)

    def hashes(self, references: Iterable[Reference]) -> ReferenceHashes:
        return {each.name: found for each in references if (found := self._hashes.get(_key(each)))}

    def _note_global(self, reference: Reference) -> None:
        value, causes = _global(reference), []
        if not is_empty(value) and is_plain(value) and _is_made_by_test(reference):
            # Unless a file has changed too, it is of the moment, as a time or a random id is.
            causes.append(digest([*self._collected_data.values()]))
        self._note(reference, value, *causes)

    def _note(self, reference: Reference, value: Any, *causes: str) -> None:
        """An output must not leak today's prompt, whatever it is, so such a text may change."""
        counts = is_plain(value) and not (reference.must_be_absent and type(value) is str)
        self._hashes[_key(reference)] = [data_hash(value, self._root), *causes] if counts else []

    def _version_of_fixture(self, function: Callable[..., Any]) -> str:
        """With what the globals hold that it reads from other modules."""
        walk = CodeWalk(self._root)
        version, own = (
            walk.version(function),
            getattr(inspect.unwrap(function), "__globals__", None),
        )
        scopes = {
            scope.get("__file__"): scope for _, scope in project_modules() if scope is not own
        }
        values = [scopes.get(file, {}).get(name) for file, name in sorted(walk.reached)]
        trees = ((loaded_source(file).tree, name) for file, name in walk.reached)
        named = strings_in(x for tree, name in trees for x in sources_of_global(name, tree))
        files = (hash for file, hash in self._collected_data.items() if is_named_in(file, named))
        return digest([version, data_hash([*map(fields_of, values)], self._root), *files])

    @cached_property
    def _collected_data(self) -> dict[Path, str]:
        files = map(Path, filter(self._is_data, sorted(self._files_read)))
        return {file: short_hash(file) for file in files}

    def _is_data(self, path: str) -> bool:
        file = Path(path)
        is_own = file.is_relative_to(self._top) and is_project_file(path) and file.is_file()
        is_tools = is_own and (is_never_source(file) or any(map(is_tools_folder, file.parents)))
        return is_own and file.suffix != ".py" and not is_tools


def _is_made_by_test(reference: Reference) -> bool:
    """Whether a test's own file makes a global from libraries alone, and from no variable."""
    scope = reference.scope or {}
    source = loaded_source(scope.get("__file__", ""))
    sources = sources_of_global(reference.path[0], source.tree) if "run_case" in source.text else {}
    read = [names_read(node) for node in sources]
    used = {word for names in read for word in names}.difference(sources.values())
    return (
        bool(sources)
        and all(_is_library(scope[word]) for word in used & scope.keys())
        and not re.search(r"environ|getenv", str(read))
    )


def _is_library(value: Any) -> bool:
    """Whether it is a module, a class or a function that is not the project's."""
    if type(value) in (MethodType, BuiltinMethodType) and type(value.__self__) is not ModuleType:
        value = type(value.__self__)
    if type(value) is not ModuleType:
        value = inspect.getmodule(value) if issubclass(type(value), _CODE) else None
    return value is not None and not is_project_file(vars(value).get("__file__"))


def _key(reference: Reference) -> object:
    return id(reference.scope), reference.path, reference.must_be_absent


def _global(reference: Reference) -> Any:
    return reduce(attribute_of, reference.path[1:], (reference.scope or {}).get(reference.path[0]))
