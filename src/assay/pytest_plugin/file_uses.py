"""Notes the files and servers that a session uses, so that a stale cache or build shows."""

import time
from collections import deque
from contextlib import ExitStack
from pathlib import Path

import pytest

from assay.core.file_activity import Use, observing_files
from assay.core.importing import written_before_imports
from assay.core.sources import checkout_of
from assay.workflows.project.uses import first_uses, source_of, written_at


class FileUses:
    def __init__(self) -> None:
        self._new: deque[tuple[Use, str]] = deque()
        self.read: set[str] = set()

    def take(self) -> list[tuple[Use, str]]:
        """Those since the last call."""
        return [self._new.popleft() for _ in range(len(self._new))]

    def note(self, use: Use, path: str) -> None:
        if use == "database" and (written := written_at(Path(path))):
            written_before_imports.setdefault(Path(path), written)  # Opening it may write.
        if use == "read":
            self.read.add(path := source_of(path))
        self._new.append((use, path))


_KEY = pytest.StashKey[FileUses]()


def watched_uses(config: pytest.Config) -> FileUses:
    """The watch begins at the first call, and lasts as long as the session."""
    if _KEY not in config.stash:
        config.stash[_KEY] = uses = FileUses()
        stack = ExitStack()
        note = first_uses(checkout_of(config.rootpath), uses.note, time.time())
        stack.enter_context(observing_files(note))
        config.add_cleanup(stack.close)
    return config.stash[_KEY]
