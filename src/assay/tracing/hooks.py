"""The process-wide hooks that are in place while any run is."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_lock = threading.RLock()
_runs = 0
_undo = ExitStack()

Patch = Callable[[type, str, Callable[[Any], Any]], None]


@contextmanager
def watching() -> Iterator[None]:
    """Follow trials into threads and OpenTelemetry. Runs may overlap; the last one cleans up."""
    global _runs
    with _lock:
        _runs += 1
    try:
        with _lock:
            if not _installed:
                _install()
        yield
    finally:
        with _lock:
            _runs -= 1
            if not _runs:
                _undo.close()


_installed: set[tuple[type, str]] = set()


def _install() -> None:
    from assay.tracing.threads import follow_threads

    follow_threads(_patch)


def _patch(owner: type, name: str, wrap: Callable[[Any], Any]) -> None:
    """Replace a class's attribute with `wrap(attribute)` until the last run ends."""
    with _lock:
        if not _runs or (owner, name) in _installed:
            return
        original = vars(owner)[name]
        replacement = wrap(original)
        setattr(owner, name, replacement)
        _installed.add((owner, name))

    def restore() -> None:
        _installed.remove((owner, name))
        # Another library may have wrapped ours since. Outside a trial, ours does nothing.
        if vars(owner)[name] is replacement:
            setattr(owner, name, original)

    _undo.callback(restore)
