"""Tells which ignored files may have been built from this branch's changes.

The old code needs ignored settings, and must not get this branch's build. Nothing records where
a file came from, so each one that is newer than the work on the branch is taken for a build. One
that is like settings, a short text in no ignored folder that shows none of the changes, is only
doubted. A list of variables is not even that, since both sides share the shell's too.
"""

import re
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from assay.core.git import GitError, git_text

_LARGEST_TEXT = 16 << 20
_LARGEST_SETTINGS = 32 << 10
_TELLING_LINE = 16
_WORD = re.compile(rb"\w+")
_ESCAPE = re.compile(rb"\\(?:u[0-9a-fA-F]{4}|[nrt])")
_VARIABLE = re.compile(rb"(?:export )?\w+=.*|#.*|")


class Source(NamedTuple):
    name: str
    is_likely: bool


class BranchChanges:
    def __init__(
        self,
        repository: Path,
        worktree: Path,
        commit: str,
        tracked: Collection[str],
        untracked: Collection[str],
    ) -> None:
        began = _work_began(repository, commit)
        self._tracked = [_Change(name, worktree, repository, began) for name in sorted(tracked)]
        self._untracked = [_Change(name, worktree, repository, None) for name in sorted(untracked)]

    def source_of(self, file: Path, *, is_made: bool) -> Source | None:
        """The changed file that `file` may have been built from.

        `is_made` says that it is in an ignored folder, or that this branch's code wrote it.
        """
        status = file.stat()
        tracked, untracked = (
            [change for change in changes if change.written <= status.st_mtime_ns]
            for changes in (self._tracked, self._untracked)
        )
        if not (tracked or untracked):
            return None
        if (text := _text(file)) is not None:
            words = _words(text)
            lines = {line.strip() for line in text.splitlines()}
            for change in (*tracked, *untracked):
                if change.shows_in(words, lines):
                    return Source(change.name, is_likely=True)
            if status.st_size <= _LARGEST_SETTINGS and not is_made:
                is_shared = not tracked or all(map(_VARIABLE.fullmatch, lines))
                return None if is_shared else Source(tracked[0].name, is_likely=False)
        return Source(tracked[0].name, is_likely=True) if tracked else None


def _work_began(repository: Path, commit: str) -> int | None:
    """When the branch left `commit`, in nanoseconds. Switching branches resets files' own times."""
    with suppress(GitError):
        seconds = git_text(repository, "log", "--format=%at", f"{commit}..HEAD").split()
        if seconds:
            with suppress(GitError):
                branch = git_text(repository, "symbolic-ref", "HEAD")
                log = git_text(repository, "log", "-g", "--date=unix", "--format=%H %gd", branch)
                moves = re.findall(r"(?m)^(\w+) .*@\{(\d+)\}$", log)
                seconds += [at for to, at in moves if to == commit][:1] or [
                    at for _, at in moves[-1:]
                ]
            return (min(map(int, seconds)) + 1) * 10**9  # git rounds down.
    return None


def _words(text: bytes) -> set[bytes]:
    return set(_WORD.findall(_ESCAPE.sub(b" ", text)))


class _Change:
    def __init__(self, name: str, worktree: Path, repository: Path, began: int | None) -> None:
        old, new = worktree / name, repository / name
        self.name = name
        # A file that is gone has left its time on its folder.
        written = next(path for path in (new, *new.parents) if path.exists()).stat().st_mtime_ns
        self.written = min(written, began or written)
        self._files = old, new

    @cached_property
    def _difference(self) -> tuple[set[bytes], set[bytes], set[bytes], set[bytes]]:
        old, new = (_text(file) or b"" for file in self._files)
        before, after = _words(old), _words(new)
        lines = {line.strip() for line in new.splitlines()}
        lines -= {line.strip() for line in old.splitlines()}
        return after, after - before, before - after, {x for x in lines if len(x) >= _TELLING_LINE}

    def shows_in(self, words: set[bytes], lines: set[bytes]) -> bool:
        kept, gained, lost, new_lines = self._difference
        if not new_lines.isdisjoint(lines):
            return True
        return gained <= words if gained else bool(kept) and kept <= words and not lost <= words


def _text(file: Path) -> bytes | None:
    with suppress(OSError):
        if file.stat().st_size <= _LARGEST_TEXT and b"\0" not in (data := file.read_bytes()):
            return data
    return None
