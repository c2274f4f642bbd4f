"""Finds the caches and builds that stood in for a run's own code."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, count, filterfalse, islice
from pathlib import Path
from tempfile import gettempdir

from assay.core.outputs import noted_outputs
from assay.workflows.project.snapshot import (
    SNAPSHOT_FILE,
    USES_FILE,
    checked_out_at,
    files_used,
    has_only_grown,
    uses_of,
)
from assay.workflows.project.tree import is_environment, is_never_source, is_tools_folder
from assay.workflows.project.uses import ALTERED, BEGAN, created_at, written_at
from assay.workflows.runs.footprint import IF_SHARED, IF_UNRELATED, Footprint

_MOST_SEARCHES = 100
_MOST_PARTS = 1000
_WRITES = ("write", "database")


def caches(seen: Footprint) -> Iterator[str]:
    """Files that an earlier run left, and that this one read before it replaced them."""
    if seen.commit and not seen.edits:
        return
    first, stores = _first_uses(seen.uses), noted_outputs(seen.project.root)
    names = {x for x, use in first.items() if use == "read"}
    names.update(x for x, use in first.items() if use == "database" and seen.top / x not in stores)
    names.update(
        x for use, x in seen.uses if use == "read" and x not in names and _was_added_to(seen, x)
    )
    if not (names := set(filterfalse(seen.is_shared, names))):
        return
    edited = max(seen.edits.values(), default=seen.began)
    for record in seen.other_records:
        uses = uses_of(record)
        if names.isdisjoint(name for _, name in uses):
            continue
        made = {name for name, use in _first_uses(uses).items() if use == "write"}
        for name in sorted(names.intersection(x for use, x in uses if use in _WRITES)):
            written = seen.written_before(name)
            # What a run made from nothing, after the last edit, is this code's own work.
            is_older = 0 < written < (edited if name in made else seen.began)
            if is_older and (_was_running(record, written) or _was_kept_since(seen, name, record)):
                yield (
                    f"This run read {seen.shown(name)}, which run {record.name} wrote, so it may "
                    f"have used the work of older code. Delete it before a run. If it is only a "
                    "log, or no change can alter it, list it or its folder in assay.toml's "
                    "shared_files."
                )


def unwatched_caches(seen: Footprint) -> Iterator[str]:
    """Those of native code and other programs, in the usual places outside the repository."""
    if not seen.edits:
        return
    home = Path(os.path.expanduser("~"))  # noqa: PTH111 (never raises)
    stored = seen.stored.experiment
    places = {Path(os.environ.get("XDG_CACHE_HOME", home / ".cache")), Path(gettempdir()), home}
    words = set(map(os.fsdecode, re.findall(rb"""(?<=["'/])[\w.-]+(?=["'/])""", seen.own_text)))
    named = (place / word for place in places for word in words - {".", ".."})
    for path in sorted(filter(os.path.exists, set(named) - places)):
        is_watched = any(Path(name).is_relative_to(path) for _, name in seen.uses)
        if is_watched or seen.top.is_relative_to(path) or seen.is_shared(str(path)):
            continue
        parts = filter(Path.is_file, islice(chain([path], path.rglob("*")), _MOST_PARTS))
        first = min(filter(None, map(written_at, parts)), default=0)
        was_baselines = stored.started_at <= first / 1e9 <= (stored.finished_at or 0)
        was_written = was_baselines or any(_was_running(x, first) for x in seen.other_records)
        if was_written and (seen.is_unmoved or seen.made_fewer_calls):
            yield (
                f"The project's code names {path}, which an earlier run wrote, so this one may "
                f"have used the work of older code. Keep it in an ignored folder of the "
                f"repository, and delete it before a run. {IF_SHARED}"
            )


def _was_kept_since(seen: Footprint, database: str, record: Path) -> bool:
    """Whether a run changed it, and it is that file still. A migration leaves the rows in place."""
    ended = (record / USES_FILE).stat().st_mtime_ns
    return (ALTERED, database) in uses_of(record) and 0 < created_at(seen.top / database) < ended


def files_beside_records(seen: Footprint) -> Iterator[str]:
    """Nothing in `.assay` is watched or given to the old code, and CI restores it from main."""
    for entry in sorted(seen.project.state_dir.iterdir()) if seen.edits else ():
        named = re.search(rb"\.assay\W{1,6}%b" % re.escape(os.fsencode(entry.name)), seen.own_text)
        if named and not (entry.name.startswith(("runs", "scores")) or seen.is_shared(str(entry))):
            yield (
                f"The project's code uses {seen.shown(str(entry))}, where Assay does not look for "
                f"stale work. Keep it in another ignored folder. {IF_SHARED}"
            )


def baselines_outputs(seen: Footprint) -> Iterator[str]:
    """Files of a stored baseline beside those that this run wrote again. A check may find them."""
    then, now = (
        {x for use, x in uses if use == "write"}
        for uses in (uses_of(seen.stored.folder), seen.uses)
    )
    folders = {Path(name).parent for name in then & now if seen.ignored_as(name)} - {Path()}
    setup = seen.run.spec.setup
    if setup is None or any(x.versioning != "complete" for x in setup.evaluators.values()):
        left = sorted(x for x in then - now if Path(x).parent in folders and not seen.is_shared(x))
        left = [name for name in left if (seen.top / name).exists()]
        for name in left[:1] if seen.edits and seen.is_whole and len(left) > 1 else ():
            yield (
                f"The baseline wrote {seen.shown(name)} and {len(left) - 1:,} more, which this run "
                f"did not, and a check may have found them. Delete them before a run. {IF_SHARED}"
            )


def _was_added_to(seen: Footprint, name: str) -> bool:
    before = seen.at_start.get(name)
    with suppress(OSError):
        return before is not None and has_only_grown(name, seen.top / name, before)
    return False


def builds(seen: Footprint) -> Iterator[str]:
    """Files outside git that are older than a change which may go into them."""
    searched: dict[Path, list[str]] = {}
    found = dict(_builds_read(seen)) | dict(_builds_named(seen)) if seen.edits else {}
    for build, built in sorted(found.items()):
        file, entry = seen.top / build, seen.ignored_as(build)
        is_older = 0 < built < max(seen.edits.values())
        if not is_older or seen.is_shared(build) or is_tools(seen, build):
            continue
        if file.parent not in searched or len(found) < _MOST_SEARCHES:
            searched[file.parent] = seen.recipes_of(build, entry or build)
        recipes = searched[file.parent]
        source, edited = seen.newest(_suspects(seen, build, built, recipes))
        has_maker = bool(recipes) or _is_users(build)
        if built < edited and _may_be_built(seen, build, has_recipe=has_maker):
            yield (
                f"This run uses {seen.shown(build)}, which is older than the changed "
                f"{seen.shown(source)}, so that change may have gone untested. Delete it and build "
                f"it again. {IF_UNRELATED} If nothing in the repository goes into "
                f"{seen.shown(build)}, list it or its folder in shared_files."
            )


def _suspects(seen: Footprint, build: str, built: int, recipes: list[str]) -> list[str]:
    """The edits that may go into a build. With no recipe, the application may make it itself."""
    if recipes:
        return [*seen.edits] if seen.is_idle else seen.may_go_into(recipes)
    if _is_users(build):
        is_own = _is_named(seen, Path(build)) and seen.is_unmoved
        return [name for name in seen.edits if is_own and name in seen.used]
    if build not in seen.used:
        return [*seen.edits] if _is_used_unseen(seen, build) else []
    return [*seen.edits] if built == written_at(seen.top / build) or seen.made_fewer_calls else []


def _builds_read(seen: Footprint) -> Iterator[tuple[str, int]]:
    """With when each was last written by anything but a run. That is 1 if a run has hidden it."""
    databases = {name for use, name in seen.uses if use == "database"}
    edited = max(seen.edits.values())
    for name in seen.used - {name for use, name in seen.uses if use == "write"}:
        if seen.ignored_as(name) or _is_users(name):
            built = written_at(seen.top / name)
            if name in databases and built != (before := seen.written_before(name)):
                is_hidden = any(_was_running(x, before, grace=0) for x in seen.other_records)
                built = 1 if is_hidden else before
            # Loading one again may keep its old rows, so only a visible change shows that it took.
            is_kept = name in databases and 0 < (born := created_at(seen.top / name)) < edited
            yield name, min(born, built) if is_kept and seen.is_unmoved else built


def _builds_named(seen: Footprint) -> Iterator[tuple[str, int]]:
    """Native code and other programs read unseen, so what the run's own files name counts.

    Opening a vector store writes to it, so a folder is as old as its oldest part.
    """
    touched = {seen.ignored_as(name) for _, name in seen.uses}
    paths = [x for x in seen.run.spec.tree.ignored if x not in touched]
    paths = [x for x in paths if not (is_never_source(Path(x)) or is_tools(seen, x))]
    for name in paths:
        if _is_named(seen, path := seen.top / name):
            parts = list(islice(chain([path], path.rglob("*")), _MOST_PARTS))
            # Python would have been seen to read a text.
            if seen.is_command or any(map(_is_binary, filter(Path.is_file, parts))):
                yield name.rstrip("/"), min(part.lstat().st_mtime_ns for part in parts)


def _is_binary(file: Path) -> bool:
    with file.open("rb") as opened:
        return b"\0" in opened.read(1024)


def _is_named(seen: Footprint, path: Path) -> bool:
    name = re.escape(os.fsencode(path.name))
    return re.search(rb"""["'/]%b["'/]| %b/""" % (name, name), seen.own_text) is not None


def _is_used_unseen(seen: Footprint, name: str) -> bool:
    """Whether native code has it open, or the target is a program that may have had."""
    held = (link.readlink() for link in Path("/proc/self/fd").glob("*") if link.exists())
    return seen.is_command or any(file.is_relative_to(seen.top / name) for file in held)


def baselines_builds(seen: Footprint) -> Iterator[str]:
    """What a baseline that was stored here read, if either side had another commit's build."""
    stored = seen.stored.experiment
    read = seen.read_by_baseline if seen.changed else {}
    if not read or stored.origin == "run-baseline":
        return
    from assay.workflows.workers.branch_changes import text_of
    from assay.workflows.workers.built_files import is_list_of_variables

    since, searches = checked_out_at(seen.stored.folder) or math.inf, count()
    again = "Build it on the merge-base, and run the eval there again."
    for name, state in sorted(read.items()):
        if seen.is_shared(name) or is_list_of_variables(text_of(seen.top / name)):
            continue
        then, now, shown = state.modified, written_at(seen.top / name), seen.shown(name)
        if then <= since and seen.checkouts.was_on_branch(then):
            yield (
                f"Run {stored.run_id} read {shown}, which was written while this branch was "
                f"checked out. {again} {IF_SHARED}"
            )
        if now in (0, then) or next(searches) > _MOST_SEARCHES:
            continue  # The same build favours neither side.
        if then <= since and (source := _other_source(seen, name, then, str(seen.commit))):
            yield (
                f"Run {stored.run_id} read {shown}, which was built at a commit with another "
                f"{seen.shown(source)}. {again} {IF_SHARED}"
            )
        source = _other_source(seen, name, now)
        if source and not 0 < written_at(seen.top / source) <= now:
            yield (
                f"This run uses {shown}, which was built at a commit with another "
                f"{seen.shown(source)}. Delete it and build it again. {IF_SHARED}"
            )


def _other_source(seen: Footprint, build: str, built: int, *commit: str) -> str | None:
    """One that was not then as it is in `commit`, or else in the working tree."""
    commits = sorted(seen.checkouts.commits_at(built))
    recipes = seen.recipes_of(build, seen.ignored_as(build) or build) if commits else []
    moved = [seen.sources_of(recipes, x, *commit) for x in commits if recipes]
    return moved[0][0] if moved and all(moved) else None


def _may_be_built(seen: Footprint, build: str, *, has_recipe: bool) -> bool:
    """A short text that is ignored by itself is settings, unless the repository shows more."""
    from assay.workflows.workers.branch_changes import content_of
    from assay.workflows.workers.built_files import is_like_build, is_list_of_variables, phrases_in

    file = seen.top / build
    is_in_folder = (seen.ignored_as(build) or "").endswith("/")
    if is_in_folder or is_like_build(file):
        return True
    if is_list_of_variables(content := content_of(file) or b""):
        return False
    for name in seen.unread:
        new, old = content_of(seen.top / name) or b"", seen.old_content(name)
        if any(map(content.__contains__, phrases_in(old, new))):
            return True
    return has_recipe


def _is_users(name: str) -> bool:
    """Whether it is outside the repository, and no part of the operating system."""
    return Path(name).is_absolute() and not name.startswith(("/etc/", "/usr/"))


def _first_uses(uses: list[tuple[str, str]]) -> dict[str, str]:
    return {name: use for use, name in reversed(uses)}


def is_tools(seen: Footprint, name: str) -> bool:
    """Installed packages are no build of the project. A compiler's folder may hold the target."""
    is_marked = is_environment if name in seen.command_files else is_tools_folder
    folders = (Path(name), *Path(name).parents[:-1])
    return any(x.name == "node_modules" or is_marked(seen.top / x) for x in folders)


def _was_running(record: Path, at: int, grace: int = 10**9) -> bool:
    """A file may be closed just after a run ends."""
    with suppress(OSError):
        first, last = ((record / name).stat().st_mtime_ns for name in (SNAPSHOT_FILE, USES_FILE))
        imports = (int(time) for use, time in files_used(record) if use == BEGAN)
        return at <= last + grace and min(first, next(imports, first)) <= at
    return False
