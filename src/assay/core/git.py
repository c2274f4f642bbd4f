"""Asks git about the project."""

import subprocess
from pathlib import Path

from assay.core.errors import UsageError


class GitError(UsageError):
    """Git is missing, or refused a command."""


def git(folder: Path, *arguments: str) -> bytes:
    """The output of one git command. It takes no lock that a user's own git could trip over."""
    command = ["git", "--no-optional-locks", *arguments]
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, stdin=subprocess.DEVNULL)
    except OSError as error:
        raise GitError(f"git could not be started: {error}") from error
    if done.returncode:
        complaint = done.stderr.decode(errors="replace").strip()
        raise GitError(f"`git {' '.join(arguments)}` failed: {complaint}")
    return done.stdout


def git_text(folder: Path, *arguments: str) -> str:
    return git(folder, *arguments).decode(errors="surrogateescape").strip()
