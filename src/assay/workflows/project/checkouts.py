"""Tells from git's log of HEAD what the working tree held at an earlier time."""

import re
from bisect import bisect_left, bisect_right
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from assay.core.git import git_text


class _Move(NamedTuple):
    second: int
    commit: str
    is_own: bool
    is_new_commit: bool


class Checkouts:
    """`commit` is the one at which this branch's own work begins."""

    def __init__(self, repository: Path, commit: str) -> None:
        own = set(git_text(repository, "rev-list", f"{commit}..HEAD").split())
        branch = git_text(repository, "rev-parse", "--abbrev-ref", "HEAD")
        log = git_text(repository, "log", "-g", "--date=unix", "--format=%H %gd %gs", "HEAD", "--")
        self._moves: list[_Move] = []
        is_out = False
        for to, second, what in reversed(re.findall(r"(?m)^(\w+) \S*@\{(\d+)\} ?(.*)$", log)):
            is_out = what.endswith(f" to {branch}") if what.startswith("checkout:") else is_out
            is_own = to in own or (is_out and to != commit)
            self._moves.append(_Move(int(second), to, is_own, what.startswith("commit")))

    def was_on_branch(self, nanoseconds: int) -> bool:
        return any(move.is_own for move in self._moves[self._around(nanoseconds)])

    def commits_at(self, nanoseconds: int) -> set[str]:
        """With one that was made next, whose changes may already have been in the tree."""
        moves = self._moves[around := self._around(nanoseconds)]
        following = [move for move in self._moves[around.stop :][:1] if move.is_new_commit]
        return {move.commit for move in moves + following} if moves else set()

    def _around(self, nanoseconds: int) -> slice:
        """git keeps whole seconds, so within that of a move, both sides of it count."""
        second, key = nanoseconds // 10**9, attrgetter("second")
        first = bisect_left(self._moves, second, key=key)
        return slice(max(first - 1, 0), bisect_right(self._moves, second, key=key))
