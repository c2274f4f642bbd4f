"""Takes a tree's contents down quickly, and later finds the files that are not as they were.

What git has needs only the commit. The rest is taken nearest first: by content while that is
cheap, then by size and time, and in very large folders only by when the snapshot was taken.
"""

import os
import stat
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from msgspec import Struct, json
from msgspec.structs import replace

from assay.core.git import GitError, changed_between, git, git_names
from assay.core.lazy import late_pattern
from assay.workflows.project.tree import (
    LARGEST_SETTINGS,
    TreeState,
    is_never_source,
    is_tools_folder,
)

SNAPSHOT_FILE = "tree.json"
USES_FILE = "tree-uses.txt"
"""A line for each use of a file. Its time is the last at which the run was known to be alive."""

_LISTED_FILES = 1000
_HASHED_BYTES = 4 << 20
_CREDENTIAL = late_pattern(
    rb"""(?imx) ^ [ \t]*+ (?= [^\n=:]*+ [=:] ) (?:export[ ])? ["']? [\w.-]*
    (?: (?:api[_-]?key|access_key(?:_id)?|secret|password)(?:_\d+)? ["']? [ \t]* [=:] [ \t]* \S*
      | (?:key|token|_pat)(?:_\d+)? ["']? [ \t]* [=:] [ \t]* ["']? (?=\S*\d) [\w.+/=-]{16,} ["']? ,?
    ) [ \t\r]* (?:\n|\Z)"""
)
_CREDENTIAL_WORDS = (b"key", b"token", b"secret", b"password", b"_pat")
_KEY_FILE = late_pattern(r"(?i)(?<![a-z])(api_?key|key|token|secret|password)s?(?![a-z])")
_ONE_KEY = late_pattern(rb"[\w.+/=-]{8,}\s*")


class FileState(Struct, frozen=True, array_like=True):
    size: int
    digest: str = ""
    """Of its contents without their credentials. It is empty if the file was not read."""
    modified: int = 0


class Snapshot(Struct, frozen=True):
    commit: str | None
    files: dict[bytes, FileState | None]
    """Those that git does not have as they are, from the top folder. None is a deleted file."""
    unlisted: list[bytes]
    """Folders past the limit on files."""
    checked_out: int | None = None
    """When HEAD last moved, in nanoseconds. Its log has only the second."""


class Change(Struct, frozen=True):
    name: str
    """It ends in a slash for a folder that gained or lost a file."""
    before: FileState | None
    at: int | None
    """When it last changed, in nanoseconds. None if it is gone."""
    is_committed: bool
    only_grew: bool


def take_snapshot(top: Path, tree: TreeState) -> Snapshot:
    files: dict[bytes, FileState | None] = {}
    unlisted: list[bytes] = []
    room = _HASHED_BYTES
    for name in _walk(top, tree, unlisted, _LISTED_FILES):
        found = _status(top / name)
        state = found and FileState(found.st_size, modified=found.st_mtime_ns)
        if state and state.size <= room // 4:
            room -= state.size
            with suppress(OSError):
                state = replace(_state(name, (top / name).read_bytes()), modified=state.modified)
        files[os.fsencode(name)] = state
    log = _status(top / ".git/logs/HEAD")
    return Snapshot(tree.commit, files, unlisted, log and log.st_mtime_ns)


def files_used(record: Path) -> Iterator[tuple[str, str]]:
    """Each use that a run made of a file, and its name, which is absolute outside the tree."""
    for line in (record / USES_FILE).read_bytes().splitlines():
        use, _, name = os.fsdecode(line).partition(" ")
        yield use, name


def uses_of(record: Path) -> list[tuple[str, str]]:
    """The same, or nothing for a record that was made elsewhere."""
    with suppress(OSError):
        return list(files_used(record))
    return []


def files_at_start(record: Path) -> dict[str, FileState]:
    """The files that git did not have as they were, when a run began."""
    files = _snapshot_of(record).files
    return {os.fsdecode(name): state for name, state in files.items() if state}


def paths_at_start(record: Path) -> list[str] | None:
    """Their names, with the folders that were too large to list. None if they were not taken."""
    taken = _snapshot_of(record)
    return [*map(os.fsdecode, (*taken.files, *taken.unlisted))] if taken.commit else None


def checked_out_at(record: Path) -> int | None:
    """When the commit that a run began at was checked out, if that is known."""
    return _snapshot_of(record).checked_out


def _snapshot_of(record: Path) -> Snapshot:
    try:
        return json.decode((record / SNAPSHOT_FILE).read_bytes(), type=Snapshot)
    except (OSError, ValueError):
        return Snapshot(None, {}, [])


def files_only_read(record: Path) -> dict[str, FileState]:
    """Those of them that the run read and did not write."""
    try:
        uses = set(files_used(record))
    except OSError:
        return {}
    read = {x for use, x in uses if use in ("read", "database") and ("write", x) not in uses}
    return {name: state for name, state in files_at_start(record).items() if name in read}


def has_only_grown(name: str, file: Path, before: FileState) -> bool:
    with file.open("rb") as opened:
        start, more = opened.read(before.size), opened.read(1)
    return bool(start and more) and _state(name, start).digest == before.digest


def changes_since(then: Snapshot, taken_at: int, top: Path, tree: TreeState) -> Iterator[Change]:
    """Raises GitError if the snapshot's commit is gone."""
    listed = {os.fsdecode(name): state for name, state in then.files.items()}
    unlisted = tuple(os.path.join(os.fsdecode(folder), "") for folder in then.unlisted)  # noqa: PTH118
    for folder in unlisted:
        # A file that was never listed leaves only its folder's time behind.
        for inner, _, _ in os.walk(top / folder):
            name = os.path.relpath(inner, top)
            touched = Path(inner).stat().st_mtime_ns
            if touched > taken_at and not is_never_source(Path(name)):
                yield Change(f"{name}/", FileState(0), touched, is_committed=False, only_grew=False)
    committed: set[str] = set()
    if then.commit is not None:
        committed.update(git_names(top, "ls-tree", "-r", "--name-only", then.commit))
        moved = changed_between(top, then.commit)
        tree = tree._replace(uncommitted=(*tree.uncommitted, *moved))
    # The files of a submodule that was clean were not listed either.
    unlisted += tuple(f"{name}/" for name in committed.intersection(tree.uncommitted))
    for name in sorted({*listed, *_walk(top, tree, [], None)}):
        path, before = top / name, listed.get(name)
        found = _status(path)
        at = found and max(found.st_ctime_ns, found.st_mtime_ns)
        if name not in listed and name in committed:
            with suppress(GitError):
                before = _state(name, git(top, "cat-file", "--filters", f"{then.commit}:{name}"))
        elif name not in listed and name.startswith(unlisted) and at and at < taken_at:
            continue
        if found is None:
            if before is not None or (name in committed and name not in listed):
                yield Change(name, before, None, name in committed, only_grew=False)
            continue
        grew = before is not None and found.st_size > before.size
        if before is not None and not before.digest:
            is_same = (found.st_size, found.st_mtime_ns) == (before.size, before.modified)
        elif found.st_size > max(_HASHED_BYTES, before.size if before else 0):
            is_same = False
        else:
            data = path.read_bytes() if os.access(path, os.R_OK) else b"unreadable"
            # A new file counts unless credentials are all that it holds.
            is_same = _state(name, data).digest == (before or _state(name, b"")).digest
            is_same &= before is not None or bool(data)
            grew = (
                before is not None
                and grew
                and _state(name, data[: before.size]).digest == before.digest
            )
        if not is_same:
            yield Change(name, before, at, name in committed, grew)


def _walk(top: Path, tree: TreeState, unlisted: list[bytes], limit: int | None) -> Iterator[str]:
    """The names of files, or of files that are gone. Folders past `limit` go to `unlisted`."""
    waiting = deque(dict.fromkeys([*tree.uncommitted, *tree.ignored] if tree.commit else [""]))
    count = len(waiting)
    while waiting:
        name = waiting.popleft().rstrip("/")
        path = top / name
        if is_never_source(Path(name)):
            continue
        if not path.is_dir():
            yield name
        elif name and (is_tools_folder(path) or (path.is_symlink() and _leads_back(path, top))):
            continue
        elif (names := _children(path, limit and max(0, limit - count))) is None:
            unlisted.append(os.fsencode(name))
        else:
            count += len(names)
            waiting += [f"{name}/{child}" if name else child for child in names]


def _leads_back(link: Path, top: Path) -> bool:
    """Whether what a link leads to is walked anyway, or is on the way to the link."""
    end = link.resolve()
    return end.is_relative_to(top) or any(up.resolve().is_relative_to(end) for up in link.parents)


def _children(folder: Path, most: int | None) -> list[str] | None:
    names: list[str] = []
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if len(names) == most:
                return None
            names.append(entry.name)
    return sorted(names)


def _status(path: Path) -> os.stat_result | None:
    with suppress(OSError):
        if stat.S_ISREG((found := path.stat()).st_mode):
            return found
    return None


def _state(name: str, data: bytes) -> FileState:
    """Fixing a credential changes no digest."""
    size = len(data)
    if size <= LARGEST_SETTINGS:
        if _KEY_FILE.search(name) and _ONE_KEY.fullmatch(data):
            data = b""
        elif any(map(data.lower().__contains__, _CREDENTIAL_WORDS)):
            data = _CREDENTIAL.sub(b"", data)
    return FileState(size, sha256(data).hexdigest()[:32])
