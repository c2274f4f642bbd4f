"""Where things are in a files store, and how its files are written."""

import os
import re
import time
from pathlib import Path

from assay.core.errors import RecordError, StoreError
from assay.core.experiments import Experiment
from assay.core.files import replace_file
from assay.core.jsonform import digest
from assay.stores.lines import drop_torn_line
from assay.stores.record import RUN_FILE, Record

FORMAT = 1
FORMAT_FILE = "format"
ATTACHMENTS = "attachments"
RUNS, SCORES, ONLINE, TRACES, MONITORS = "runs", "scores", "online", "traces", "monitors"
ALIGNMENTS_FILE = "alignments.jsonl"
POINTER_FILE = "record"
"""In a run's folder, in place of its lines: the path from there to the record that has them."""

_UNSAFE = re.compile(r"[^a-z0-9_-]")
_MAX_NAME_LENGTH = 64


def file_name(name: str) -> str:
    """A name that stays in its folder, and distinct where letter case is ignored."""
    safe = _UNSAFE.sub("_", name.lower())[:_MAX_NAME_LENGTH]
    return name if name and safe == name else f"{safe}+{digest(name)}"


def org_folder(root: Path, org: str) -> Path:
    return root / "orgs" / file_name(org)


def month_file(timestamp: float) -> str:
    return time.strftime("%Y-%m.jsonl", time.gmtime(max(0, timestamp)))


def names_in(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))  # noqa: PTH208
    except FileNotFoundError:
        return []


def prepare(root: Path) -> None:
    """Create the store if need be, and refuse one that cannot be written or is too new."""
    marker = root / FORMAT_FILE
    if not marker.exists():
        root.mkdir(parents=True, exist_ok=True)
        replace_file(marker, b"%d\n" % FORMAT)
    found = marker.read_text(errors="replace").strip()
    if found != str(FORMAT):
        raise StoreError(
            f"The score store {root} has format {found[:20]!r}, and this version of Assay reads "
            f"up to {FORMAT}. Nothing was changed. Upgrade Assay."
        )
    if not os.access(root, os.W_OK):
        raise StoreError(f"The score store {root} is not writable. Give it another `path`.")


def lines_folder(run: Path) -> Path:
    """Where a stored run's cases and trials are: in its own folder, or in its record."""
    try:
        return run / os.fsdecode((run / POINTER_FILE).read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return run


def holds_run(run: Path) -> bool:
    """A run that shares its record's lines leaves the store when that record is deleted."""
    return (run / RUN_FILE).exists() and (lines_folder(run) / RUN_FILE).exists()


def read_experiment(folder: Path) -> Experiment:
    try:
        return Record(folder).experiment
    except RecordError as error:
        raise StoreError(
            f"The score store's copy of a run cannot be read: {error} "
            f"If it is damaged, `assay publish` that run again or delete {folder}."
        ) from error


def write_at(path: Path, offset: int, data: bytes) -> None:
    """Make `data` the file's bytes at `offset`. Writers of the same bytes need no lock."""
    with open(path, "r+b", opener=_creating) as file:
        if file.seek(0, os.SEEK_END) < offset:
            raise StoreError(f"{path} ends before byte {offset}. Publish its run again.")
        file.seek(offset)
        present = file.read(len(data))
        if present == data:
            return
        if not data.startswith(present):
            file.truncate(offset)
        file.seek(offset)
        file.write(data)


def _creating(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT, 0o666)


def append(path: Path, lines: list[bytes]) -> None:
    """Add lines durably, first dropping any that a killed writer left half written."""
    from filelock import FileLock

    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(".lock")), path.open("a+b") as file:
        drop_torn_line(file.fileno())
        file.write(b"\n".join(lines) + b"\n")
        file.flush()
        os.fsync(file.fileno())
