"""Observes which files this process reads and writes, through Python's audit events."""

import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any, Literal

Use = Literal["read", "write", "database", "program", "server", "newer"]
"""A database may be read or written. A server has its address, and a program its name,
which a fork lacks. A file is "newer" if a trial reads it after it changed or went in mid-run."""

Listener = Callable[[Use, str], object]

TICK_NS = 20_000_000
"""How far the clock that stamps files may lag."""

_EVENTS = frozenset(
    {
        "open",
        "os.remove",
        "os.rename",
        "sqlite3.connect",
        "subprocess.Popen",
        "os.posix_spawn",
        "os.system",
        "os.fork",
        "socket.connect",
        "socket.getaddrinfo",
    }
)
_COMMANDS = ("subprocess.Popen", "os.system")
_listeners: list[Listener] = []
_command_listeners: list[Callable[[Iterator[str]], object]] = []
_is_observed = ContextVar("is_observed", default=True)


@contextmanager
def observing_files(listener: Listener) -> Iterator[None]:
    """Tell `listener` of each use in any thread, with the file's absolute path."""
    _install()
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


@contextmanager
def observing_commands(listener: Callable[[Iterator[str]], object]) -> Iterator[None]:
    """Give `listener` each word of a started program's command line, as an absolute path."""
    _install()
    _command_listeners.append(listener)
    try:
        yield
    finally:
        _command_listeners.remove(listener)


@contextmanager
def unobserved() -> Iterator[None]:
    """For what Assay looks at itself, which would otherwise pass for the application's use."""
    token = _is_observed.set(False)
    try:
        yield
    finally:
        _is_observed.reset(token)


@cache
def _install() -> None:
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _EVENTS and (_listeners or _command_listeners) and _is_observed.get():
        # What fails here would be raised in the user's code.
        try:
            for use, given in _uses(event, arguments):
                path = given if use in ("program", "server") else _absolute(os.fsdecode(given))
                for listener in tuple(_listeners):
                    listener(use, path)
            for told in tuple(_command_listeners) if event in _COMMANDS else ():
                told(_paths_in_command(event, arguments))
        except (OSError, TypeError, ValueError):
            pass


def _absolute(path: str) -> str:
    """The time that this takes counts in the latency of whatever opened the file."""
    is_plain = path[:1] == os.sep == "/" and "/." not in path and "//" not in path
    return path if is_plain else os.path.abspath(path)  # noqa: PTH100 (it also removes "..")


def _uses(event: str, arguments: tuple[Any, ...]) -> Iterator[tuple[Use, Any]]:
    if event == "open":
        path, _, flags = arguments
        if not flags & (os.O_WRONLY | os.O_TRUNC):
            yield "read", path
        if flags & (os.O_WRONLY | os.O_RDWR):
            yield "write", path
    elif event == "os.remove":
        if arguments[1] == -1:  # Otherwise the path starts from a folder that is open.
            yield "write", arguments[0]
    elif event == "os.rename":
        yield from (("write", path) for path in arguments[:2])
    elif event == "sqlite3.connect":
        yield "database", os.fsdecode(arguments[0]).removeprefix("file:").partition("?")[0]
    elif event == "socket.getaddrinfo":
        if isinstance(arguments[0], str) and arguments[1] and str(arguments[1]).isdecimal():
            yield "server", server_address(*arguments[:2])
    elif event == "socket.connect":
        yield "server", server_address(*arguments[1][:2]) if isinstance(arguments[1], tuple) else ""
    elif event == "os.fork":
        yield "program", ""
    elif event == "os.system":
        yield "program", "sh"
    else:
        # Windows gives the whole command line, and no program.
        yield "program", Path(os.fsdecode(arguments[0] or arguments[1].partition(" ")[0])).name


def _paths_in_command(event: str, arguments: tuple[Any, ...]) -> Iterator[str]:
    command, folder = (arguments[0], None) if event == "os.system" else arguments[1:3]
    for part in command if isinstance(command, list | tuple) else [command]:
        for word in {text := os.fsdecode(part), *text.split()}:  # A shell splits it.
            yield _absolute(os.path.join(os.fsdecode(folder or ""), word))  # noqa: PTH118


def server_address(host: str, port: object) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def printed_to() -> list[Path]:
    """The files that this process's output goes to, also through `tee`, where the system tells."""
    streams = [Path(f"/proc/self/fd/{descriptor}") for descriptor in (1, 2)]
    piped = {stream.readlink() for stream in streams if stream.is_fifo()}
    files = [stream.readlink() for stream in streams if stream.is_file()]
    return [*files, *(_written_by_readers(frozenset(piped)) if piped else ())]


@cache
def _written_by_readers(pipes: frozenset[Path]) -> list[Path]:
    found: list[Path] = []
    for process in Path("/proc").iterdir():
        with suppress(OSError):
            if (process / "fd/0").readlink() in pipes:
                held = (link for link in (process / "fd").iterdir() if link.is_file())
                found += (link.readlink() for link in held if link.lstat().st_mode & stat.S_IWUSR)
    return found
