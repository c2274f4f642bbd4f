"""Finds other work that a run used in place of its own code's, which then went untested.

That is a cache, or a build, an installed copy, a submodule or a server that is out of date. A
stored baseline may also have had a build of this branch.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from assay.core.git import GitError, git, git_names, git_text
from assay.core.results import Doubt
from assay.core.sources import is_installed, is_project_file, portable_path, project_modules
from assay.stores.record import Record
from assay.workflows.project.loading import LoadedEval
from assay.workflows.project.patterns import absolute_patterns, is_listed
from assay.workflows.project.snapshot import (
    SNAPSHOT_FILE,
    USES_FILE,
    files_at_start,
    files_only_read,
    files_used,
)
from assay.workflows.project.tree import is_tools_folder
from assay.workflows.runs.lifecycle import OpenRun
from assay.workflows.runs.same_tree import recent_records

_IF_SHARED = (
    "If no change to the project can alter it, list it or its folder in assay.toml's shared_files."
)


_IF_UNRELATED = "If that file cannot reach the system, list it in assay.toml's unrelated_files."
_SUBMODULE = "160000"


def doubts_of_leftovers(run: OpenRun, loaded: LoadedEval) -> Iterator[Doubt]:
    """The first of each kind. Call it once the planned trials have run."""
    if (stored := run.chosen.record) is not None:
        found = _Leftovers(run, loaded, stored)
        stale = (found.copies, found.submodules, found.caches, found.builds, found.servers)
        for kind in (*stale, found.baselines_builds):
            with suppress(GitError, OSError, StopIteration):
                yield Doubt(next(kind()))


class _Leftovers:
    def __init__(self, run: OpenRun, loaded: LoadedEval, stored: Record) -> None:
        self._run, self._loaded = run, loaded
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
        for name in self._changed:
            parts = Path(name).parts
            for start in range(len(parts)):
                module = sys.modules.get(parts[start].removesuffix(".py"))
                home = getattr(module, "__dict__", {}).get("__file__") or ""
                copy = Path(home).parent.joinpath(*parts[start + 1 :] or parts[-1:])
                if is_installed(home) and _is_older_version(copy, self._top, name):
                    yield (
                        f"This run imported a package that has {copy}, and not the changed {name}. "
                        "Install the project again, or with `pip install -e`."
                    )

    def submodules(self) -> Iterator[str]:
        """Switching branches leaves them as they were."""
        if self._commit and (self._top / ".gitmodules").exists():
            fields = git_names(self._top, "diff", "--raw", "--no-abbrev", self._commit, "HEAD")
            for entry, name in zip(fields[::2], fields[1::2], strict=False):
                _, mode, _, wanted, _ = entry.split()
                if mode == _SUBMODULE and not _holds(self._top / name, wanted):
                    yield (
                        f"The submodule {name} is not at the commit that this branch gives it. "
                        "Run `git submodule update --init`."
                    )

    def caches(self) -> Iterator[str]:
        """A cache may also gain entries. A database that does is taken for a log, unless it may
        have spared model calls.
        """
        first = {name: use for use, name in reversed(self._uses)}
        kinds = ("read", "database")
        names = {x for x, use in first.items() if use in kinds and not self._is_shared(x)}
        if not names:
            return
        began = (self._folder / SNAPSHOT_FILE).stat().st_mtime_ns
        at_start = files_at_start(self._folder)
        for record in reversed(recent_records(self._project)):
            for name in sorted(names & _written_by(record)) if record != self._folder else ():
                written = _written_at(self._top / name)
                may_be_log = first[name] == "database" and not self._made_fewer_calls
                if written >= began and not may_be_log and (state := at_start.get(name)):
                    written = state.modified if state.size else 0
                if written < began and _was_running(record, written):
                    yield (
                        f"This run read {self._shown(name)}, which run {record.name} wrote, so it "
                        "may have used the work of older code. Delete it before a run. "
                        f"{_IF_SHARED}"
                    )

    def builds(self) -> Iterator[str]:
        """Ignored files that are older than a change which this run did not read."""
        ignored = self._tree.ignored
        written = {name for use, name in self._uses if use == "write"}
        names = (x for x in self._used - written if x.startswith(ignored))
        builds = sorted(x for x in names if not (self._is_shared(x) or _is_tools(self._top, x)))
        if not (builds and self._unread):
            return
        from assay.workflows.workers.built_files import is_like_build

        source = max(self._unread, key=self._unread.__getitem__)
        for build in builds:
            file = self._top / build
            if 0 < _written_at(file) < self._unread[source] and (
                build not in ignored or is_like_build(file) or self._is_named(build)
            ):
                yield (
                    f"This run read {self._shown(build)}, which is older than the changed "
                    f"{self._shown(source)}, so that change may have gone untested. Build it "
                    f"again. {_IF_UNRELATED} If nothing in the repository goes into "
                    f"{self._shown(build)}, list it or its folder in shared_files."
                )

    def servers(self) -> Iterator[str]:
        """Those that were started from the tree before a change which this run did not read."""
        endpoints = self._run.tally.spending.with_seen(self._run.experiment.fingerprint).endpoints
        if endpoints and self._unread:
            from assay.workflows.runs.own_servers import started_from_tree

            source = max(self._unread, key=self._unread.__getitem__)
            for server, started in started_from_tree(self._project, endpoints):
                if started < self._unread[source]:
                    yield (
                        f"The server at {server} was started from this project before "
                        f"{self._shown(source)} changed. Restart it. {_IF_UNRELATED}"
                    )

    def baselines_builds(self) -> Iterator[str]:
        """What a baseline that was stored here read, and was written with this branch out."""
        read = files_only_read(self._stored.folder) if self._commit and self._changed else {}
        if not read or self._stored.experiment.origin == "run-baseline":
            return
        from assay.workflows.workers.branch_changes import Checkouts, text_of
        from assay.workflows.workers.built_files import is_list_of_variables

        checkouts = Checkouts(self._top, str(self._commit))
        for name, state in sorted(read.items()):
            file = self._top / name
            is_settings = self._is_shared(name) or is_list_of_variables(text_of(file))
            if checkouts.was_on_branch(state.modified) and not is_settings:
                yield (
                    f"Run {self._stored.experiment.run_id} read {self._shown(name)}, which was "
                    "written while this branch was checked out. Build it on the merge-base, and "
                    f"run the eval there again. {_IF_SHARED}"
                )

    @cached_property
    def _changed(self) -> list[str]:
        """The tracked files in which this tree differs from the baseline's."""
        options = ("--name-only", "--no-renames")
        return git_names(self._top, "diff", *options, self._commit, "--") if self._commit else []

    @cached_property
    def _unread(self) -> dict[str, int]:
        """Those that reach the system another way or not at all, with when they changed."""
        own = (*self._project.settings.unrelated_files, "assay.toml")
        apart = absolute_patterns(self._project.root, own)
        unread = {}
        for name in set(self._changed) - self._used:
            file = self._top / name
            if not (is_listed(file, apart) or file == self._run.spec.dataset_file):
                # A file that is gone has left its time on its folder.
                unread[name] = (
                    next(x for x in (file, *file.parents) if x.exists()).stat().st_mtime_ns
                )
        return unread

    @cached_property
    def _uses(self) -> list[tuple[str, str]]:
        return list(files_used(self._folder))

    @cached_property
    def _used(self) -> set[str]:
        """The files that the run read, imported, or named in its command."""
        modules = (scope.get("__file__") for _, scope in project_modules())
        files = (*filter(is_project_file, modules), *self._loaded.target.files)
        read = {name for use, name in self._uses if use in ("read", "database")}
        return read | {os.path.relpath(Path(str(file)).resolve(), self._top) for file in files}

    @cached_property
    def _made_fewer_calls(self) -> bool:
        then, now = self._stored.tally, self._run.tally
        calls = [x.spending.cost.system.calls / max(x.completed, 1) for x in (then, now)]
        return calls[1] < calls[0] / 2

    def _is_named(self, build: str) -> bool:
        """Whether an unread change names a file that is no list of variables, or is its text."""
        from assay.workflows.workers.branch_changes import content_of
        from assay.workflows.workers.built_files import is_list_of_variables, phrases_in

        if is_list_of_variables(content := content_of(self._top / build) or b""):
            return False
        for name in self._unread:
            new, old = content_of(self._top / name) or b"", b""
            with suppress(GitError):
                old = git(self._top, "cat-file", "blob", f"{self._commit}:{name}")
            is_recipe = os.fsencode(Path(build).name) in new and not name.endswith(".md")
            if is_recipe or any(map(content.__contains__, phrases_in(old, new))):
                return True
        return False

    def _is_shared(self, name: str) -> bool:
        return is_listed(self._top / name, self._shared)

    def _shown(self, name: str) -> str:
        return portable_path(self._top / name, self._project.root)


def _is_older_version(copy: Path, top: Path, name: str) -> bool:
    """A library's module of the same name has a content that git has never seen."""
    with suppress(GitError, OSError):
        if copy.read_bytes() != (top / name).read_bytes() and copy.stat().st_size:
            git(top, "cat-file", "-e", git_text(top, "hash-object", "--", str(copy)))
            return True
    return False


def _written_by(record: Path) -> set[str]:
    with suppress(OSError):
        return {name for use, name in files_used(record) if use in ("write", "database")}
    return set()


def _holds(submodule: Path, commit: str) -> bool:
    with suppress(GitError):
        return (submodule / ".git").exists() and not git(
            submodule, "merge-base", "--is-ancestor", commit, "HEAD"
        )
    return False


def _is_tools(top: Path, name: str) -> bool:
    """Installed packages are no build of the project."""
    return any(
        x.name == "node_modules" or is_tools_folder(top / x) for x in Path(name).parents[:-1]
    )


def _written_at(file: Path) -> int:
    """0 if it is empty, or gone."""
    with suppress(OSError):
        return (status := file.stat()).st_size and status.st_mtime_ns
    return 0


def _was_running(record: Path, at: int) -> bool:
    with suppress(OSError):
        first, last = ((record / name).stat().st_mtime_ns for name in (SNAPSHOT_FILE, USES_FILE))
        return first <= at <= last + 10**9
    return False
