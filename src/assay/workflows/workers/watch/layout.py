"""What a watched process knows of the two trees, and how it reports a problem."""

from __future__ import annotations

import json
import os
import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from time import thread_time
from typing import Any, Literal, TypeVar

LAYOUT_FILE = "layout.json"
SITE_FOLDER = "site"
_PROBLEM_FILE = "problem"
_NOTES_FILE = "notes"
_MOST_REMEMBERED = 20_000
_RELINKING = ("os.chdir", "os.symlink", "os.rename", "subprocess.Popen", "os.system")

Listener = Callable[[str, tuple[Any, ...]], object]
_Result = TypeVar("_Result")

Note = Literal[
    "doubt",  # Why the old code may have got some of this branch's change.
    "upload",  # A provider that was sent something other than a model call.
    "process",  # The id of a Python that is watched.
    "program",  # The name of a program that is not Python.
    "own file",  # The name of a file of the worktree that was read,
    "own missed",  # or of one that was looked for there and not found.
    "own folder",  # The name of a folder of the worktree that was listed.
    "package",  # A top-level name in site-packages that was read.
    "missed module",  # One that a file of the worktree could not import.
    "read",  # The path of a file outside both trees that was opened to be read,
    "missed",  # that was looked for and not found,
    "named",  # that was found, or handed to another program,
    "written",  # or that was opened only to be written.
    "variable",  # The name of a variable that was asked for, or "*" if they were all handed out.
    "own variable",  # The same, if a file of the worktree asked.
    "port",  # One that a connection was made to, whose server has been judged.
    "service",  # One of `shared_services` that was asked as no model is.
]


class RefusedError(PermissionError):
    """The old code was stopped from using something that may be this branch's."""


class _ThreadState(threading.local):
    is_looking = False
    is_timed = False


class Layout:
    """Read from the scratch folder that holds the worktree."""

    def __init__(self, scratch: Path) -> None:
        facts = json.loads((scratch / LAYOUT_FILE).read_bytes())
        self.scratch = scratch
        self.repository: str = facts["repository"]
        self.worktree: str = facts["worktree"]
        self.changed = frozenset[str](facts["changed"])
        """The files that differ from the merge-base's. Names are from the repository's root."""
        self.untracked = frozenset[str](facts["untracked"])
        self.built: dict[str, str] = facts["built"]
        """Ignored files that may have been built on this branch, each with its likely source."""
        self.maybe_built = frozenset[str](facts["maybe_built"])
        """Ignored files that may just as well be settings or data, which both sides need."""
        self.other_checkouts: list[str] = facts["other_checkouts"]
        """The repository's other working trees, each with a separator at its end."""
        self.has_modelfile: bool = facts["has_modelfile"]
        self.shared_services = frozenset[str](facts["shared_services"])
        self._shared = tuple(folder + os.sep for folder in facts["shared"])
        self.namesakes: dict[str, list[str]] = {}
        """The tracked files that have changed, by the last part of their names."""
        for name in sorted(self.changed - self.untracked):
            self.namesakes.setdefault(os.path.basename(name), []).append(name)
        self._changed_folders = {str(up) for name in self.changed for up in Path(name).parents}
        root = re.escape(self.repository)
        self._mention = re.compile(rf"(?<![\w.-]){root}(?![\w.-])[^\s:;,'\"]*")
        self._thread = _ThreadState()
        self.harmless: set[object] = set()
        """Paths, as they were given, that the watch has no need to look at again."""
        self._listeners: dict[str, list[Listener]] = {}
        self._noted: set[tuple[Note, str]] = set()
        self.seconds_spent = 0.0
        """The processor time that the watch has taken in this process."""

    def listen(self, events: Iterable[str], listener: Listener) -> None:
        for event in events:
            self._listeners.setdefault(event, []).append(listener)

    def start_listening(self) -> None:
        """All listeners share one audit hook, since even `id()` calls every hook."""
        listeners = self._listeners

        def audit(event: str, arguments: tuple[Any, ...]) -> None:
            if event in listeners and not (event == "open" and self.is_harmless(arguments[0])):
                for listener in listeners[event]:
                    self.timed(listener, event, arguments)

        self.listen(_RELINKING, lambda *_: self.harmless.clear())
        sys.addaudithook(audit)

    def timed(self, work: Callable[..., _Result], *arguments: Any) -> _Result:
        """Do a piece of the watch's work, and count it in `seconds_spent`."""
        if (thread := self._thread).is_timed:
            return work(*arguments)
        thread.is_timed, began = True, thread_time()
        try:
            return work(*arguments)
        finally:
            thread.is_timed, taken = False, thread_time() - began
            self.seconds_spent += taken

    def note(self, kind: Note, value: str) -> None:
        """Tell Assay's own process, which sees the notes of every watched one in order."""
        if (kind, value) not in self._noted:
            if len(self._noted) > _MOST_REMEMBERED:
                self._noted.clear()
            self._noted.add((kind, value))
            with self.looking(), suppress(OSError), open(self.scratch / _NOTES_FILE, "ab") as file:
                file.write(json.dumps([kind, value]).encode() + b"\n")

    def note_process(self) -> None:
        self.note("process", str(os.getpid()))

    def notes(self, start: int = 0) -> tuple[list[tuple[Note, str]], int]:
        """The whole notes from the offset `start` on, and the offset after them."""
        with suppress(FileNotFoundError), open(self.scratch / _NOTES_FILE, "rb") as file:
            file.seek(start)
            lines = [line for line in file if line.endswith(b"\n")]
            return [tuple(json.loads(line)) for line in lines], start + sum(map(len, lines))
        return [], start

    @property
    def is_looking(self) -> bool:
        """Whether this thread is at the watch's own work, which is not watched."""
        return self._thread.is_looking

    @contextmanager
    def looking(self) -> Iterator[None]:
        before, self._thread.is_looking = self.is_looking, True
        try:
            yield
        finally:
            self._thread.is_looking = before

    def locate(self, path: str, *, follow: bool = True) -> tuple[str | None, str | None]:
        """A path's name in the user's tree, and its name in the worktree. At most one is set."""
        with self.looking():
            # The last part stays where it is a link of either tree, since the other's may differ.
            folder, last = os.path.split(path)
            places = [os.path.normpath(os.path.join(os.path.realpath(folder), last))]
            written = os.path.abspath(path)
            if (written + os.sep).startswith(self.repository + os.sep):
                places.insert(0, written)
            if follow and os.path.islink(path):
                places.append(os.path.realpath(path))
        for place in places:
            if self.is_tools(place):
                break
            if (name := _name_under(self.worktree, place)) is not None:
                return None, name
            if (name := _name_under(self.repository, place)) is not None:
                return name, None
        return None, None

    def is_tools(self, path: str) -> bool:
        """Whether a real path is of Python, Assay or an environment, and so of neither side."""
        return (path + os.sep).startswith(self._shared)

    def is_harmless(self, given: Any) -> bool:
        return (given if type(given) is str else _spelling(given)) in self.harmless

    def remember_harmless(self, path: str) -> None:
        with self.looking():
            if len(self.harmless) > _MOST_REMEMBERED:
                self.harmless.clear()
            if os.path.lexists(path):  # Another program may yet make a link of any other.
                self.harmless.add(path)

    def twin(self, name: str) -> str:
        return os.path.normpath(os.path.join(self.worktree, name))

    def differs(self, name: str | None) -> bool:
        """Whether a file of the user's tree, or anything in a folder of it, was changed."""
        return name in self.changed or name in self._changed_folders

    def mentions(self, text: str) -> list[str]:
        """The paths into the user's tree that a text holds."""
        return self._mention.findall(text)

    def moved(self, text: str) -> str:
        """A variable's value, with each path to something changed leading to the worktree."""

        def move(path: str) -> str:
            name = self.locate(path)[0] if os.path.isabs(path) else None
            if name is None or not (os.path.isdir(path) or self.differs(name)):
                return path
            return path if name in self.untracked else self.twin(name)

        text = os.pathsep.join(map(move, text.split(os.pathsep)))
        return self._mention.sub(lambda found: move(found[0]), text)

    def refuse(self, problem: str) -> RefusedError:
        """The error to raise. The problem is kept too, since the old code may catch that."""
        with self.looking(), suppress(FileExistsError):
            file = os.open(self.scratch / _PROBLEM_FILE, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
            os.write(file, os.fsencode(problem))
            os.close(file)
        return RefusedError(problem)

    def problem(self) -> str | None:
        """The first thing that any watched process was refused."""
        with self.looking(), suppress(FileNotFoundError):
            return os.fsdecode((self.scratch / _PROBLEM_FILE).read_bytes())
        return None


def _spelling(given: Any) -> object:
    return given.__fspath__() if hasattr(given, "__fspath__") else None


def _name_under(root: str, path: str) -> str | None:
    if path == root:
        return os.curdir
    return path[len(root) + 1 :] if path.startswith(root + os.sep) else None
