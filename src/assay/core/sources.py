"""Facts about users' code: which files are the project's own, and how a callable runs."""

import inspect
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

_ASSAY = str(Path(__file__).parent.parent) + os.sep
_STANDARD_LIBRARY = str(Path(os.__file__).parent) + os.sep


@cache
def is_project_file(filename: str | None) -> bool:
    if not filename or filename.startswith((_ASSAY, _STANDARD_LIBRARY, "<frozen")):
        return False
    return not {"site-packages", "dist-packages"} & set(Path(filename).parts)


def portable_path(path: str | Path, root: Path | None = None) -> str:
    """The path from the project's root where it is inside, so that it is the same everywhere."""
    path, root = Path(path), root or Path.cwd()
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()


def is_async(function: Callable[..., Any]) -> bool:
    """Whether calling it gives a coroutine or an async generator at once, without blocking."""
    return any(
        inspect.iscoroutinefunction(candidate) or inspect.isasyncgenfunction(candidate)
        for candidate in (function, type(function).__call__)
    )
