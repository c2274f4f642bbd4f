"""Finds the copies of tracked files that a process has imported in their place."""

import json
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from assay.core.git import GitError, git, git_names, git_text
from assay.core.sources import is_installed


def imported_copies(top: Path, names: Iterable[str]) -> Iterator[tuple[str, Path, Path]]:
    """For each file, any copied package that is named as on its path, and its place in there."""

    @cache
    def homes_of(module: str) -> list[Path]:
        scope = getattr(sys.modules.get(module), "__dict__", {})
        file, folders = scope.get("__file__"), scope.get("__path__") or ()
        homes = [Path(file).parent] if file else map(Path, folders)
        return [home for home in homes if not _is_of_tree(home, top)]

    for name in names:
        parts = name.split("/")
        for start, part in enumerate(parts):
            for home in homes_of(part.removesuffix(".py")):
                yield name, home, home.joinpath(*parts[start + 1 :] or parts[-1:])


def installed_places(top: Path, name: str, ignored: Iterable[str]) -> Iterator[Path]:
    """Where installing the repository's own packages may have put a copy of a file."""
    parts, packages = name.split("/"), Path(sysconfig.get_path("purelib"))
    yield from (packages.joinpath(*parts[start:]) for start in range(len(parts)))
    modules = [top / entry for entry in ignored if Path(entry).name == "node_modules"]
    for folder in Path(name).parents if modules else ():
        with suppress(OSError, ValueError, LookupError, TypeError):
            package = json.loads((top / folder / "package.json").read_bytes())["name"]
            yield from (place / package / Path(name).relative_to(folder) for place in modules)


def _is_of_tree(path: Path, top: Path) -> bool:
    return path.is_relative_to(top) and not is_installed(str(path))


def is_other_version(copy: Path, top: Path, name: str) -> bool:
    """A library's module of the same name has a content that git has never seen."""
    with suppress(GitError, OSError):
        if _is_of_tree(copy, top):
            return False
        if content := copy.read_bytes():
            if (top / name).exists() and (top / name).read_bytes() == content:
                return False
            git(top, "cat-file", "-e", git_text(top, "hash-object", "--", str(copy)))
            return True
    return False


def replaced_by_copies(top: Path) -> set[str]:
    """The tracked files of which another version was imported."""
    with suppress(GitError):
        copies = imported_copies(top, git_names(top, "ls-files"))
        return {name for name, _, copy in copies if is_other_version(copy, top, name)}
    return set()
