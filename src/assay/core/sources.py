"""Facts about users' code: which files are the project's own, and how a callable runs."""

import inspect
import linecache
import os
import sys
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

_ASSAY = str(Path(__file__).parent.parent) + os.sep
_STANDARD_LIBRARY = str(Path(os.__file__).parent) + os.sep
_INSTALL_FOLDERS = frozenset({"site-packages", "dist-packages"})
_library_modules: dict[str, ModuleType] = {}


@cache
def is_project_file(filename: str | None) -> bool:
    if not filename or filename.startswith((_ASSAY, _STANDARD_LIBRARY, "<frozen")):
        return False
    return not is_installed(filename)


def project_modules() -> Iterator[tuple[str, dict[str, Any]]]:
    """The name and variables of each loaded module of the project, a notebook's too."""
    # A large application has thousands of libraries' modules, and a run asks several times.
    known = _library_modules.get
    for name, module in [x for x in sys.modules.copy().items() if known(x[0]) is not x[1]]:
        if type(module) is ModuleType:
            file = module.__dict__.get("__file__")
            if name == "__main__" or (type(file) is str and is_project_file(file)):
                yield name, vars(module)
            elif file is not None:
                _library_modules[name] = module


def project_source() -> str:
    """The text of all those modules."""
    files = filter(is_project_file, (scope.get("__file__") for _, scope in project_modules()))
    return "".join(line for file in files for line in linecache.getlines(str(file)))


def portable_path(path: str | Path, root: Path | None = None) -> str:
    """The path from the project's root where it is inside, so that it is the same everywhere."""
    path, root = Path(path), root or Path.cwd()
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()


def portable_text(text: str, root: Path) -> str:
    """Text without the place of this checkout, which may be above the project's folder."""
    for up, folder in enumerate(_folders_to_checkout(root)):
        text = text.replace(str(folder), "." * (up + 1))
    return text


def checkout_of(root: Path) -> Path:
    """The top of the repository that has this folder, or else the folder."""
    return _folders_to_checkout(root)[-1]


@cache
def _folders_to_checkout(root: Path) -> tuple[Path, ...]:
    folders = (root, *root.parents[:-1])
    top = next((up for up, folder in enumerate(folders) if (folder / ".git").exists()), 0)
    return folders[: top + 1]


def is_installed(filename: str) -> bool:
    """Whether a file is of an installed package other than Assay."""
    folders = filename.replace(os.sep, "/").split("/")
    return not filename.startswith(_ASSAY) and not _INSTALL_FOLDERS.isdisjoint(folders)


def is_async(function: Callable[..., Any]) -> bool:
    """Whether calling it gives a coroutine or an async generator at once, without blocking."""
    return any(
        inspect.iscoroutinefunction(candidate) or inspect.isasyncgenfunction(candidate)
        for candidate in (function, type(function).__call__)
    )
