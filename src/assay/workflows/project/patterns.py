"""Matches paths against those that `assay.toml` lists."""

import os
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path


def is_listed(path: str | Path, patterns: Iterable[str]) -> bool:
    """Whether a path, or a folder that it is in, matches one of `absolute_patterns`."""
    return any(fnmatchcase(f"{path}/", f"{pattern}/*") for pattern in patterns)


def absolute_patterns(root: Path, listed: Iterable[str]) -> list[str]:
    """The paths that a setting lists, as written and with their links followed."""
    paths = [root / Path(pattern).expanduser() for pattern in listed]
    return [spell(path) for path in paths for spell in (os.path.normpath, os.path.realpath)]
