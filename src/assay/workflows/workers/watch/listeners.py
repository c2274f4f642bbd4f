"""Finds, where Linux tells, whether a local server was started from a file of this branch."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import islice, takewhile
from pathlib import Path
from typing import NamedTuple

from .layout import Layout

_LISTENING = "0A"
_MODULE_FILES = [
    folder + file
    for folder in ("", "src/")
    for file in ("{}.py", "{}/__main__.py", "{}/__init__.py")
]


class Listener(NamedTuple):
    """What can be seen of the processes that listen at a port."""

    file: str | None
    """One of the user's tree on a command line. It may read others, so it need not have changed."""
    is_unrelated: bool
    """Whether they can be seen, which a container's cannot, and were started outside the tree."""
    processes: tuple[int, ...]


_found: dict[tuple[Layout, int], Listener] = {}


def search_ahead(layout: Layout) -> None:
    """Look at the servers that are up now, so that the time does not count as a trial's latency."""
    with layout.looking():
        for port, processes in _listeners().items():
            _found[layout, port] = inspect_processes(layout, processes)


def listener_at(layout: Layout, port: int) -> Listener:
    with _turn(os.getpid()):
        if (layout, port) not in _found:
            with layout.looking():
                _found[layout, port] = inspect_processes(layout, _listeners().get(port, []))
        return _found[layout, port]


@cache
def _turn(_process: int) -> threading.Lock:
    """Trials that start together share one search, since its time counts as their latency.

    A forked process gets a lock of its own, which no thread holds.
    """
    return threading.Lock()


def inspect_processes(layout: Layout, processes: list[Path]) -> Listener:
    is_unrelated, ids = bool(processes), tuple(int(process.name) for process in processes)
    for process in processes:
        try:
            folder = os.readlink(process / "cwd")
            words = os.fsdecode((process / "cmdline").read_bytes()).split("\0")
        except OSError:
            is_unrelated = False
            continue
        for word in words:
            module = word.partition(":")[0].replace(".", "/")
            for file in (word, *(form.format(module) for form in _MODULE_FILES)):
                if os.path.isfile(path := os.path.join(folder, file)):
                    # One that has the same name in another folder is a copy of the tree's.
                    own = os.path.join(layout.repository, file)
                    for place in filter(os.path.isfile, (path, own)):
                        if name := layout.locate(place)[0]:
                            return Listener(name, False, ids)
        # What started this run is in the tree for that reason.
        if process not in ancestors() and (
            layout.locate(folder)[0] or layout.mentions(" ".join(words[1:]))
        ):
            is_unrelated = False
    return Listener(None, is_unrelated, ids)


def ancestors() -> Iterator[Path]:
    process = Path("/proc", str(os.getpid()))
    with suppress(OSError):
        while True:
            yield process
            parent = (process / "stat").read_bytes().rpartition(b")")[2].split()[1]
            process = process.with_name(parent.decode())


def _listeners() -> dict[int, list[Path]]:
    """The processes that listen at each port."""
    ports = dict(listening_sockets())
    listeners: dict[int, list[Path]] = {port: [] for port in ports.values()}
    for process in Path("/proc").glob("[0-9]*") if ports else ():
        with suppress(OSError):
            for port in {ports[file] for file in open_files(process) if file in ports}:
                listeners[port].append(process)
    return listeners


def listening_sockets() -> Iterator[tuple[str, int]]:
    """Each as a descriptor's link names it, and its port."""
    for table in ("/proc/net/tcp", "/proc/net/tcp6"):
        with suppress(OSError), open(table) as lines:
            rows = map(str.split, islice(lines, 1, None))
            # Linux lists them first, and there may be thousands of closed connections after them.
            for row in takewhile(lambda row: row[3] == _LISTENING, rows):
                yield f"socket:[{row[9]}]", int(row[1].rpartition(":")[2], 16)


def open_files(process: Path) -> Iterator[str]:
    with suppress(FileNotFoundError, PermissionError), os.scandir(process / "fd") as descriptors:
        for descriptor in descriptors:
            with suppress(FileNotFoundError):
                yield os.readlink(descriptor)
