"""Keeps with a record what a resume needs to tell the user's edits from the run's own files."""

from collections import defaultdict
from contextlib import suppress
from itertools import filterfalse, islice
from pathlib import Path

import msgspec

from assay.config import Project
from assay.core.arguments import option
from assay.core.errors import RecordError
from assay.core.file_activity import TICK_NS, Use
from assay.core.files import replace_file
from assay.core.git import GitError, changed_between
from assay.core.importing import files_used_by_imports
from assay.workflows.project.snapshot import (
    SNAPSHOT_FILE,
    USES_FILE,
    Change,
    Snapshot,
    changes_since,
    files_used,
    take_snapshot,
    uses_of,
)
from assay.workflows.project.tree import TreeState, outputs_of
from assay.workflows.project.uses import ENDED

_AFTERLIFE_NS = 1_000_000_000
_NAMED = 5
_DATABASE_PARTS = ("-wal", "-shm", "-journal")


def save_snapshot(record: Path, project: Project, tree: TreeState) -> None:
    snapshot = take_snapshot(tree.top or project.root, tree)
    replace_file(record / SNAPSHOT_FILE, msgspec.json.encode(snapshot))


def edits_since(
    record: Path, project: Project, tree: TreeState, dataset: Path | None
) -> str | None:
    """Names the files that were edited since a run began. The dataset is compared by its cases."""
    top = tree.top or project.root
    refusal = f"Run {record.name} cannot be resumed, because"
    start_anew = f"Start a new run without {option('resume')}."
    try:
        then = msgspec.json.decode((record / SNAPSHOT_FILE).read_bytes(), type=Snapshot)
    except (OSError, ValueError):
        raise RecordError(
            f"{refusal} its record does not say what the project's files held. Those made by "
            f"Assay 0.1, or taken from a score store, do not. {start_anew}"
        ) from None
    activity = _Activity(record, top, (*outputs_of(project.root), *filter(None, [dataset])))
    try:
        changes = changes_since(then, activity.began, top, tree)
        edits = list(islice(filterfalse(activity.explains, changes), _NAMED + 1))
    except GitError:
        raise RecordError(
            f"{refusal} the commit that it began at, {then.commit}, is not here to compare the "
            f"files with. Fetch it, or start a new run without {option('resume')}."
        ) from None
    named = ", ".join(f"{edit.name} {_fate(edit)}" for edit in edits[:_NAMED])
    return named + ", and more files differ" * (len(edits) > _NAMED) or None


def edited_in_mid_run(record: Path, tree: TreeState) -> str | None:
    """A tracked file that a run read after someone else had changed it."""
    uses = uses_of(record)
    newer = {name for use, name in uses if use == "newer"}
    newer.difference_update(name for use, name in uses if use in ("write", "database"))
    with suppress(GitError):
        if newer and tree.top and tree.commit:
            # One that was deleted before the run began is looked for in vain all along.
            gone = (name for name in tree.uncommitted if not (tree.top / name).exists())
            edited = newer.intersection(changed_between(tree.top, tree.commit)).difference(gone)
            return min(edited, default=None)
    return None


class _Activity:
    """What the run did to files, and when."""

    def __init__(self, record: Path, top: Path, own: tuple[Path, ...]) -> None:
        self._top = top
        self._own = {path.resolve() for path in own}
        self.began = self._alive_until = (record / SNAPSHOT_FILE).stat().st_mtime_ns
        self._uses: defaultdict[str, set[str]] = defaultdict(set)
        self._was_killed = True
        with suppress(FileNotFoundError):
            self._alive_until = (record / USES_FILE).stat().st_mtime_ns
            for use, name in files_used(record):
                self._uses[name].add(use)
                self._was_killed = use != ENDED

    def explains(self, change: Change) -> bool:
        """Whether a change is the run's own doing, or cannot have touched the system."""
        name, path = change.name, self._top / change.name
        if name.endswith("/") and change.at is not None:
            written = (Path(file) for use, file in files_used_by_imports if use != "read")
            return (
                change.at <= self._alive_until + _AFTERLIFE_NS * self._was_killed
                or not self._own.isdisjoint((path, *path.parents))
                or path in (file.parent for file in (*written, *self._own))
            )
        database = next((name.removesuffix(p) for p in _DATABASE_PARTS if name.endswith(p)), name)
        uses = self._uses[name] | (self._uses[database] & {"database"})
        if "read" not in uses and not self._own.isdisjoint((self._top / database, *path.parents)):
            return not (change.is_committed and change.at is None)
        if uses == {"write"}:
            return True
        if uses & {"write", "database"}:
            # A database is also written as its process closes it.
            afterlife = _AFTERLIFE_NS * (self._was_killed or "database" in uses)
            if change.at is None:
                return database != name or "database" not in uses
            # The application may also have written it just now, as this process imported it.
            opened: list[tuple[Use, str]] = [("write", str(path))]
            opened.append(("database", str(self._top / database)))
            times = (files_used_by_imports.get(use, 0) for use in opened)
            is_from_import = any(self._alive_until < at <= change.at + TICK_NS for at in times)
            return is_from_import or change.at <= self._alive_until + afterlife
        if change.is_committed or change.at is None or name.endswith(".py"):
            return False
        # What is left was not seen: the writing of other programs, of C code, and of `tee`.
        is_empty = path.stat().st_size == 0 if change.before is None else change.before.size == 0
        if is_empty and not uses:
            return True
        if "program" not in self._uses[""]:
            return (
                change.before is None and not uses and self.began <= change.at < self._alive_until
            )
        was_alive = self.began <= change.at <= self._alive_until + _AFTERLIFE_NS * self._was_killed
        return was_alive and (change.before is None or (change.only_grew and not uses))


def _fate(change: Change) -> str:
    if change.at is None:
        return "was removed"
    return "was added" if change.before is None else "has changed"
