"""Finds the caches and builds that stood in for a run's own code."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from assay.core.git import GitError, git
from assay.workflows.project.snapshot import (
    SNAPSHOT_FILE,
    USES_FILE,
    files_at_start,
    files_only_read,
    files_used,
)
from assay.workflows.project.tree import is_tools_folder
from assay.workflows.runs.footprint import IF_SHARED, IF_UNRELATED, Footprint, written_at
from assay.workflows.runs.same_tree import recent_records

_SDKS = ("openai", "anthropic")
_MOST_SEARCHES = 100


def caches(seen: Footprint) -> Iterator[str]:
    """Files that an earlier run left. A database that grows is a log, unless it spared calls."""
    first = {name: use for use, name in reversed(seen.uses)}
    names = {x for x, use in first.items() if use in ("read", "database") and not seen.is_shared(x)}
    if not names:
        return
    began = (seen.folder / SNAPSHOT_FILE).stat().st_mtime_ns
    at_start = files_at_start(seen.folder)
    for record in reversed(recent_records(seen.project)):
        for name in sorted(names & _written_by(record)) if record != seen.folder else ():
            written = written_at(seen.top / name)
            may_be_log = first[name] == "database" and not seen.made_fewer_calls
            if written >= began and not may_be_log and (state := at_start.get(name)):
                written = state.modified if state.size else 0
            if written < began and _was_running(record, written):
                yield (
                    f"This run read {seen.shown(name)}, which run {record.name} wrote, so it may "
                    f"have used the work of older code. Delete it before a run. {IF_SHARED}"
                )


def builds(seen: Footprint) -> Iterator[str]:
    """Files outside git that are older than a change which may go into them."""
    if not seen.edits:
        return
    ignored = seen.run.spec.tree.ignored
    read = seen.used.union(_read_by_programs(seen)) - {x for use, x in seen.uses if use == "write"}
    # Where a loaded SDK was never called, the answers came from somewhere.
    is_idle = not seen.run.tally.spending.cost.system.calls and any(map(sys.modules.get, _SDKS))
    judged: set[Path] = set()
    for build in sorted(x for x in read if x.startswith(ignored) or _is_users(x)):
        file = seen.top / build
        is_older = 0 < written_at(file) < max(seen.edits.values())
        if not is_older or seen.is_shared(build) or _is_tools(seen.top, build):
            continue
        # A corpus has one recipe, and is searched for once.
        recipes = (
            [] if file.parent in judged and len(read) > _MOST_SEARCHES else seen.recipes_of(build)
        )
        judged.add(file.parent)
        if Path(build).is_absolute() and not recipes:
            continue
        sources = [*seen.edits] if is_idle else [*seen.unread, *seen.named_in(recipes)]
        source, edited = seen.newest(sources)
        if written_at(file) < edited and _may_be_built(seen, build, has_recipe=bool(recipes)):
            yield (
                f"This run read {seen.shown(build)}, which is older than the changed "
                f"{seen.shown(source)}, so that change may have gone untested. Build it again. "
                f"{IF_UNRELATED} If nothing in the repository goes into {seen.shown(build)}, list "
                "it or its folder in shared_files."
            )


def baselines_builds(seen: Footprint) -> Iterator[str]:
    """What a baseline that was stored here read, and was written with this branch out."""
    stored = seen.stored.experiment
    read = files_only_read(seen.stored.folder) if seen.changed else {}
    if not read or stored.origin == "run-baseline":
        return
    from assay.workflows.workers.branch_changes import Checkouts, text_of
    from assay.workflows.workers.built_files import is_list_of_variables

    checkouts = Checkouts(seen.top, str(seen.commit))
    for name, state in sorted(read.items()):
        is_settings = seen.is_shared(name) or is_list_of_variables(text_of(seen.top / name))
        if checkouts.was_on_branch(state.modified) and not is_settings:
            yield (
                f"Run {stored.run_id} read {seen.shown(name)}, which was written while this "
                "branch was checked out. Build it on the merge-base, and run the eval there "
                f"again. {IF_SHARED}"
            )


def _read_by_programs(seen: Footprint) -> Iterator[str]:
    """Their reads are unseen, so each ignored path that a command's script names counts."""
    if seen.target is None or ("program", "") not in seen.uses:
        return
    scripts = b"".join(file.read_bytes() for file in seen.target.files if file.is_file())
    for name in seen.run.spec.tree.ignored:
        path = seen.top / name
        if os.fsencode(path.name) in scripts and not _is_tools(seen.top, f"{name}/file"):
            newest = max(
                filter(Path.is_file, (path, *path.rglob("*"))), key=written_at, default=path
            )
            yield newest.relative_to(seen.top).as_posix()


def _may_be_built(seen: Footprint, build: str, *, has_recipe: bool) -> bool:
    """A short text that is ignored by itself is settings, unless the repository shows more."""
    from assay.workflows.workers.branch_changes import content_of
    from assay.workflows.workers.built_files import is_like_build, is_list_of_variables, phrases_in

    file = seen.top / build
    is_in_folder = build not in seen.run.spec.tree.ignored and not Path(build).is_absolute()
    if is_in_folder or is_like_build(file):
        return True
    if is_list_of_variables(content := content_of(file) or b""):
        return False
    for name in seen.unread:
        new, old = content_of(seen.top / name) or b"", b""
        with suppress(GitError):
            old = git(seen.top, "cat-file", "blob", f"{seen.commit}:{name}")
        if any(map(content.__contains__, phrases_in(old, new))):
            return True
    return has_recipe


def _is_users(name: str) -> bool:
    """Whether it is outside the repository, and no part of the operating system."""
    return Path(name).is_absolute() and not name.startswith(("/etc/", "/usr/"))


def _written_by(record: Path) -> set[str]:
    with suppress(OSError):
        return {name for use, name in files_used(record) if use in ("write", "database")}
    return set()


def _is_tools(top: Path, name: str) -> bool:
    """Installed packages are no build of the project."""
    return any(
        x.name == "node_modules" or is_tools_folder(top / x) for x in Path(name).parents[:-1]
    )


def _was_running(record: Path, at: int) -> bool:
    with suppress(OSError):
        first, last = ((record / name).stat().st_mtime_ns for name in (SNAPSHOT_FILE, USES_FILE))
        return first <= at <= last + 10**9
    return False
