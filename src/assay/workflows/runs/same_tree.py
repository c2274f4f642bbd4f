"""Keeps with a record what a resume needs to tell the user's edits from the run's own files."""

import os
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import filterfalse, islice
from pathlib import Path
from types import FrameType

import msgspec

from assay.config import Project
from assay.core.arguments import option
from assay.core.errors import RecordError
from assay.core.file_activity import Use, observing_files, printed_to
from assay.core.files import replace_file
from assay.core.git import GitError
from assay.core.importing import files_used_by_imports
from assay.core.outputs import note_outputs
from assay.core.sources import is_project_file
from assay.tracing.capture import current_capture
from assay.workflows.project.snapshot import (
    SNAPSHOT_FILE,
    USES_FILE,
    Change,
    Snapshot,
    changes_since,
    files_used,
    take_snapshot,
)
from assay.workflows.project.tree import TreeState, is_never_source, outputs_of

_HEARTBEAT_S = 0.5
_AFTERLIFE_NS = 1_000_000_000
_TICK_NS = 20_000_000
"""How far the clock that stamps files may lag."""
BEGAN = "began"
"""Its note has the time of the run's first import, in nanoseconds."""
_ENDED = "ended"
_NAMED = 5
_RECENT_RUNS = 100
MOST_USES = 5000
"""Past this many, only those inside the tree are noted."""
_DATABASE_PARTS = ("-wal", "-shm", "-journal")


def save_snapshot(record: Path, project: Project, tree: TreeState) -> None:
    snapshot = take_snapshot(tree.top or project.root, tree)
    replace_file(record / SNAPSHOT_FILE, msgspec.json.encode(snapshot))


@contextmanager
def noting_uses(record: Path, project: Project, tree: TreeState) -> Iterator[None]:
    """Note the files that the run uses as it goes, so that the notes outlast a kill."""
    top, notes = os.path.join(tree.top or project.root, ""), record / USES_FILE  # noqa: PTH118
    seen: set[tuple[str, str]] = set()
    uses: defaultdict[str, set[str]] = defaultdict(set)
    ended = threading.Event()

    def note(use: str, path: str) -> None:
        if (use, path) in seen:
            return
        is_inside = not path or path.startswith(top)
        if is_inside or (len(seen) < MOST_USES and may_be_a_cache(use, path)):
            seen.add((use, path))
            if not is_never_source(Path(name := path.removeprefix(top))):
                if is_inside:
                    uses[path].add(use)
                with suppress(OSError):
                    file.write(os.fsencode(f"{use} {name}\n"))

    def beat() -> None:
        while not ended.wait(_HEARTBEAT_S):
            with suppress(OSError):
                os.utime(notes)

    with notes.open("ab", buffering=0) as file:
        began = min(files_used_by_imports.values(), default=time.time_ns()) - _TICK_NS
        file.write(f"{BEGAN} {began}\n".encode())
        for use, path in files_used_by_imports:
            note(use, path)
        for stream in printed_to():
            note("write", str(stream))
        threading.Thread(target=beat, name="assay-heartbeat", daemon=True).start()
        try:
            with observing_files(note):
                yield
        finally:
            ended.set()
            note(_ENDED, "")
            written = (Path(path) for path, how in list(uses.items()) if how == {"write"})
            note_outputs(project.root, *filter(Path.is_file, written))


def may_be_a_cache(use: str, path: str) -> bool:
    """For a server, or a file outside the tree. What a library writes there is a download."""
    if use == "server":  # Assay's own connections, as to a store, are made outside any trial.
        return current_capture() is not None or ("server", path) in files_used_by_imports
    if use != "write":
        return is_project_file(path) and not path.startswith(("/proc/", "/sys/"))
    frame: FrameType | None = sys._getframe(3)
    while (
        frame and frame.f_globals.get("__name__", "").partition(".")[0] in sys.stdlib_module_names
    ):
        frame = frame.f_back
    return frame is not None and is_project_file(frame.f_code.co_filename)


def files_written(project: Project, top: Path) -> set[Path]:
    """Those that the project's code wrote as it was imported, or in one of its recent runs."""
    written = {Path(path) for use, path in files_used_by_imports if use == "write"}
    for record in recent_records(project):
        with suppress(OSError):
            written.update(top / name for use, name in files_used(record) if use == "write")
    return written


def save_uses(record: Path, top: Path, uses: Iterable[tuple[Use, str]], began: float) -> None:
    """For a run whose trials were made before its record, as a pytest session's are."""
    names = ((use, path.removeprefix(os.path.join(top, ""))) for use, path in uses)  # noqa: PTH118
    lines = (f"{use} {name}\n" for use, name in names if not is_never_source(Path(name)))
    (record / USES_FILE).write_bytes(os.fsencode("".join(lines)))
    (record / SNAPSHOT_FILE).touch()
    os.utime(record / SNAPSHOT_FILE, (began, began))


def recent_records(project: Project) -> list[Path]:
    """The folders of the last runs whose use of files was noted, the oldest first."""
    noted = (notes.parent for notes in project.runs_dir.glob(f"*/*/{USES_FILE}"))
    return sorted(noted, key=lambda record: record.name)[-_RECENT_RUNS:]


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
                self._was_killed = use != _ENDED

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
            is_from_import = any(self._alive_until < at <= change.at + _TICK_NS for at in times)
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
