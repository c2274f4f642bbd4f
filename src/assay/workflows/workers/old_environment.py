"""Gives the old code the environment as it was before any of the project's code ran."""

import os
import re
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import Any

from msgspec import Struct

from assay.core.errors import BaselineError
from assay.core.git import GitError, git, git_names, outside_hooks
from assay.core.importing import outside_variables, variables_set_by_imports
from assay.core.redaction import mask_secrets, register_environment_secrets
from assay.workflows.workers.watch.layout import Layout

_SETTING = re.compile(
    r"""(?m)^([+-])[ \t]*(?:export |ENV |- )?(\w+)[ \t]*[:?]?[=:][ \t]*["']?([^"'#\r\n]*)"""
)


class DoubtfulVariables(Struct, frozen=True):
    """Variables whose right value for the old code is unknown. It is refused if it reads one."""

    withheld: frozenset[str]
    """Set in this process by a script, a notebook or a test, which the old side does not run."""
    spelt_out: frozenset[str]
    """The withheld ones that a file of the project names, unlike those that a tool set."""
    credentials: dict[str, str]
    """The withheld ones that are secrets. The old code gets them if it asks and sets none."""
    inherited: frozenset[str]
    """From the shell or the CI job, with a value that one of this branch's changes spells out."""


def old_environment(layout: Layout, commit: str) -> tuple[dict[str, str], DoubtfulVariables]:
    register_environment_secrets()
    original = outside_hooks(_original())
    late = {
        name: value
        for name, value in outside_hooks().items()
        if value != original.get(name) and value != variables_set_by_imports.get(name)
    }
    credentials = {name: value for name, value in late.items() if mask_secrets(value) != value}
    options = ("--no-ext-diff", "--no-color", "--no-textconv", "-U0")
    diff = os.fsdecode(git(Path(layout.repository), "diff", *options, commit, "--", ":!*.md"))
    added, removed = (
        {(name, value.strip()) for sign, name, value in _SETTING.findall(diff) if sign == wanted}
        for wanted in "+-"
    )
    added -= removed
    inherited = {name for name, value in added & original.items() if mask_secrets(value) == value}
    variables = {name: layout.moved(value) for name, value in original.items()}
    # Bytecode of the old code must never be cached beside this branch's source.
    variables["PYTHONDONTWRITEBYTECODE"] = "1"
    spelt_out = _named_in(Path(layout.repository), late)
    return variables, DoubtfulVariables(
        frozenset(late), spelt_out, credentials, frozenset(inherited)
    )


def _named_in(repository: Path, names: Collection[str]) -> frozenset[str]:
    """The names that any file holds, outside ignored folders."""
    if not names:
        return frozenset()
    search = ["grep", "--untracked", "-IhowF", "--no-color", *(f"-e{name}" for name in names)]
    listing = ("ls-files", "--others", "--ignored", "--exclude-standard", "--directory")
    ignored = [f":(literal){n}" for n in git_names(repository, *listing) if not n.endswith("/")]
    found: set[str] = set()
    for scope in ([], *([["--no-exclude-standard", "--", *ignored]] if ignored else [])):
        with suppress(GitError):  # It fails when nothing matches.
            found.update(re.findall(r"\w+", os.fsdecode(git(repository, *search, *scope))))
    return frozenset(found.intersection(names))


def _original() -> dict[str, str]:
    """The environment that the process was started with."""
    if sys.platform == "darwin":
        import psutil

        return psutil.Process().environ()
    if (started := Path("/proc/self/environ")).exists():
        entries = (entry.partition("=") for entry in os.fsdecode(started.read_bytes()).split("\0"))
        return {name: value for name, equals, value in entries if name and equals}
    if "assay.cli" not in sys.modules:
        raise BaselineError(
            "This system does not show which variables were set before Python started, so the "
            "old code might get this branch's. Use `assay run --run-baseline` instead."
        )
    return outside_variables()


class VariableWatch:
    """Notes, in the old code's process, which doubtful variables it depends on."""

    def __init__(self, doubtful: DoubtfulVariables, layout: Layout) -> None:
        self._doubtful = doubtful
        self._layout = layout
        self._read: set[str] = set()
        self._set: set[str] = set()

    def install(self) -> None:
        read, was_set, doubtful, layout = self._read, self._set, self._doubtful, self._layout
        own: set[str] = set()
        plain: Any = type(os.environ)

        class Environment(plain):  # type: ignore[misc]
            def __getitem__(self, name: str) -> str:
                if name in doubtful.credentials and name not in was_set:
                    return doubtful.credentials[name]
                if name not in was_set and name not in own and (reader := _reader(layout)):
                    read.add(name)
                    layout.note("variable", name)
                    if reader.f_code.co_filename.startswith(layout.worktree):
                        own.add(name)
                        layout.note("own variable", name)
                value: str = super().__getitem__(name)
                return value

            def __iter__(self) -> Iterator[str]:
                # Python's own modules only look for proxies, or copy it for a subprocess.
                if _reader(layout, unless_in=sys.stdlib_module_names):
                    read.update(doubtful.spelt_out)
                    layout.note("variable", "*")
                names: Iterator[str] = super().__iter__()
                return names

            def __setitem__(self, name: str, value: str) -> None:
                was_set.add(name)
                super().__setitem__(name, value)

            def __contains__(self, name: str) -> bool:
                read.add(name)
                if name not in was_set and _reader(layout):
                    layout.note("variable", name)
                return self.encodekey(name) in self._data

            def setdefault(self, name: str, value: str) -> str:
                if name not in self:
                    self[name] = value
                return self[name]

        os.environ.__class__ = Environment
        events = ("socket.getaddrinfo", "socket.connect", "subprocess.Popen", "os.system")
        layout.listen(events, self._audit)

    def require_none_read(self) -> None:
        for problem in self._problems():
            raise self._layout.refuse(problem)

    def _audit(self, event: str, _arguments: tuple[Any, ...]) -> None:
        if event == "subprocess.Popen":
            self._read |= self._doubtful.inherited
        # Without its setting, a client would send the cases and the key to its default address.
        if event in ("socket.getaddrinfo", "socket.connect", "subprocess.Popen"):
            self.require_none_read()
        if event in ("subprocess.Popen", "os.system"):
            self._read |= self._doubtful.spelt_out  # The old code may yet set them itself.
            self._layout.note("variable", "*")

    def _problems(self) -> Iterator[str]:
        for name in self._doubtful.inherited & self._read:
            yield (
                f"The old code would get the variable {name} with a value that this branch has "
                "changed. Start Assay without it, and let the application load it from its file."
            )
        missed = (self._doubtful.withheld & self._read) - self._set
        for name in missed - self._doubtful.credentials.keys():
            yield (
                f"The old code reads the variable {name}, which was set after Python started, so "
                "its value may be this branch's. Set it before starting Python, or in the evals "
                "module."
            )


def _reader(layout: Layout, unless_in: Collection[str] = ()) -> FrameType | None:
    """What asked for a variable. Assay's search for secrets, and the watch, do not count."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__") in ("os", "collections.abc"):
        frame = frame.f_back
    module = frame.f_globals.get("__name__", "")
    is_exempt = module.startswith("assay.core.") or module.partition(".")[0] in unless_in
    return None if layout.is_looking or is_exempt else frame
