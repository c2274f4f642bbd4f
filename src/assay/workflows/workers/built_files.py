"""Tells which files that git does not track may have been built from this branch's changes.

The old code needs ignored settings, and must not get this branch's build. Nothing records where
a file came from, so each one that is newer than the work on the branch is taken for a build. One
that is like settings, a short text in no ignored folder that shows none of the changes, is only
doubted. A list of variables is not even that, unless a value is one that the branch brought in.
"""

import os
import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from assay.workflows.project.tree import LARGEST_SETTINGS
from assay.workflows.workers.branch_changes import (
    BranchChanges,
    ChangedFile,
    content_of,
    lines_of,
    text_of,
    words_of,
)

_TELLING_LINE = 16
_TELLING_PHRASES = 10
_PHRASE = re.compile(rb"[A-Za-z]+(?: [A-Za-z]+){3,}")
_VARIABLE = re.compile(rb"""(?:export )?\w+=["']?(.*?)["']?|#.*|""")


class Source(NamedTuple):
    name: str
    is_likely: bool


def source_of(file: Path, changes: BranchChanges, *, is_made: bool) -> Source | None:
    """The changed file that `file` may have been built from since it changed.

    `is_made` says that it is in an ignored folder, or that this branch's code wrote it.
    """
    status = file.stat()
    tracked, untracked = (
        [change for change in group if change.written <= status.st_mtime_ns]
        for group in (changes.tracked, changes.untracked)
    )
    if not (tracked or untracked):
        return None
    if (text := text_of(file)) is not None:
        if is_list_of_variables(text):  # The old code cannot ask for a name that is new.
            text = b"\n".join(x for x in lines_of(text) if not changes.brings_in(_name_in(x)))
        words, lines = words_of(text), lines_of(text)
        for change in (*tracked, *untracked):
            if _shows_in(change, words, lines):
                return Source(change.name, is_likely=True)
        if status.st_size <= LARGEST_SETTINGS and not is_made:
            if is_list_of_variables(text):
                tracked = [change for change in tracked if _sets_any(change, lines)]
            return Source(tracked[0].name, is_likely=False) if tracked else None
    return Source(tracked[0].name, is_likely=True) if tracked else None


def earlier_source_of(
    file: Path, unread: Sequence[ChangedFile], earliest_edit: int, *, is_made: bool
) -> str | None:
    """The one of `unread` that `file` may have been built from before it was last edited."""
    content, status = content_of(file), file.stat()
    for change in unread if content else ():
        if any(phrase in (content or b"") for phrase in _phrases(change)):
            return change.name
    is_build = is_made or is_like_build(file)
    # Unpacking an archive sets a file's time of change, and brings its older time of writing.
    is_recent = (status.st_ctime_ns if is_made else status.st_mtime_ns) >= earliest_edit
    # A file that names it may be its pointer or its recipe.
    sources = (x.name for x in unread if is_build or os.fsencode(file.name) in x.new)
    return next(sources, None) if is_recent else None


def is_like_build(file: Path) -> bool:
    """Settings are a short text."""
    return file.stat().st_size > LARGEST_SETTINGS or b"\0" in file.read_bytes()


def is_list_of_variables(text: bytes | None) -> bool:
    return text is not None and all(map(_VARIABLE.fullmatch, lines_of(text)))


def phrases_in(text: bytes, but_not_in: bytes | None = None) -> list[bytes]:
    """The longest runs of plain words, which a compiler or a serializer leaves as they are."""
    phrases = set(_PHRASE.findall(text)).difference(_PHRASE.findall(but_not_in or b""))
    longest = sorted(phrases, key=lambda phrase: (len(phrase), phrase))[-_TELLING_PHRASES:]
    return [phrase for phrase in longest if phrase not in (but_not_in or b"")]


def _name_in(line: bytes) -> bytes:
    return line.removeprefix(b"export ").partition(b"=")[0]


def _sets_any(change: ChangedFile, lines: set[bytes]) -> bool:
    """Whether it brought in one of these variables' lines, or values."""
    settings = (found for found in map(_VARIABLE.fullmatch, lines) if found and found[1])
    return any(
        x[0] in change.added_lines
        or change.has_gained(x[1])
        or (_spells(x[0], change.added_lines) and not _spells(x[0], change.removed_lines))
        for x in settings
    )


def _spells(setting: bytes, lines: set[bytes]) -> bool:
    """Whether a line has its name and its value, as the source of a generated list does."""
    words = words_of(setting.removeprefix(b"export ").lower())
    return any(words <= words_of(line.lower()) for line in lines)


def _shows_in(change: ChangedFile, words: set[bytes], lines: set[bytes]) -> bool:
    if any(len(line) >= _TELLING_LINE for line in change.added_lines & lines):
        return True
    kept, gained, lost = change.words
    return gained <= words if gained else bool(kept) and kept <= words and not lost <= words


@lru_cache(1024)
def _phrases(change: ChangedFile) -> list[bytes]:
    return [*phrases_in(change.old), *phrases_in(change.new)]
