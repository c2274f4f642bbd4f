"""Observes what a user's check reads besides its trial, which its version does not cover.

It matters where a baseline cannot be scored again: between two records, in a test session, and on
outputs that JSON cannot rebuild.
"""

import inspect
import os
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from types import FrameType
from typing import Any

from assay.core.experiments import Experiment
from assay.core.file_activity import Use, observing_files
from assay.core.jsonform import digest
from assay.core.redaction import mask_secrets
from assay.core.sources import checkout_of, is_project_file
from assay.core.text import valid_text
from assay.core.variable_activity import observing_variables
from assay.evaluators.adapt import FunctionEvaluator
from assay.evaluators.evaluator import Evaluator
from assay.workflows.project.tree import is_never_source
from assay.workflows.project.uncommitted import short_hash

Inputs = dict[str, dict[str, str]]
"""For each check, a hash of its globals, of each file by its path from the project's root, and of
each environment variable as $NAME."""

_GLOBALS = ""
_VARIABLE = "$"
_MOST_FILES = 1000


class InputWatch:
    """Notes the project's files and the variables that are read from within a check."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._top = f"{checkout_of(root)}{os.sep}"
        self._began = time.time_ns()
        self._checks: dict[int, set[str]] = {}
        """The names of checks, by the id of their code."""
        self._globals: dict[str, str] = {}
        self._read: dict[str, set[str]] = {}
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
                self._checks.setdefault(id(getattr(function, "__code__", None)), set()).add(name)
                if isinstance(check, FunctionEvaluator) and not check.counts_global_values:
                    self._globals[name] = check.version_with_values
        if not self._checks:
            yield
            return
        with observing_files(self._note), observing_variables(self._note_variable):
            yield

    def _note(self, use: Use, path: str) -> None:
        if not path.startswith(self._top) or path.endswith((".py", ".pyc")):
            return
        if use == "write":
            self._written.add(path)
            return
        for name in self._running_checks():
            if len(files := self._read.setdefault(name, set())) < _MOST_FILES:
                files.add(path)

    def _note_variable(self, variable: str) -> None:
        for name in self._running_checks():
            self._variables.setdefault(name, set()).add(variable)

    def _running_checks(self) -> Iterator[str]:
        frame: FrameType | None = sys._getframe()
        while frame is not None:
            yield from self._checks.get(id(frame.f_code), ())
            frame = frame.f_back

    def state_read_by(self, check: str) -> str | None:
        """A file of the project that it read, and that was written while this watch lasted."""
        for file in sorted(self._read.get(check, ())):
            with suppress(OSError):
                if file in self._written or Path(file).stat().st_mtime_ns >= self._began:
                    return os.path.relpath(file, self._root)
        return None

    def inputs(self) -> Inputs:
        """What changed meanwhile is the application's state, and is left out."""
        found = {name: {_GLOBALS: version} for name, version in self._globals.items()}
        for check, files in list(self._read.items()):
            for file in filter(is_project_file, sorted(files - self._written)):
                name = Path(os.path.relpath(file, self._root))
                with suppress(OSError):
                    if not is_never_source(name) and Path(file).stat().st_mtime_ns < self._began:
                        hashes = found.setdefault(check, {})
                        hashes[valid_text(name.as_posix())] = short_hash(Path(file))
        for check, variables in list(self._variables.items()):
            for variable in sorted(variables):
                if os.environ.get(variable) == self._environment.get(variable):
                    key = _VARIABLE + valid_text(variable)
                    found.setdefault(check, {})[key] = _hash_of(key, self._root)
        return found


def _hash_of(name: str, root: Path) -> str:
    """Of a file or a variable. Every credential has the same."""
    if not name.startswith(_VARIABLE):
        return short_hash(root / name)
    value = os.environ.get(name.removeprefix(_VARIABLE))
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
