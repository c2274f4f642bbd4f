"""Notes the files that the old code uses outside both trees, and refuses copies of changed ones."""

from __future__ import annotations

import os
import re
from contextlib import suppress

from .layout import Layout, Note

_SYSTEMS = re.compile("/(dev/(?!shm/)|etc/|proc/|sys/)")
_IN_PACKAGES = re.compile(r".*[/\\](?:site|dist)-packages[/\\](.+)")


def note_outside(layout: Layout, use: Note, path: str) -> bool:
    """Whether the path is outside both trees."""
    if layout.locate(path) != (None, None):
        return False
    with layout.looking():
        real = os.path.realpath(path)
        if installed := _IN_PACKAGES.match(real):
            if use == "read":
                layout.note("package", re.split(r"[/\\.]", installed[1])[0])
        elif not (layout.is_tools(real) or _SYSTEMS.match(real) or os.path.isdir(real)):
            layout.note("missed" if use == "named" and not os.path.exists(real) else use, real)
    return True


def require_no_copy(layout: Layout, path: str) -> None:
    """Both sides would run an installed or deployed copy alike, whichever version it is of."""
    for name in layout.namesakes.get(os.path.basename(path), ()):
        with layout.looking():
            if not _is_copy(layout, os.path.realpath(path), name):
                continue
        raise layout.refuse(
            f"The old code read {path}, a copy of {name}, which this branch has changed. Both "
            "sides would use that copy. Have the application use the repository's own files, as "
            "`pip install -e` does."
        )


def _is_copy(layout: Layout, path: str, name: str) -> bool:
    if not os.path.isfile(path):
        return False
    if any(path == checkout + name for checkout in layout.other_checkouts):
        return True
    own = os.path.normpath(os.path.join(layout.repository, name))
    if (installed := _IN_PACKAGES.match(path)) and own.endswith(os.sep + installed[1]):
        above = own.removesuffix(installed[1])
        # Inside another package, `openai/__init__.py` only shares a name with the installed one.
        if not os.path.exists(above + "__init__.py"):
            return True
    size = os.path.getsize(path)
    for version in (own, layout.twin(name)):
        with suppress(OSError):
            if size and size == os.path.getsize(version):
                with open(path, "rb") as copy, open(version, "rb") as original:
                    if copy.read() == original.read():
                        return True
    return False
