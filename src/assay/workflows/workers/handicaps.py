"""Finds what the old code may have had to do without, which would flatter any branch."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import islice, product
from pathlib import Path

from assay.core.git import GitError, git_grep, git_names, git_text
from assay.core.importing import files_used_by_imports
from assay.workflows.project.patterns import is_listed
from assay.workflows.project.tree import outputs_of
from assay.workflows.workers.watch.layout import Note
from assay.workflows.workers.worktree import Worktree

_MOST_FILES = 200
_FILE_NAME = re.compile(rb"""["'/]([\w.-]*\.[A-Za-z]+)["']""")


class Handicaps:
    """Each method gives its reasons for doubt. `notes` are the watch's, `shared` the settings'."""

    def __init__(
        self,
        worktree: Worktree,
        root: Path,
        notes: Mapping[Note, set[str]],
        shared: Collection[str],
    ) -> None:
        self._layout, self._changes = worktree.layout, worktree.changes
        self._root, self._notes, self._shared = root, notes, shared

    def absent_builds(self) -> Iterator[str]:
        """The old code may make do without a build, which this branch's recipe no longer gives."""
        worktree, read = Path(self._layout.worktree), self._notes["own file"]
        absent = [
            name
            for name in sorted(self._notes["own missed"])
            if not ((worktree / name).exists() or Path(name).name.startswith("."))
            and not is_listed(Path(self._layout.repository, name), self._shared)
        ][:_MOST_FILES]
        with suppress(GitError):  # It fails where none is ignored.
            spellings = (name + end for name in absent for end in ("", "/"))
            ignored = git_text(worktree, "check-ignore", "--", *spellings) if absent else ""
            for name in dict.fromkeys(map(Path, ignored.splitlines())):
                naming = git_grep(worktree, "-IFw", "-e", name.name, "--", ":!*.md", ":!*ignore")
                for recipe in sorted(set(naming) - read)[:1]:
                    yield (
                        f"The old code did not find {name}, which {recipe} may build. Build "
                        "the merge-base and run the eval there. If the application is meant "
                        "to do without it, list it in assay.toml's shared_files."
                    )
                    return

    def renamed_files(self) -> Iterator[str]:
        """The old code falls back on defaults where an ignored file has only its new name."""
        for change in self._changes.tracked:
            then, now = (set(_FILE_NAME.findall(text or b"")) for text in (change.old, change.new))
            gone, come = ([*map(os.fsdecode, sorted(x))] for x in (then - now, now - then))
            for file, was in product((x for x in come if gone and x in self._ignored), gone):
                is_absent = was not in self._ignored and Path(was).suffix == Path(file).suffix
                if is_absent and not self._old_tree_has(was):
                    yield (
                        f"The old code may read {was}, which is not there. If this branch renamed "
                        f"it to {file}, keep a copy under both names."
                    )

    @cached_property
    def _ignored(self) -> set[str]:
        """The names of the branch's ignored files, less outputs and those in ignored folders."""
        options = ("--others", "--ignored", "--exclude-standard", "--directory")
        top, outputs = Path(self._layout.repository), outputs_of(self._root)
        files = (top / name for name in git_names(top, "ls-files", *options))
        return {file.name for file in files if file not in outputs and file.suffix != ".log"}

    def _old_tree_has(self, name: str) -> bool:
        return bool(git_names(Path(self._layout.worktree), "ls-files", "--", name, f"*/{name}"))

    def unused_builds(self) -> Iterator[str]:
        """The old code may have searched a folder in vain, since the build there has a new form."""
        for name in map(Path, sorted(self._layout.built)):
            is_read = ("read", str(self._layout.repository / name)) in files_used_by_imports
            is_passed_over = str(name) not in self._notes["own file"]
            if is_read and is_passed_over and str(name.parent) in self._notes["own folder"]:
                yield (
                    f"The old code looked in {name.parent}/ and did not use this branch's "
                    f"{name.name}. Build the merge-base and run the eval there."
                )

    def untracked_files(self) -> Iterator[str]:
        """The checkout has no untracked file, and the watch refuses only a look-up by name."""
        outputs = outputs_of(self._root)
        sought = self._notes["own folder"] | self._notes["own missed"]
        for change in islice(self._changes.untracked, _MOST_FILES):
            name = Path(change.name)
            if name.suffix == ".py" or not outputs.isdisjoint((change.path, *change.path.parents)):
                continue
            # The top folder is listed for many a reason, and has many a stray file.
            is_read = ("read", str(change.path)) in files_used_by_imports
            is_sought = not sought.isdisjoint(map(str, name.parents[: None if is_read else -1]))
            if is_sought or (self._notes["program"] and self._old_tree_names(name.name)):
                yield (
                    f"The old code may have done without {name}, which git neither tracks nor "
                    "ignores. If it is part of this change, `git add` it. If both sides need it, "
                    "ignore it."
                )

    def _old_tree_names(self, name: str) -> bool:
        return bool(git_grep(Path(self._layout.worktree), "-IFw", "-e", name, "--", ":!*.md"))

    def renamed_variables(self, variables: Mapping[str, str]) -> Iterator[str]:
        """The old code falls back on a default where only a variable's new name is set."""
        unset = self._notes["own variable"] - variables.keys()
        for old, new in islice(self._changes.renamed_variables(unset, variables), 1):
            yield (
                f"The old code may read {old}, which is not set. If this branch renamed it to "
                f"{new}, set both."
            )
