"""Observes what a user's check reads besides its trial, which its version does not cover.

It matters where a baseline cannot be scored again: between two records, in a test session, and on
outputs that JSON cannot rebuild.
"""

import inspect
import os
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import chain, takewhile
from pathlib import Path
from types import CodeType, FrameType
from typing import Any
from weakref import WeakKeyDictionary

from assay.core.codehash import CodeWalk
from assay.core.experiments import Experiment
from assay.core.file_activity import Use, observing_commands, observing_files
from assay.core.jsonform import digest
from assay.core.redaction import mask_secrets
from assay.core.sources import checkout_of, is_project_file
from assay.core.text import valid_text
from assay.core.variable_activity import observing_variables
from assay.evaluators.adapt import FunctionEvaluator
from assay.evaluators.evaluator import Evaluator
from assay.workflows.project.tree import is_never_source
from assay.workflows.project.uncommitted import short_hash
from assay.workflows.project.uses import source_of

Inputs = dict[str, dict[str, str]]
"""For each check, a hash of its globals, of each file by its path from the project's root, and of
each environment variable as $NAME."""

_GLOBALS = ""
VARIABLE = "$"
_MOST_FILES = 1000
_Place = tuple[str, CodeType]
_Stack = tuple[_Place, ...]
_reads_by_checkout: dict[str, dict[_Stack, set[str]]] = {}
"""The files read under each stack of the project's functions, which may keep them for later."""
_reached: WeakKeyDictionary[Evaluator, set[tuple[str, str]]] = WeakKeyDictionary()


class InputWatch:
    """Notes the project's files and the variables that are read from within a check.

    A file also counts if the application read it first, through a function that the check uses and
    that may have kept it, as a cached loader of settings does.
    """

    def __init__(self, root: Path) -> None:
        self._root = root
        self._top = f"{checkout_of(root)}{os.sep}"
        self._began = time.time_ns()
        self._checks: dict[int, set[str]] = {}
        """The names of checks, by the id of their code."""
        self._globals: dict[str, str] = {}
        self._read: dict[str, set[str]] = {}
        self._functions: dict[str, tuple[Evaluator, CodeType]] = {}
        self._stacks = _reads_by_checkout.setdefault(self._top, {})
        self._written: set[str] = set()
        self._variables: dict[str, set[str]] = {}
        self._environment = dict(os.environ)

    @contextmanager
    def watching(self, checks: Mapping[str, Evaluator]) -> Iterator[None]:
        for name, check in checks.items():
            if check.versioning == "partial":
                function = inspect.unwrap(getattr(check.function, "func", check.function))
                if not hasattr(function, "__code__"):
                    function = type(function).__call__
                code = getattr(function, "__code__", None)
                self._checks.setdefault(id(code), set()).add(name)
                if code is not None:
                    self._functions[name] = check, code
                if isinstance(check, FunctionEvaluator) and not check.counts_global_values:
                    self._globals[name] = check.version_with_values
        if not self._checks:
            yield
            return
        with (
            observing_files(self._note),
            observing_commands(self._note_command),
            observing_variables(self._note_variable),
        ):
            yield

    def _note(self, use: Use, path: str) -> None:
        if not path.startswith(self._top):
            return
        if use == "write":
            self._written.add(path)
        elif not path.endswith((".py", ".pyc")) or is_project_file(path := source_of(path)):
            self._note_read(path)

    def _note_read(self, path: str) -> None:
        running = list(_running_code())
        for name in self._checks_among(running):
            if len(files := self._read.setdefault(name, set())) < _MOST_FILES:
                files.add(path)
        stack = tuple(_place(x) for x in running if is_project_file(x.co_filename))
        has_room = stack in self._stacks or len(self._stacks) < _MOST_FILES
        if stack and has_room and len(files := self._stacks.setdefault(stack, set())) < _MOST_FILES:
            files.add(path)

    def _note_command(self, paths: Iterator[str]) -> None:
        for path in paths if self._checks_among(_running_code()) else ():
            if path.startswith(self._top) and os.path.isfile(path):  # noqa: PTH113 (never raises)
                self._note_read(path)

    def _note_variable(self, variable: str) -> None:
        for name in self._checks_among(_running_code()):
            self._variables.setdefault(name, set()).add(variable)

    def _checks_among(self, running: Iterable[CodeType]) -> list[str]:
        return [name for code in running for name in self._checks.get(id(code), ())]

    def _files_of(self, name: str) -> set[str]:
        """Those that it read, also in an earlier run, or that code which it uses read for others.

        A loader through which it read for itself is taken to give each caller its own file.
        """
        if not (stacks := self._stacks.copy()):
            return self._read.get(name, set()).copy()
        check, code = self._functions[name]
        if (reached := _reached.get(check)) is None:
            walk = CodeWalk(self._root)
            walk.version(check.function)
            reached = _reached[check] = walk.reached

        own = [stack for stack in stacks if _place(code) in stack]
        seen_through = {place for stack in own for place in stack}

        def is_reached(place: _Place) -> bool:
            file, top = place[0], place[1].co_qualname.partition(".")[0]
            return not reached.isdisjoint({(file, top), (file, "")})

        def is_loader(place: _Place) -> bool:
            file, used = place
            is_called = (file, used.co_qualname) in reached or used.co_name in code.co_names
            return is_called and place not in seen_through

        # What a shared function's callback reads is the caller's own.
        shared = (stack for stack in stacks if any(map(is_loader, takewhile(is_reached, stack))))
        files = self._read.get(name, set()).union(*(stacks[x] for x in (*own, *shared)))
        is_hashed = isinstance(check, FunctionEvaluator)  # Then its version covers its imports.
        return files - {file for file, part in reached if is_hashed and not part}

    def state_read_by(self, check: str) -> str | None:
        """A file of the project that it read, and that was written while this watch lasted."""
        for file in sorted(self._read.get(check, ())):
            with suppress(OSError):
                if file in self._written or Path(file).stat().st_mtime_ns >= self._began:
                    return os.path.relpath(file, self._root)
        return None

    def inputs(self, reported: set[tuple[str, str]] | None = None) -> Inputs:
        """What changed meanwhile is the application's state, and is left out.

        So is each check's file that is in `reported`, which gains the rest.
        """
        reported = set() if reported is None else reported
        found = {name: {_GLOBALS: version} for name, version in self._globals.items()}
        for check in self._functions:
            files = (x for x in self._files_of(check) - self._written if (check, x) not in reported)
            for file in filter(is_project_file, sorted(files)):
                name = Path(os.path.relpath(file, self._root))
                with suppress(OSError):
                    if not is_never_source(name) and Path(file).stat().st_mtime_ns < self._began:
                        reported.add((check, file))
                        hashes = found.setdefault(check, {})
                        hashes[valid_text(name.as_posix())] = short_hash(Path(file))
        for check, variables in list(self._variables.items()):
            for variable in sorted(variables):
                if os.environ.get(variable) == self._environment.get(variable):
                    key = VARIABLE + valid_text(variable)
                    found.setdefault(check, {})[key] = _hash_of(key, self._root)
        return found


def _running_code() -> Iterator[CodeType]:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        yield frame.f_code
        frame = frame.f_back


def _place(code: CodeType) -> _Place:
    """Code objects of different files can be equal."""
    return code.co_filename, code


def _hash_of(name: str, root: Path) -> str:
    """Of a file or a variable. Every credential has the same."""
    if not name.startswith(VARIABLE):
        return short_hash(root / name)
    value = os.environ.get(name.removeprefix(VARIABLE))
    return digest(value and valid_text(mask_secrets(value)))


def merged(inputs: Inputs, more: Inputs) -> Inputs:
    return {name: inputs.get(name, {}) | more.get(name, {}) for name in inputs | more}


def has_other_inputs(recorded: Mapping[str, str], check: Evaluator, root: Path) -> bool:
    """Whether anything that a check read in an earlier run is now different."""
    values = getattr(check, "version_with_values", None)
    return recorded.get(_GLOBALS, values) != values or has_other_files(recorded, root)


def has_other_files(recorded: Mapping[str, str], root: Path) -> bool:
    return any(was != _hash_of(name, root) for name, was in recorded.items() if name != _GLOBALS)


def names_a_newer_file(output: Any, ended: float) -> bool:
    """Whether a recorded output is or holds the path of a file that was written after its run."""
    if isinstance(output, dict | list):
        items = output.values() if isinstance(output, dict) else output
        return any(names_a_newer_file(item, ended) for item in items)
    if isinstance(output, str) and (path := Path(output)).name not in ("", ".."):
        with suppress(OSError, ValueError):
            files = chain([path], path.iterdir() if path.is_dir() else ())
            return any(file.stat().st_mtime > ended for file in files)
    return False


def why_inputs_differ(baseline: Experiment, inputs: Inputs) -> str | None:
    """A sentence on a check that read something else than it did in the baseline."""
    for check, hashes in inputs.items():
        before = baseline.fingerprint.check_inputs.get(check, {})
        for name, now in hashes.items():
            if before.get(name, now) != now:
                return (
                    f"The check {check!r} reads {name or 'a global'}, which has changed since run "
                    f"{baseline.run_id}. If that cannot make it looser, give the check a `version`."
                )
    return None
