"""Asks git about the project."""

import os
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from assay.core.errors import UsageError

SUBMODULE, LINK = "160000", "120000"
"""Modes of an entry."""


class GitError(UsageError):
    """Git is missing, or refused a command."""


def outside_hooks(variables: Mapping[str, str] | None = None) -> dict[str, str]:
    """The environment, less what git sets for a hook.

    With it, a checkout into a temporary worktree would overwrite the index of the user's commit.
    """
    hooks = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
    given = os.environ if variables is None else variables
    return {name: value for name, value in given.items() if name not in hooks}


def git(folder: Path, *arguments: str, given: bytes = b"") -> bytes:
    """The output of one git command. It takes no lock that a user's own git could trip over."""
    command = ["git", "--no-optional-locks", *arguments]
    try:
        done = subprocess.run(
            command, cwd=folder, env=outside_hooks(), capture_output=True, input=given
        )
    except OSError as error:
        raise GitError(f"git could not be started: {error}") from error
    if done.returncode:
        complaint = done.stderr.decode(errors="replace").strip()
        raise GitError(f"`git {' '.join(arguments)}` failed: {complaint}")
    return done.stdout


def git_text(folder: Path, *arguments: str) -> str:
    return git(folder, *arguments).decode(errors="surrogateescape").strip()


def git_names(folder: Path, command: str, *arguments: str) -> list[str]:
    """The entries that a command lists, whatever characters they hold."""
    return os.fsdecode(git(folder, command, "-z", *arguments)).split("\0")[:-1]


def repository_of(folder: Path) -> Path:
    """The top of the working tree that a folder is in."""
    return Path(git_text(folder, "rev-parse", "--show-toplevel")).resolve()


def changed_between(folder: Path, *commits: str) -> list[str]:
    """The files that differ between two commits, or one and the working tree, from the top."""
    options = ("--name-only", "--no-renames", "--no-relative", "--end-of-options")
    return git_names(folder, "diff", *options, *commits, "--")


def git_grep(folder: Path, *arguments: str) -> list[str]:
    """The files in which `git grep` finds a match."""
    with suppress(GitError):  # It fails where it finds nothing.
        return git_names(folder, "grep", "-l", *arguments)
    return []


def is_ignored(file: Path | None, root: Path) -> bool:
    with suppress(GitError):
        return file is not None and bool(git_text(root, "check-ignore", "--", str(file)))
    return False
