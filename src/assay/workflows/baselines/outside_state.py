"""Observes whether a check reads state that the system may have changed since a baseline ran."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from assay.core.codehash import CodeWalk
from assay.core.file_activity import Use, observing_files
from assay.core.sources import portable_path

_MOST_FILES = 100_000
_watching: ContextVar["StateWatch | None"] = ContextVar("assay_state_watch", default=None)


class StateWatch:
    """What one check used while it scored a baseline's outputs."""

    def __init__(self, check: Callable[..., Any], root: Path) -> None:
        self._check = check
        self._root = root
        self._read: set[str] = set()
        self._written: set[str] = set()
        self._others: set[Use] = set()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Only what is started within the block counts, since other runs may be going on."""
        token = _watching.set(self)
        try:
            with observing_files(self._note):
                yield
        finally:
            _watching.reset(token)

    def _note(self, use: Use, path: str) -> None:
        if _watching.get() is not self or path.endswith((".py", ".pyc")):
            return
        if use in ("program", "server"):
            self._others.add(use)
        elif len(files := self._written if use == "write" else self._read) < _MOST_FILES:
            files.update((path, f"{path}-wal") if use == "database" else (path,))

    def state_read(self, since: float, *, is_judge: bool) -> str | None:
        """A few words on what it read that may have moved. Files count if written after `since`."""
        for file in map(Path, sorted(self._read - self._written)):
            if self._has_moved(file, since):
                return f"reads {portable_path(file, self._root)}, which a run may have changed"
        if "program" in self._others:
            return "starts a program, which may read what a run has changed"
        if not is_judge and ("server" in self._others or self._holds_connection()):
            return "uses a connection, which may lead to what a run has changed"
        return None

    def _holds_connection(self) -> bool:
        """One that is open already, or is a C driver's, raises no event. But it can be closed."""
        walk = CodeWalk(self._root, global_values=True)
        walk.version(self._check)
        return any(hasattr(type(held), "close") for held in walk.objects)

    def _has_moved(self, file: Path, since: float) -> bool:
        is_journal = file.name.endswith("-wal")
        try:
            status = file.stat()
        except OSError:
            # Libraries look for settings in many places that have none.
            is_ours = file.is_relative_to(self._root) and file.name != ":memory:"
            return is_ours and not is_journal
        is_stored = status.st_size > 0 or (file.is_relative_to(self._root) and not is_journal)
        return is_stored and file.is_file() and status.st_mtime > since
