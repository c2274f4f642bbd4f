"""Keeps with a record the files, programs and servers that its run used."""

import linecache
import os
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import chain
from pathlib import Path
from traceback import walk_stack
from types import FrameType

from assay.config import Project
from assay.core.file_activity import TICK_NS, Listener, Use, observing_files, printed_to
from assay.core.importing import files_used_by_imports
from assay.core.outputs import note_outputs
from assay.core.sources import is_project_file
from assay.tracing.capture import current_capture
from assay.workflows.project.copies import replaced_by_copies
from assay.workflows.project.inventory import (
    absent_modules,
    absent_paths,
    absent_variables,
    installed_packages,
    last_installed,
)
from assay.workflows.project.snapshot import SNAPSHOT_FILE, USES_FILE, files_used
from assay.workflows.project.tree import TreeState, is_never_source

BEGAN = "began"
"""Its note has the time of the run's first import, in nanoseconds."""
ALTERED = "altered"
"""Of a database that was written while the run lasted."""
ABSENT, UNINSTALLED, UNSET = "absent", "uninstalled", "unset"
"""Of a tracked path, a module and a variable that the run did not have."""
INSTALLED = "installed"
"""Its note has all the packages."""
COPIED, DOWN = "copied", "down"
"""Of a tracked file of which it imported another version, and a server that it tried in vain."""
SERVING, NODE_MODULES = "serving", "node_modules"
"""Of a server that runs the tree's code, and such a folder. Each name follows the time it began."""
ENDED = "ended"
_HEARTBEAT_S = 0.5
_RECENT_RUNS = 100
_MOST_USES = 5000
"""Past this many, only those inside the tree are noted."""

use_noter: ContextVar[Listener] = ContextVar("use_noter", default=lambda use, path: None)
"""Takes the uses that the current run's trials make in other processes."""


def source_of(path: str) -> str:
    """Another process's modules are known only by the bytecode that it read."""
    if (file := Path(path)).parent.name == "__pycache__":
        return str(file.parent.with_name(f"{file.name.partition('.')[0]}.py"))
    return path


def first_uses(top: Path, listener: Listener, began: float) -> Listener:
    """Passes each use on once, unless it is outside the tree and can be no cache."""
    inside = os.path.join(top, "")  # noqa: PTH118
    seen: set[tuple[Use, str]] = set()

    def note(use: Use, path: str) -> None:
        path = "" if use == "program" else path
        is_inside = not path or path.startswith(inside)
        is_new = (use, path) not in seen
        if is_new and (is_inside or (len(seen) < _MOST_USES and _may_be_a_cache(use, path))):
            seen.add((use, path))
            listener(use, path)
        is_trials = use == "read" and is_inside and current_capture() is not None
        if is_trials and _is_newer(path, began) and not _is_for_traceback():
            note("newer", path)

    return note


@contextmanager
def noting_uses(
    record: Path,
    project: Project,
    tree: TreeState,
    started: float,
    notes_on_servers: Callable[[list[str]], Iterable[tuple[str, str]]],
) -> Iterator[None]:
    """Note the files that the run uses as it goes, so that the notes outlast a kill."""
    top, notes = tree.top or project.root, record / USES_FILE
    uses: defaultdict[str, set[Use]] = defaultdict(set)
    opened, ended, outer = time.time_ns() - TICK_NS, threading.Event(), use_noter.get()

    def write(use: Use, path: str) -> None:
        if line := _line(top, use, path):
            uses[path].add(use)
            with suppress(OSError):
                file.write(line)

    def pass_on(use: Use, path: str) -> None:
        write(use, path)
        outer(use, path)

    def beat() -> None:
        while not ended.wait(_HEARTBEAT_S):
            with suppress(OSError):
                os.utime(notes)

    note = first_uses(top, write, started)
    with notes.open("ab", buffering=0) as file:
        began = min(files_used_by_imports.values(), default=time.time_ns()) - TICK_NS
        file.write(f"{BEGAN} {began}\n".encode())
        for use, path in files_used_by_imports:
            note(use, path)
        for stream in printed_to():
            note("write", str(stream))
        threading.Thread(target=beat, name="assay-heartbeat", daemon=True).start()
        token = use_noter.set(pass_on)
        try:
            with observing_files(note):
                yield
        finally:
            use_noter.reset(token)
            ended.set()
            with suppress(OSError):
                for path in [path for path, how in list(uses.items()) if "database" in how]:
                    if last_written(Path(path)) > opened:
                        file.write(_line(top, ALTERED, path))
                if tree.commit:
                    servers = [x for x, how in list(uses.items()) if x and "server" in how]
                    file.write(_setup(top, *notes_on_servers(servers), *_node_modules(top, tree)))
                file.write(f"{ENDED} \n".encode())
            written = (Path(path) for path, how in list(uses.items()) if how == {"write"})
            outputs = (path for path in written if path.is_relative_to(top) and path.is_file())
            note_outputs(project.root, *outputs)


def save_uses(record: Path, top: Path, uses: Iterable[tuple[Use, str]], began: float) -> None:
    """For a run whose trials were made before its record, as a pytest session's are."""
    unset = ((UNSET, name) for name in absent_variables())
    lines = (_line(top, use, name) for use, name in chain(uses, unset))
    (record / USES_FILE).write_bytes(b"".join(lines) + _setup(top))
    (record / SNAPSHOT_FILE).touch()
    os.utime(record / SNAPSHOT_FILE, (began, began))


def _node_modules(top: Path, tree: TreeState) -> Iterator[tuple[str, str]]:
    for name in (name for name in tree.ignored if Path(name).name == NODE_MODULES):
        with suppress(OSError):
            yield NODE_MODULES, f"{last_installed(top / name)} {name}"


def _setup(top: Path, *more: tuple[str, str]) -> bytes:
    notes = [
        *more,
        *((COPIED, name) for name in sorted(replaced_by_copies(top))),
        *((ABSENT, name) for name in sorted(absent_paths(top))),
        *((UNINSTALLED, name) for name in absent_modules()),
        (INSTALLED, " ".join(installed_packages())),
    ]
    return b"".join(_line(top, *note) for note in notes)


def _line(top: Path, use: str, path: str) -> bytes:
    name = path.removeprefix(os.path.join(top, ""))  # noqa: PTH118
    return b"" if is_never_source(Path(name)) else os.fsencode(f"{use} {name}\n")


def _is_newer(path: str, than: float) -> bool:
    with suppress(OSError):
        return than < os.stat(path).st_mtime <= time.time()  # noqa: PTH116 (a Path is slower)
    return True


def _is_for_traceback() -> bool:
    """Showing a line of a module that is loaded does not run its new text."""
    return any(frame.f_globals is vars(linecache) for frame, _ in walk_stack(sys._getframe()))


def _may_be_a_cache(use: str, path: str) -> bool:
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


def recent_records(project: Project) -> list[Path]:
    """The folders of the last runs whose use of files was noted, the oldest first."""
    noted = (notes.parent for notes in project.runs_dir.glob(f"*/*/{USES_FILE}"))
    return sorted(noted, key=lambda record: record.name)[-_RECENT_RUNS:]


def written_at(file: Path) -> int:
    """0 if it is empty, or gone."""
    with suppress(OSError):
        return (status := file.stat()).st_size and status.st_mtime_ns
    return 0


def last_written(file: Path) -> int:
    """As `written_at`, allowing for the log to which SQLite may write first."""
    return max(written_at(file), written_at(Path(f"{file}-wal")))


def created_at(file: Path) -> int:
    """In nanoseconds, or 0 where the system does not tell. On Linux, Python does not."""
    with suppress(OSError, ValueError):
        if sys.platform != "linux":
            return int(getattr(file.stat(), "st_birthtime", 0) * 1e9)
        said = subprocess.run(["stat", "-Lc", "%.9W", file], capture_output=True).stdout
        return int(said.replace(b".", b"").replace(b",", b""))
    return 0
