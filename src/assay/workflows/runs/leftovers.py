"""Finds other work that a run used in place of its own code's, which then went untested.

That is a cache, a build or an installed copy that is out of date. A stored baseline may also have
had a build of this branch.
"""

import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from assay.core.git import GitError, git, git_names, git_text
from assay.core.results import Doubt
from assay.core.sources import is_installed, portable_path
from assay.stores.record import Record
from assay.workflows.project.patterns import absolute_patterns, is_listed
from assay.workflows.project.snapshot import SNAPSHOT_FILE, USES_FILE, files_only_read, files_used
from assay.workflows.runs.lifecycle import OpenRun
from assay.workflows.runs.same_tree import recent_records

_IF_SHARED = (
    "If no change to the project can alter it, list it or its folder in assay.toml's shared_files."
)


def doubts_of_leftovers(run: OpenRun) -> Iterator[Doubt]:
    """The first of each kind. Call it once the planned trials have run."""
    if (stored := run.chosen.record) is not None:
        found = _Leftovers(run, stored)
        for kind in (found.copies, found.caches, found.stale_builds, found.baselines_builds):
            with suppress(GitError, OSError, StopIteration):
                yield Doubt(next(kind()))


class _Leftovers:
    def __init__(self, run: OpenRun, stored: Record) -> None:
        self._project, self._stored, self._tree = run.context.project, stored, run.spec.tree
        self._folder = run.context.catalog.folder(run.experiment.eval, run.experiment.run_id)
        self._top = self._tree.top or self._project.root
        self._commit = self._tree.top and stored.experiment.fingerprint.code_version
        listed = [
            *self._project.settings.shared_files,
            *map(str, filter(None, [run.spec.dataset_file])),
        ]
        self._shared = absolute_patterns(self._project.root, listed)

    def copies(self) -> Iterator[str]:
        for name in (name for name in self._edited if name.endswith(".py")):
            parts = Path(name.removesuffix(".py").removesuffix("/__init__")).parts
            for start in range(len(parts)):
                module = sys.modules.get(".".join(parts[start:]))
                file = getattr(module, "__dict__", {}).get("__file__") or ""
                if is_installed(file) and _is_older_version(Path(file), self._top, name):
                    yield (
                        f"This run imported {file}, and not the changed {name}. Install the "
                        "project again, or with `pip install -e`."
                    )

    def caches(self) -> Iterator[str]:
        began = (self._folder / SNAPSHOT_FILE).stat().st_mtime_ns
        for record in reversed(recent_records(self._project)) if self._read else ():
            for name in sorted(self._read & _written_by(record)) if record != self._folder else ():
                if _was_left_by(record, self._top / name, began):
                    yield (
                        f"This run read {self._shown(name)}, which run {record.name} wrote, so it "
                        "may have used the work of older code. Delete it before a run. "
                        f"{_IF_SHARED}"
                    )

    def stale_builds(self) -> Iterator[str]:
        """Ignored files that still hold what the branch took out of a file which was not read."""
        ignored = self._tree.ignored
        builds = sorted(name for name in self._read if name.startswith(ignored))
        if not builds:
            return
        from assay.workflows.workers.branch_changes import content_of
        from assay.workflows.workers.built_files import phrases_in

        unrelated = absolute_patterns(self._project.root, self._project.settings.unrelated_files)
        sources: dict[bytes, str] = {}
        for name in set(self._edited).difference(name for _, name in self._uses):
            if not is_listed(self._top / name, unrelated):
                old = git(self._top, "cat-file", "blob", f"{self._commit}:{name}")
                sources |= dict.fromkeys(phrases_in(old, content_of(self._top / name)), name)
        for build in builds if sources else ():
            content = content_of(self._top / build) or b""
            for source in sorted({name for text, name in sources.items() if text in content}):
                yield (
                    f"This run read {self._shown(build)}, which holds text that "
                    f"{self._shown(source)} no longer has, so that change went untested. Build it "
                    f"again. {_IF_SHARED}"
                )

    def baselines_builds(self) -> Iterator[str]:
        """What a baseline that was stored here read, and was written with this branch out."""
        read = files_only_read(self._stored.folder) if self._commit and self._edited else {}
        if not read or self._stored.experiment.origin == "run-baseline":
            return
        from assay.workflows.workers.branch_changes import Checkouts, text_of
        from assay.workflows.workers.built_files import is_list_of_variables

        checkouts = Checkouts(self._top, str(self._commit))
        for name, state in sorted(read.items()):
            file = self._top / name
            is_settings = is_listed(file, self._shared) or is_list_of_variables(text_of(file))
            if checkouts.was_on_branch(state.modified) and not is_settings:
                yield (
                    f"Run {self._stored.experiment.run_id} read {self._shown(name)}, which was "
                    "written while this branch was checked out. Build it on the merge-base, and "
                    f"run the eval there again. {_IF_SHARED}"
                )

    @cached_property
    def _edited(self) -> list[str]:
        """The baseline's files that this tree has changed or removed."""
        options = ("--name-only", "--no-renames", "--diff-filter=MD")
        return git_names(self._top, "diff", *options, self._commit, "--") if self._commit else []

    @cached_property
    def _uses(self) -> set[tuple[str, str]]:
        return set(files_used(self._folder))

    @cached_property
    def _read(self) -> set[str]:
        """The files that the run read and did not write, of those that are not known as shared."""
        read = {name for use, name in self._uses if use in ("read", "database")}
        read -= {name for use, name in self._uses if use == "write"}
        return {name for name in read if not is_listed(self._top / name, self._shared)}

    def _shown(self, name: str) -> str:
        return portable_path(self._top / name, self._project.root)


def _is_older_version(copy: Path, top: Path, name: str) -> bool:
    """A library's module of the same name has a content that git has never seen."""
    with suppress(GitError, FileNotFoundError):
        if copy.read_bytes() != (top / name).read_bytes() and copy.stat().st_size:
            git(top, "cat-file", "-e", git_text(top, "hash-object", "--", str(copy)))
            return True
    return False


def _written_by(record: Path) -> set[str]:
    with suppress(OSError):
        return {name for use, name in files_used(record) if use in ("write", "database")}
    return set()


def _was_left_by(record: Path, file: Path, began: int) -> bool:
    """Whether the file was last written while that run went on."""
    with suppress(OSError):
        first, last = ((record / name).stat().st_mtime_ns for name in (SNAPSHOT_FILE, USES_FILE))
        status = file.stat()
        return status.st_size > 0 and first <= status.st_mtime_ns <= min(last + 10**9, began)
    return False
