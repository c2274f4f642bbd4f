"""Notes the files and servers that a session uses, so that a stale cache or build shows."""

import os
from collections import deque
from contextlib import ExitStack
from pathlib import Path

import pytest

from assay.core.file_activity import Use, observing_files
from assay.core.importing import written_before_imports
from assay.workflows.runs.footprint import written_at
from assay.workflows.runs.same_tree import MOST_USES, may_be_a_cache


class FileUses:
    def __init__(self, root: Path) -> None:
        top = next((up for up in (root, *root.parents) if (up / ".git").exists()), root)
        self._top = f"{top}{os.sep}"
        self._seen: set[tuple[Use, str]] = set()
        self._new: deque[tuple[Use, str]] = deque()

    def take(self) -> list[tuple[Use, str]]:
        """Those since the last call."""
        return [self._new.popleft() for _ in range(len(self._new))]

    def note(self, use: Use, path: str) -> None:
        if (use, path) in self._seen:
            return
        is_inside = path.startswith(self._top)
        if is_inside or (len(self._seen) < MOST_USES and may_be_a_cache(use, path)):
            self._seen.add((use, path))
            if use == "database" and (written := written_at(Path(path))):
                written_before_imports.setdefault(Path(path), written)  # Opening it may write.
            # An xdist worker's modules are known to the controller only by this.
            if use == "read" and (file := Path(path)).parent.name == "__pycache__":
                path = str(file.parent.with_name(f"{file.name.partition('.')[0]}.py"))
            self._new.append((use, path))


_KEY = pytest.StashKey[FileUses]()


def watched_uses(config: pytest.Config) -> FileUses:
    """The watch begins at the first call, and lasts as long as the session."""
    if _KEY not in config.stash:
        config.stash[_KEY] = uses = FileUses(config.rootpath)
        stack = ExitStack()
        stack.enter_context(observing_files(uses.note))
        config.add_cleanup(stack.close)
    return config.stash[_KEY]
