"""Takes down a project's set-up: what is installed, and what a run may have had to do without."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from assay.core.git import SUBMODULE, GitError, git_names
from assay.core.lazy import late_pattern
from assay.core.sources import project_source

_IMPORT = late_pattern(r"(?m)^[ \t]+(?:from|import) +(\w+)")
_VARIABLE = late_pattern(r"""(?:environ|getenv)[\w.]*[\[(]\s*["'](\w+)""")


def absent_paths(top: Path) -> set[str]:
    """The submodules that are not checked out, and what a sparse checkout leaves out."""
    found: set[str] = set()
    may_be_sparse = (top / ".git").is_file() or (top / ".git/info/sparse-checkout").exists()
    with suppress(GitError, OSError):
        is_partial = may_be_sparse or (top / ".gitmodules").exists()
        for entry in git_names(top, "ls-files", "-t", "--stage", "--sparse") if is_partial else ():
            details, _, name = entry.partition("\t")
            if details.startswith("S"):
                gone = [x for x in (Path(name), *Path(name).parents) if not (top / x).exists()]
                found.update(x.as_posix() for x in gone[-1:])
            elif details.split()[1] == SUBMODULE and not (top / name / ".git").exists():
                found.add(name)
    return found


def absent_modules() -> Iterator[str]:
    """Those that the project's code imports within a block, as an optional one is."""
    for name in sorted(set(_IMPORT.findall(project_source())).difference(sys.modules)):
        with suppress(Exception):  # The application may have finders of its own.
            if find_spec(name) is None:
                yield name


def absent_variables() -> list[str]:
    return sorted(set(_VARIABLE.findall(project_source())).difference(os.environ))


def installed_packages() -> list[str]:
    """Each as "name-version". Those that are first on the path come last, and so win in a dict."""
    folders = (Path(entry) for entry in reversed(sys.path) if entry)
    return [found.stem for folder in folders for found in folder.glob("*.dist-info")]


def last_installed(folder: Path) -> int:
    """When a folder of packages last changed, in nanoseconds."""
    return max(part.lstat().st_mtime_ns for part in (folder, *folder.iterdir()))
