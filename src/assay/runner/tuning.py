"""Tunes the process for a run, and puts it back afterwards, since it may be someone's notebook."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from assay.core.collector import collecting_rarely

if sys.platform != "win32":
    import fcntl
    import resource

_MOST_FILES = 10_240  # What macOS grants, though it reports no hard limit.
_FILES_PER_CALL = 3  # A command's pipes.
_SPARE_FILES = 128


class _Tuning:
    """The needs of overlapping runs add up. The last to end undoes what no one changed since."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._calls = 0
        self._undo = ExitStack()

    @contextmanager
    def __call__(self, calls: int) -> Iterator[None]:
        """Allow for so many calls in flight. It is quickest before the run starts any thread."""
        with self._lock:
            self._calls += calls
            self._undo.enter_context(collecting_rarely())
            self._make_room_for_files()
        try:
            yield
        finally:
            with self._lock:
                self._calls -= calls
                if not self._calls:
                    self._undo.close()

    def _make_room_for_files(self) -> None:
        if sys.platform == "win32":
            return
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        most = _MOST_FILES if hard == resource.RLIM_INFINITY else hard
        needed = min(_FILES_PER_CALL * self._calls + _SPARE_FILES, most)
        with suppress(OSError, ValueError):
            if soft != resource.RLIM_INFINITY and soft < needed:
                resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
                self._undo.callback(_restore_file_limit, soft, needed)
            # Once there is a second thread, Linux pauses for 10 to 20 ms whenever the table of
            # descriptors doubles. That would hold up every trial, and count as its latency.
            with open(os.devnull, "rb") as file:  # noqa: PTH123
                highest = min(self._calls, needed - 1, _MOST_FILES)
                os.close(fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, highest))


def _restore_file_limit(was: int, raised_to: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == raised_to:
        resource.setrlimit(resource.RLIMIT_NOFILE, (was, hard))


tuned_for = _Tuning()
