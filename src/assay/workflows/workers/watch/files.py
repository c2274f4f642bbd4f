"""Sends paths in the user's tree to the worktree, and refuses a changed file read another way."""

from __future__ import annotations

import builtins
import io
import os
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from importlib.util import source_from_cache
from typing import Any
from urllib.parse import unquote, urlsplit

from .layout import Layout
from .outside import note_outside, require_no_copy

_READERS = ("stat", "lstat", "access", "listdir", "scandir", "chdir", "readlink", "open")
_WRITERS = ("mkdir", "rmdir", "remove", "unlink", "chmod", "utime")
_MOVERS = ("rename", "replace")
_KEEP_LINKS = ("lstat", "readlink", "remove", "unlink", *_MOVERS)
_CAPABILITIES = ("supports_dir_fd", "supports_fd", "supports_follow_symlinks")
_PATH_ARGUMENT = {"open": 0, "import": 1, "sqlite3.connect": 0, "ctypes.dlopen": 0}


def watch_files(layout: Layout) -> None:
    for name in (*_READERS, *_WRITERS, *_MOVERS):
        original = getattr(os, name)
        setattr(os, name, redirected := _Redirected(original, layout))
        for capable in (getattr(os, capability) for capability in _CAPABILITIES):
            if original in capable:
                capable.add(redirected)
    builtins.open = io.open = _Redirected(io.open, layout)

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if not layout.is_looking:
            path = _as_path(arguments[_PATH_ARGUMENT[event]])
            if path is not None and event == "sqlite3.connect" and path.startswith("file:"):
                path = unquote(urlsplit(path).path)
            flags = arguments[2] if event == "open" else 0
            if path is None:
                return
            if flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
                note_outside(layout, "written", path)
            else:
                require_old(layout, source := _source_of(path))
                is_outside = note_outside(layout, "read", source)
                if is_outside and source == path:
                    layout.remember_harmless(path)

    layout.listen(_PATH_ARGUMENT, audit)


def require_old(layout: Layout, path: str) -> None:
    """Refuse to let the old code read a file that may hold this branch's change."""
    in_branch, in_worktree = layout.locate(path)
    if in_branch in layout.changed:
        raise layout.refuse(
            f"The old code read {in_branch} from this branch, where it has changed. "
            "Have the application find it by a path that is relative to its own files."
        )
    if (name := in_branch or in_worktree) is None:
        require_no_copy(layout, path)
        return
    layout.note("own file", name)
    if name in layout.built or name in layout.maybe_built:
        with layout.looking():
            # A copy keeps its time, so one with another time was built again by the old code.
            both = filter(os.path.exists, (path, os.path.join(layout.repository, name)))
            is_rebuilt = len(set(map(os.path.getmtime, both))) > 1 or not os.path.exists(path)
        if not is_rebuilt:
            _object_to_build(layout, name)


def require_builds_unread(layout: Layout) -> None:
    """Native code and other programs raise no event, but leave a time of access on the copy."""
    with layout.looking():
        for name in (*layout.built, *layout.maybe_built):
            was_read = False
            with suppress(OSError):
                copy = os.lstat(layout.twin(name))
                own = os.stat(os.path.join(layout.repository, name))
                was_read = bool(copy.st_atime_ns) and copy.st_mtime_ns == own.st_mtime_ns
            if was_read:
                _object_to_build(layout, name)


def _object_to_build(layout: Layout, name: str) -> None:
    if name in layout.maybe_built:
        layout.note("read", os.path.join(layout.repository, name))
        return
    raise layout.refuse(may_be_built(f"the ignored file {name}", layout.built[name]))


def may_be_built(file: str, source: str) -> str:
    is_data = not source.endswith(".py")
    return (
        f"The old code read {file}, which may have been built from this branch's {source}. Have "
        "the application delete it and build it as it starts. If nothing in the "
        "repository goes into it, list it or its folder in assay.toml's shared_files."
    ) + f" If {source} cannot reach the system, list it in unrelated_files." * is_data


def require_not_missed(layout: Layout, name: str | None) -> None:
    """An untracked file may be a local setting, without which the old code would look worse."""
    if name in layout.untracked:
        with layout.looking():
            is_there = os.path.lexists(layout.twin(name))
        if not is_there:
            raise layout.refuse(
                f"The old code looked for {name}, which git neither tracks nor ignores. "
                "If it is part of this change, `git add` it. If both sides need it, ignore it."
            )


class _Redirected:
    """A function of paths. It is an object so that, like a built-in, a class does not bind it."""

    def __init__(self, function: Callable[..., Any], layout: Layout) -> None:
        wraps(function)(self)
        self._function = function
        self._layout = layout
        self._name = function.__name__

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        layout = self._layout
        is_settled = arguments and self._name not in _MOVERS and layout.is_harmless(arguments[0])
        if not (is_settled or layout.is_looking):
            arguments = layout.timed(self._redirect, arguments, options)
        try:
            return self._function(*arguments, **options)
        except FileNotFoundError as error:
            path = self._name in _READERS and not layout.is_looking and _as_path(error.filename)
            if path and (name := layout.timed(layout.locate, path)[1]):
                layout.note("own missed", name)
            raise

    def _redirect(self, arguments: tuple[Any, ...], options: dict[str, Any]) -> tuple[Any, ...]:
        """The arguments with their paths moved. The options are changed in place."""
        if options and any(key.endswith("dir_fd") and options[key] is not None for key in options):
            return arguments
        mode = arguments[1] if arguments[1:] else options.get("mode", options.get("flags", "r"))
        only_writes = self._name == "open" and _only_writes(mode)
        if only_writes and ("a" in mode if isinstance(mode, str) else mode & os.O_APPEND):
            return arguments  # A log stays where its reader looks.
        reads = self._name in _READERS and not only_writes
        count = 2 if self._name in _MOVERS else 1
        paths = [self._moved(path, reads) for path in arguments[:count]]
        for key in options.keys() & {"file", "path", "src", "dst"}:
            options[key] = self._moved(options[key], reads)
        return *paths, *arguments[count:]

    def __reduce__(self) -> str:
        return self._name

    def _moved(self, given: Any, reads: bool) -> Any:
        if (path := _as_path(given)) is None:
            return given
        layout, follow = self._layout, self._name not in _KEEP_LINKS
        in_branch, in_worktree = layout.locate(path, follow=follow)
        if self._name in ("listdir", "scandir") and (folder := in_branch or in_worktree):
            layout.note("own folder", folder)
        if reads and self._name in ("open", "stat", "access"):
            require_not_missed(layout, in_branch or in_worktree)
        if in_branch is None:
            if in_worktree is None and self._name in ("stat", "access"):
                note_outside(layout, "named", path)
            elif in_worktree is None and self._name in _MOVERS:
                note_outside(layout, "written", path)
            elif in_worktree and reads and self._name == "open" and not path.endswith(".pyc"):
                doubted = (layout.built, layout.maybe_built, layout.untracked)
                if not any(in_worktree in names for names in doubted):
                    layout.note("own file", in_worktree)
                    layout.remember_harmless(path)
            return given
        twin = layout.twin(in_branch)
        return os.fsencode(twin) if isinstance(given, bytes) else twin


def _only_writes(mode: object) -> bool:
    if isinstance(mode, int):
        return bool(mode & os.O_WRONLY)
    return isinstance(mode, str) and "r" not in mode and "+" not in mode


def _as_path(given: object) -> str | None:
    return os.fsdecode(given) if isinstance(given, (str, bytes, os.PathLike)) else None


def _source_of(path: str) -> str:
    try:
        return source_from_cache(path) if path.endswith(".pyc") else path
    except ValueError:
        return path
