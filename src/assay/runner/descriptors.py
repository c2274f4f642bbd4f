"""Makes room for a run's connections before it opens them."""

import os
import sys
from contextlib import suppress

_MOST = 10_240  # What macOS grants, though it reports no hard limit.
_PER_CALL = 3  # A command's pipes.
_SPARE = 128


def make_room_for(calls: int) -> None:
    """Allow for so many calls in flight. It is quickest before the run starts any thread."""
    if sys.platform == "win32":
        return
    import fcntl
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = min(_PER_CALL * calls + _SPARE, _MOST if hard == resource.RLIM_INFINITY else hard)
    with suppress(OSError, ValueError):
        if soft != resource.RLIM_INFINITY and soft < needed:
            resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
        # Once there is a second thread, Linux pauses for 10 to 20 ms whenever the table of
        # descriptors doubles. That would hold up every trial in flight, and count as its latency.
        with open(os.devnull, "rb") as file:  # noqa: PTH123
            os.close(fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, min(calls, needed - 1, _MOST)))
