"""Imports users' code by name."""

import atexit
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from importlib.util import cache_from_source
from itertools import chain
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from assay.core.collector import collecting_rarely
from assay.core.errors import AssayError, ConfigError, did_you_mean
from assay.core.failures import blamed_line, describe_failure
from assay.core.file_activity import Use, observing_files
from assay.core.redaction import register_environment_secrets
from assay.core.sources import is_project_file, project_modules

# What importing the project's modules has done to this process.
variables_set_by_imports: dict[str, str] = {}
paths_added_by_imports: set[str] = set()
files_used_by_imports: dict[tuple[Use, str], int] = {}
"""With the time of each use, in nanoseconds."""
written_before_imports: dict[Path, int] = {}
"""When each file that they opened to write had last been written. It is 0 for a new one."""
only_asked_by_imports: dict[str, bool] = {}
"""For each server that was seen to get a POST outside any trial, whether all were model calls."""
programs_left_by_imports: set[str] = set()
"""The names of those that were still running afterwards, and so may work for trials."""


def import_project_module(name: str, root: Path) -> ModuleType:
    """Import a module with the project's folder on the path. Any failure is one message."""
    _at_exit_drop_racy_bytecode()
    if str(root) not in sys.path:
        sys.path.insert(0, str(root))
    try:
        with _noting_effects(), collecting_rarely():
            return import_module(name)
    except AssayError as error:
        place = blamed_line(error)
        raise ConfigError(f"{place}: {error}" if place else str(error)) from error
    except (Exception, SystemExit) as error:
        register_environment_secrets()
        problem = f"Importing {name!r} failed with {describe_failure(error)}"
        raise ConfigError(
            f"{problem}\n{_off_the_path(error, root) or shadowing(root)}".strip()
        ) from error
    finally:
        register_environment_secrets()  # It may have loaded a `.env` file.


@contextmanager
def _noting_effects() -> Iterator[None]:
    def note(use: Use, path: str) -> None:
        files_used_by_imports[use, path] = time.time_ns()
        if use in ("write", "database") and (file := Path(path)) not in written_before_imports:
            written_before_imports[file] = file.stat().st_mtime_ns if file.exists() else 0

    variables, search_path = dict(os.environ), set(sys.path)
    began = time.time_ns()
    with observing_files(note):
        yield
    if any(use == "program" and at >= began for (use, _), at in files_used_by_imports.items()):
        programs_left_by_imports.update(_running_children(began / 1e9))
    variables_set_by_imports.update(os.environ.items() - variables.items())
    added = set(sys.path) - search_path
    paths_added_by_imports.update(str(Path(entry).absolute()) for entry in added)


def _running_children(since: float) -> Iterator[str]:
    import psutil

    for child in psutil.Process().children():
        with suppress(psutil.Error, IndexError):  # One that has ended has no command.
            if child.create_time() > since - 1:  # Linux gives its boot time in whole seconds.
                yield Path(child.cmdline()[0]).name


def _off_the_path(error: BaseException, root: Path) -> str:
    """A sentence on a missing module that is one folder down, as in a `src/` layout."""
    if not isinstance(error, ModuleNotFoundError) or not (error.name or "").isidentifier():
        return ""
    for source in chain(root.glob(f"[!.]*/{error.name}.py"), root.glob(f"[!.]*/{error.name}/*.py")):
        folder = source.relative_to(root).parts[0]
        return (
            f"{error.name!r} is in {folder}/, which is not on Python's path. Install the project, "
            f"as with `pip install -e .`, or set PYTHONPATH={folder}."
        )
    return ""


def shadowing(root: Path) -> str:
    """A sentence on a file of the project that hides one of Python's modules, if there is one."""
    for path in root.glob("*.py"):
        if path.stem in sys.stdlib_module_names:
            return f"{path.name} hides Python's own module {path.stem!r}. Rename it."
    return ""


@cache
def _at_exit_drop_racy_bytecode() -> None:
    atexit.register(_drop_racy_bytecode)


def _drop_racy_bytecode() -> None:
    """Forget bytecode that was cached in the second that its source was saved.

    Python tells a stale cache by size and whole seconds. A run is so quick that the next edit or
    checkout can fall in that same second, and the old code would be tested in its place.
    """
    for _, variables in project_modules():
        source = variables.get("__file__")
        if isinstance(source, str) and source.endswith(".py") and is_project_file(source):
            with suppress(OSError):
                cached = Path(cache_from_source(source))
                if int(cached.stat().st_mtime) == int(Path(source).stat().st_mtime):
                    cached.unlink()


def load_object(reference: str, root: Path) -> Any:
    """The object that "module:name" refers to."""
    module_name, _, attribute = reference.partition(":")
    if not module_name or not attribute:
        raise ConfigError(f'{reference!r} is not of the form "module:name", as in "bot:answer".')
    module = import_project_module(module_name.removesuffix(".py").replace("/", "."), root)
    try:
        return attrgetter(attribute)(module)
    except AttributeError:
        raise ConfigError(
            f"The module {module_name!r} has no {attribute!r}."
            + did_you_mean(attribute, vars(module))
        ) from None


def outside_variables() -> dict[str, str]:
    """The environment, less what the project's modules set, which is part of their code."""
    return dict(os.environ.items() - variables_set_by_imports.items())
