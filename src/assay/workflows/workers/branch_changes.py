"""The files that this branch has changed, each with its two texts and when it was written."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import product
from pathlib import Path

from assay.core.git import GitError, git_grep, git_text

_LARGEST_TEXT = 16 << 20
_WORD = re.compile(rb"\w+")
_PREFIX = re.compile(r"[A-Za-z]\w*_")
_ESCAPE = re.compile(rb"\\(?:u[0-9a-fA-F]{4}|[nrt])")


class ChangedFile:
    def __init__(self, name: str, worktree: Path, repository: Path, began: int | None) -> None:
        self.name = name
        self.path = repository / name
        self._old_path = worktree / name
        # A file that is gone has left its time on its folder.
        there = next(path for path in (self.path, *self.path.parents) if path.exists())
        self.written = min(there.stat().st_mtime_ns, began or there.stat().st_mtime_ns)

    def forget_reads(self) -> None:
        """The system moves a file's time of access when any program reads it."""
        with suppress(OSError):
            os.utime(self._old_path, ns=(0, self._old_path.stat().st_mtime_ns))

    @property
    def was_read(self) -> bool:
        """Whether the old version was, since `forget_reads`."""
        return self._old_path.is_file() and self._old_path.stat().st_atime_ns > 0

    @cached_property
    def old(self) -> bytes:
        was_read, text = self.was_read, text_of(self._old_path)
        if not was_read:
            self.forget_reads()
        return text or b""

    @cached_property
    def new(self) -> bytes:
        return text_of(self.path) or b""

    @cached_property
    def added_lines(self) -> set[bytes]:
        return lines_of(self.new) - lines_of(self.old)

    @cached_property
    def removed_lines(self) -> set[bytes]:
        return lines_of(self.old) - lines_of(self.new)

    @cached_property
    def words(self) -> tuple[set[bytes], set[bytes], set[bytes]]:
        """Those that it has now, those that it gained, and those that it lost."""
        before, after = words_of(self.old), words_of(self.new)
        return after, after - before, before - after

    def has_gained(self, value: bytes) -> bool:
        """Whether an edit brought in a value, such as a model's name, that it did not have."""
        whole = re.compile(rb"(?<![\w.-])%b(?![\w-]|\.\w)" % re.escape(value))
        return bool(value and self.old and whole.search(self.new) and not whole.search(self.old))


class BranchChanges:
    def __init__(
        self,
        repository: Path,
        worktree: Path,
        commit: str,
        tracked: Iterable[str],
        untracked: Iterable[str],
    ) -> None:
        began = _work_began(repository, commit)
        self.tracked = [ChangedFile(name, worktree, repository, began) for name in sorted(tracked)]
        self.untracked = [ChangedFile(n, worktree, repository, None) for n in sorted(untracked)]
        self.earliest_edit = min(filter(None, (began, _arrival(repository, commit))))
        """No change is older. A file's own time is only that of its last edit."""
        self._repository, self._commit = repository, commit

    def renamed_variables(
        self, unset: Collection[str], variables: Collection[str]
    ) -> Iterator[tuple[str, str]]:
        """Each name that the old code may have missed, and one that is set and may replace it.

        `unset` are those that it asked for. Settings with a prefix list them all instead.
        """
        code = [change for change in self.tracked if change.name.endswith(".py")]
        gained, lost = ({os.fsdecode(x) for file in code for x in file.words[at]} for at in (1, 2))
        for old in sorted(lost.intersection(unset)):
            yield from ((old, new) for new in variables if self.brings_in(os.fsencode(new)))
        before, after = (sorted(filter(_PREFIX.fullmatch, words)) for words in (lost, gained))
        for name in variables:
            for old, new in product(before, after):
                former = old.upper() + name[len(new) :]
                if name.upper().startswith(new.upper()) and former not in variables:
                    yield former, name

    def brings_in(self, name: bytes) -> bool:
        """Whether the branch's Python code has this word, and no file of the merge-base does."""
        code = (change for change in self.tracked if change.name.endswith(".py"))
        if not (name.isupper() and any(name in words_of(change.new) for change in code)):
            return False
        return not git_grep(self._repository, "-iF", "-e", os.fsdecode(name), self._commit)


def _work_began(repository: Path, commit: str) -> int | None:
    """When the branch left `commit`, in nanoseconds. Switching branches resets files' own times."""
    with suppress(GitError):
        seconds = git_text(repository, "log", "--format=%at", f"{commit}..HEAD").split()
        if seconds:
            with suppress(GitError):
                moves = _moves(repository, git_text(repository, "symbolic-ref", "HEAD"))
                seconds += [at for to, at in moves if to == commit][:1] or [
                    at for _, at in moves[-1:]
                ]
            return _after(min(map(int, seconds)))
    return None


def _arrival(repository: Path, commit: str) -> int:
    """When HEAD first came to `commit`, or else when it was made.

    Edits may be older than the branch that they went to.
    """
    seconds = [at for to, at in _moves(repository, "HEAD") if to == commit]
    seconds = seconds or [git_text(repository, "log", "-1", "--format=%ct", commit, "--")]
    return _after(min(map(int, seconds)))


def _moves(repository: Path, reference: str) -> list[tuple[str, str]]:
    """Each commit that a reference moved to and the second when, the last first."""
    log = git_text(repository, "log", "-g", "--date=unix", "--format=%H %gd", reference, "--")
    return re.findall(r"(?m)^(\w+) .*@\{(\d+)\}$", log)


def _after(second: int) -> int:
    return (second + 1) * 10**9  # git rounds down.


def content_of(file: Path) -> bytes | None:
    with suppress(OSError):
        if file.stat().st_size <= _LARGEST_TEXT:
            return file.read_bytes()
    return None


def text_of(file: Path) -> bytes | None:
    content = content_of(file)
    return None if content is None or b"\0" in content else content


def lines_of(text: bytes) -> set[bytes]:
    return {line.strip() for line in text.splitlines()}


def words_of(text: bytes) -> set[bytes]:
    return set(_WORD.findall(_ESCAPE.sub(b" ", text)))
