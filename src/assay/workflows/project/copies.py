"""Finds the copies of tracked files that a process has imported in their place."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from assay.core.git import GitError, git, git_names, git_text
from assay.core.sources import is_installed


def imported_copies(names: Iterable[str]) -> Iterator[tuple[str, Path, Path]]:
    """For each file, any loaded package that is named as on its path, and its place in there."""
    for name in names:
        parts = name.split("/")
        for start, part in enumerate(parts):
            if (module := sys.modules.get(part.removesuffix(".py"))) is not None:
                scope = getattr(module, "__dict__", {})
                homes = [Path(scope["__file__"]).parent] if scope.get("__file__") else []
                for home in homes or map(Path, scope.get("__path__") or ()):
                    yield name, home, home.joinpath(*parts[start + 1 :] or parts[-1:])


def is_other_version(copy: Path, top: Path, name: str) -> bool:
    """A library's module of the same name has a content that git has never seen."""
    with suppress(GitError, OSError):
        if copy.is_relative_to(top) and not is_installed(str(copy)):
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
        copies = imported_copies(git_names(top, "ls-files"))
        return {name for name, _, copy in copies if is_other_version(copy, top, name)}
    return set()
