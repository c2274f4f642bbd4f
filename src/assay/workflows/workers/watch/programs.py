"""Refuses a program that is pointed at this branch, or a Python that could not be watched."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from typing import Any

from .files import require_not_missed, require_old
from .layout import SITE_FOLDER, Layout
from .outside import note_outside
from .servers import require_no_application

_SCRIPT_BYTES = 1 << 20
_PYTHON = r"(?:^|[\s/\\\"'(])python[\d.]*(?:\.exe)?[\"']?"
_STARTS_PYTHON = re.compile(rf"{_PYTHON}(?:\s|$)")
_UNWATCHED_PYTHON = re.compile(
    rf"(?:{_PYTHON}|\$\{{?PYTHON\w*\}}?\"?)(?: +-[XW] *\S+| +-[bBdOPqsuv]+)* +-[bBdOPqsuv]*[IES]"
    rf"|(?:PYTHONPATH=(?!\S*\$\{{?PYTHONPATH)|env +-i |unset +PYTHONPATH)(?s:.*){_PYTHON}"
)
_COMMENT = re.compile(r"(?m)^\s*(?:#(?!!)|//).*")
_WORD = re.compile(r"[^\s=;,'\"()<>|&]+")
_URL = re.compile(r"https?://[^\s'\"`)]+|(?:localhost|127\.0\.0\.1):\d+[^\s'\"`)]*")
_LOOPBACK = re.compile(r"(?:https?://)?(?:localhost|127\.)")


def watch_programs(layout: Layout) -> None:
    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "subprocess.Popen":
            _, command, folder, variables = arguments
        elif event in ("os.exec", "os.posix_spawn"):
            (_, command, variables), folder = arguments, None
        else:
            command, folder, variables = arguments[0], None, None
        words = command if isinstance(command, (list, tuple)) else [command]
        given = os.environ if variables is None else variables
        with layout.looking():
            _require_old(
                layout,
                [os.fsdecode(word) for word in words],
                os.path.abspath(os.fsdecode(folder or os.curdir)),
                {os.fsdecode(name): os.fsdecode(given[name]) for name in given},
            )

    layout.listen(("subprocess.Popen", "os.exec", "os.posix_spawn", "os.system"), audit)


def _require_old(layout: Layout, words: list[str], folder: str, variables: dict[str, str]) -> None:
    program = shutil.which(words[0], path=variables.get("PATH")) or words[0]
    line, name = " ".join([program, *words[1:]]), os.path.basename(words[0])
    is_python = _STARTS_PYTHON.search(program) is not None
    named = [os.path.join(folder, word) for word in {program, *words, *_WORD.findall(line)}]
    # A Python is watched from the inside. What another program will do shows only in its text.
    scripts = [] if is_python else list(_scripts(layout, named, program))
    texts = [_expanded(text, variables) for text in (line, *scripts)]

    is_watched = str(layout.scratch / SITE_FOLDER) in variables.get("PYTHONPATH", "")
    for text in texts:
        if _UNWATCHED_PYTHON.search(text) or (not is_watched and _STARTS_PYTHON.search(text)):
            raise layout.refuse(
                f"The old code started {name} with a Python that ignores or lacks PYTHONPATH, and "
                "so may import this branch's code. Leave out -I, -E and -S, and add to "
                "PYTHONPATH instead of replacing it."
            )
    handed = [folder]
    if not is_python:
        layout.note("program", name)
        handed += named
        handed += [path for text in (*texts, *variables.values()) for path in layout.mentions(text)]
    for path in filter(os.path.exists, handed):
        in_branch = layout.locate(path)[0]
        if layout.differs(in_branch) and not (in_branch in layout.untracked and path not in named):
            raise layout.refuse(
                f"The old code started {name} with {path}, which is this branch's and has changed. "
                "Give it a path that is relative to the application's own files."
            )
        if path in named:
            require_old(layout, path)
            note_outside(layout, "named", path)
    for path in named:
        require_not_missed(layout, layout.locate(path)[1])
    for text in () if is_python else texts:
        is_command = text is texts[0] or "curl " in text or "wget " in text
        for url in _URL.findall(text):
            if is_command or _LOOPBACK.match(url):
                require_no_application(layout, url)


def _scripts(layout: Layout, paths: list[str], program: str) -> Iterator[str]:
    """The text of the program if it is a script, and of the worktree's files that it is given."""
    for path in filter(os.path.isfile, paths):
        is_own = layout.locate(path)[1] is not None
        if is_own or path == program:
            with open(path, "rb") as file:
                first = file.readline(256)
                if b"\0" not in first and (is_own or first.startswith(b"#!")):
                    is_python = first.startswith(b"#!") and b"python" in first
                    rest = file.read(_SCRIPT_BYTES) if is_own and not is_python else b""
                    yield _COMMENT.sub("", os.fsdecode(first + rest))


def _expanded(text: str, variables: Mapping[str, str]) -> str:
    def value(found: re.Match[str]) -> str:
        name = found[1] or found[2]
        return found[0] if name == "PYTHONPATH" else variables.get(name, found[0])

    return re.sub(r"\$(?:(\w+)|\{(\w+)\})", value, text).replace("\0", "")
