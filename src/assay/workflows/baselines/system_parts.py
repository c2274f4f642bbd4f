"""Tells which of a project's files, definitions and variables belong to the system under test."""

import ast
import linecache
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from assay.core.codehash import CodeWalk
from assay.core.data_flow import is_named_in, sources_of, sources_of_global, strings_in
from assay.core.git import GitError, git_names
from assay.core.importing import files_used_by_imports, variables_set_by_imports
from assay.core.sources import is_project_file, project_modules
from assay.core.syntax import SourceFile, parse_source
from assay.models.naming import models_among, remotes_in
from assay.targets.command import Command
from assay.targets.recorded import Recorded
from assay.targets.target import Target

_PATH_PART = re.compile(r"""["'/]([\w-]+)|\b([\w-]+)(?=\.\w)""")


class Wiring(NamedTuple):
    """What the eval builds its target from."""

    definitions: set[tuple[str, str]]
    strings: set[str]


class SystemParts:
    def __init__(self, target: Target, root: Path, eval: str) -> None:
        self._target, self._root, self._eval = target, root, eval

    def has_file(self, file: Path) -> bool:
        """Whether the system imports the file, is made of it, or names it or its folder.

        So it is if the eval builds the target from it, or loads variables from it for the target.
        """
        if file.suffix == ".py":
            is_used = file in self._files or self._may_be_plugin(file)
            is_used = is_used or self._walk.mentions(file.name)
            return is_used and not loaded_source(str(file)).defines_evals
        is_named = self.names(file) or is_named_in(file, self.wiring.strings)
        return file in self._files or is_named or self._names_folder(file) or self._configures(file)

    def names(self, file: Path) -> bool:
        """Whether its own code has the file's name."""
        return self._walk.mentions(file.name) or file.name in self._program_text

    @cached_property
    def _program_text(self) -> str:
        """That of a command's scripts, with the files of their kind which they name, and so on."""
        found = list(self._target.files) if isinstance(self._target.function, Command) else []
        others: defaultdict[str, list[Path]] = defaultdict(list)
        # The walk follows Python's imports.
        for suffix in {file.suffix for file in found} - {"", ".py"}:
            with suppress(GitError):
                for name in git_names(self._root, "ls-files", f":/*{suffix}"):
                    others[Path(name).stem].append(self._root / name)
        texts = []
        for file in found:
            with suppress(OSError):
                texts.append(text := file.read_text(errors="replace"))
                for words in _PATH_PART.findall(text):
                    found += others.pop("".join(words), ())
        return "".join(texts)

    def reads_variable(self, name: str) -> bool:
        return self._runs_unseen or self._walk.mentions(name)

    def _configures(self, file: Path) -> bool:
        with suppress(OSError):
            if ("read", str(file)) in files_used_by_imports and variables_set_by_imports:
                named = re.findall(r"(\w+) *=", file.read_text(errors="replace"))
                return any(map(self.reads_variable, variables_set_by_imports.keys() & named))
        return False

    @cached_property
    def wiring(self) -> Wiring:
        walk, found = CodeWalk(self._root), Wiring(set(), set())
        for source, scope in project_sources():
            if targets := list(source.targets_of(self._eval)):
                sources = sources_of(targets, source.tree)
                found.definitions.update((scope["__file__"], x) for x in sources.values() if x)
                found.strings.update(strings_in(sources))
                for node in sources:
                    walk.add_expression(node, scope)
        for file, name in walk.reached:
            source = loaded_source(file)
            if not source.defines_evals and (sources := sources_of_global(name, source.tree)):
                found.definitions.add((file, name))
                found.strings.update(strings_in(sources))
        return found

    def _names_folder(self, file: Path) -> bool:
        folders = (x for x in file.parents if x.is_relative_to(self._root) and x != self._root)
        return any(self._walk.mentions_folder(folder.name) for folder in folders)

    def _may_be_plugin(self, file: Path) -> bool:
        """Whether the system may import it by a name that it works out as it runs."""
        imports_by_name = any("importlib" in loaded_source(str(x)).text for x in self._walk.files)
        return imports_by_name and self._names_folder(file)

    @cached_property
    def _files(self) -> set[Path]:
        return {file.resolve() for file in (*self._walk.files, *self._target.files)}

    @cached_property
    def _walk(self) -> CodeWalk:
        walk = CodeWalk(self._root, whole_modules=True)
        for path in self._target.files:
            walk.add_script(path)
        walk.version(self._target.function)
        walk.version(self._target.arguments)
        return walk

    @cached_property
    def _runs_unseen(self) -> bool:
        """Whether the system is in another program, which may use any of the project's modules."""
        remotes = list(remotes_in(self._walk))
        is_program = isinstance(self._target.function, Command | Recorded)
        return is_program or len(models_among(remotes)) < len(remotes)

    def has_definition(self, file: str, name: str, own: set[tuple[str, str]]) -> bool:
        reached = self._walk.reached
        if (file, name) in reached or (not name and Path(file) in self._walk.files):
            return True
        if (file, "") in reached:
            return (file, name) not in own
        is_apart = all(file != home for home, _ in own)
        return self.may_run(file) and is_apart and not loaded_source(file).defines_evals

    def may_run(self, file: str) -> bool:
        """Whether the system may use a module that its hash does not cover."""
        return self._runs_unseen or self._may_be_plugin(Path(file))


def project_sources() -> Iterator[tuple[SourceFile, dict[str, Any]]]:
    for _, scope in project_modules():
        if is_project_file(file := scope.get("__file__")):
            yield loaded_source(str(file)), scope


def loaded_source(file: str) -> SourceFile:
    return parse_source("".join(linecache.getlines(file)))


def statements_of(source: SourceFile, name: str) -> list[ast.stmt]:
    named = [part for part in source.tree.body if getattr(part, "name", None) == name]
    return [*named, *source.statements_about(name)]
