"""What git says about the project's working tree."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from assay.config.project import PROJECT_FILES
from assay.core.errors import BaselineError
from assay.core.file_activity import printed_to
from assay.core.git import GitError, changed_between, git, git_names, git_text, repository_of
from assay.core.importing import files_used_by_imports
from assay.core.lazy import late_pattern
from assay.core.outputs import noted_outputs
from assay.core.sources import portable_path
from assay.workflows.project.branch import branch_name

LARGEST_SETTINGS = 32 << 10
"""A larger file is taken for data or a build."""
_NEVER_SOURCE = frozenset({".git", ".assay", "__pycache__", ".DS_Store"})
# How many fields come before the name, in each kind of line of `git status --porcelain=v2`.
_FIELDS = {"1": 8, "u": 10, "?": 1, "!": 1}
_MARKED = late_pattern(rb"(?:^|\0)[Ssh] 100\d+ (\w+) 0\t([^\0\n]+)(?=\0)")
OTHER_LANGUAGES = late_pattern(
    r"package(-lock)?\.json|pnpm-lock\.yaml|yarn\.lock|go\.(mod|sum)|Cargo\.(toml|lock)"
)
_DEPENDENCY_FILE = late_pattern(
    r"(.*/)?((requirements|constraints).*\.(txt|in)|pyproject\.toml|setup\.(py|cfg)|Pipfile"
    rf"|.*\.lock|pylock.*\.toml|environment\.ya?ml|{OTHER_LANGUAGES.pattern})"
)
_UPSTREAM = "refs/remotes/upstream/main"
_FULL_HISTORY = (
    "This clone is shallow. Fetch its history with `git fetch --unshallow`; in CI, check out with "
    "`fetch-depth: 0` (GitHub) or `GIT_DEPTH: 0` (GitLab)."
)


class TreeState(NamedTuple):
    """The commit, and whether the tree differs from it. Both are None outside git."""

    commit: str | None = None
    dirty: bool | None = None
    branch: str | None = None
    top: Path | None = None
    """The repository's root, which the names below start from."""
    uncommitted: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()
    """Files, and whole folders."""
    changed: tuple[str, ...] = ()
    """Those of `uncommitted` that make it dirty."""
    folder: str | None = None
    """The project's."""


def tree_state(root: Path) -> TreeState:
    try:
        top = repository_of(root)
        options = ("--porcelain=v2", "--branch", "--no-renames", "--ignore-submodules=none")
        entries = git_names(top, "status", *options, "--untracked-files=all", "--ignored=matching")
    except GitError:
        return TreeState()
    commit = entries[0].removeprefix("# branch.oid ")
    if commit == "(initial)":
        return TreeState(None, True)
    branch = branch_name(entries[1].removeprefix("# branch.head "))
    names: dict[str, list[str]] = {kind: [] for kind in _FIELDS}
    for entry in entries:
        if (kind := entry[0]) in names:
            names[kind].append(entry.split(" ", _FIELDS[kind])[-1])
    edited, untracked = [*names["1"], *names["u"], *_hidden_edits(top)], names["?"]
    tracked = (name for name in edited if not is_never_source(Path(name)))
    changed = (*tracked, *_possible_source(root, top, untracked))
    uncommitted, ignored = (*edited, *untracked), tuple(names["!"])
    folder = portable_path(root, top)
    return TreeState(commit, bool(changed), branch, top, uncommitted, ignored, changed, folder)


def _hidden_edits(top: Path) -> Iterator[str]:
    """Git does not look at files that are marked skip-worktree or assume-unchanged."""
    with suppress(GitError):
        marked = _MARKED.findall(git(top, "ls-files", "-vz", "--stage"))
        files = [(hash, name) for hash, name in marked if (top / os.fsdecode(name)).is_file()]
        if paths := b"".join(name + b"\n" for _, name in files):
            hashes = git(top, "hash-object", "--stdin-paths", given=paths).split()
            for (then, name), now in zip(files, hashes, strict=True):
                if now != then:
                    yield os.fsdecode(name)


def _possible_source(root: Path, top: Path, untracked: list[str]) -> list[str]:
    """Any file may be source, unless it was seen being written or its folder says what it is."""
    outputs = outputs_of(root) if untracked else set()

    @cache
    def is_output(path: Path) -> bool:
        # A record that was downloaded as a CI artifact is no more source than one under .assay.
        is_record = (path / "run.json").exists() and (path / "trials.jsonl").exists()
        return path != top and (
            path in outputs or is_record or is_tools_folder(path) or is_output(path.parent)
        )

    return [n for n in untracked if not (is_never_source(Path(n)) or is_output(top / n))]


def outputs_of(root: Path) -> set[Path]:
    """The files and folders that Assay, or a run, was seen to write and not to read."""
    uses = files_used_by_imports
    written = (Path(path) for use, path in uses if use == "write" and ("read", path) not in uses)
    return {*noted_outputs(root), *written, *printed_to()}


def is_never_source(name: Path) -> bool:
    return not _NEVER_SOURCE.isdisjoint(name.parts)


def is_environment(folder: Path) -> bool:
    """Whether a folder is a virtual environment, or conda's."""
    return _has_any(folder, "pyvenv.cfg", "conda-meta")


def is_tools_folder(folder: Path) -> bool:
    """Whether a tool has marked a folder as an environment, a cache or a package's metadata."""
    is_metadata = folder.suffix == ".egg-info"
    return is_metadata or is_environment(folder) or _has_any(folder, "CACHEDIR.TAG")


def _has_any(folder: Path, *names: str) -> bool:
    return any(os.access(folder / name, os.F_OK) for name in names)


def merge_base(root: Path, reference: str) -> str:
    """The commit where HEAD left a branch. "main" is origin's, or else the local one."""
    try:
        shallow = git_text(root, "rev-parse", "--is-shallow-repository") == "true"
    except GitError as error:
        raise BaselineError(f"The baseline {reference!r} needs a git repository. {error}") from None
    names = _names_of(reference)
    if (tip := _tip_of(root, names)) is None:
        branch = names[0].removeprefix("origin/")
        fix = (
            f"Fetch it with `git fetch origin {branch}:refs/remotes/origin/{branch}` and use "
            f"git:origin/{branch}, or name another branch with git:REF."
        )
        fix += f" {_FULL_HISTORY}" * shallow
        raise BaselineError(f"git has no {names[0]!r} to take a baseline from. {fix}")
    upstreams = _upstreams(root) if reference == "main" else []
    try:
        base = git_text(root, "merge-base", "HEAD", tip, *upstreams)
        if upstreams and base == commit_of(root, "HEAD"):  # The change may be on a fork's main.
            return git_text(root, "merge-base", "HEAD", upstreams[0])
        return base
    except GitError:
        raise BaselineError(
            f"HEAD and {names[0]} have no commit in common here. "
            + (_FULL_HISTORY if shallow else "Name the branch that this one came from: git:REF.")
        ) from None


def merged_already(root: Path, reference: str, base: str) -> list[str]:
    """The files to which the base branch has since made a change that this one makes too.

    That is so when this branch began on another, which was then squashed or rebased into it.
    """

    def versions(*command: str) -> set[tuple[str, str]]:
        fields = git_names(root, *command, "--raw", "--no-abbrev", "--no-renames", "--no-relative")
        pairs = zip(fields[::2], fields[1::2], strict=False)
        return {(name, entry.split()[3]) for entry, name in pairs}

    if (tip := _tip_of(root, _names_of(reference))) in (None, base):
        return []
    theirs, ours = (versions("log", "--format=", f"{base}..{end}") for end in (tip, "HEAD"))
    return sorted({name for name, _ in theirs & ours})


def _names_of(reference: str) -> list[str]:
    return ["origin/main", "main"] if reference == "main" else [reference.removeprefix("git:")]


def _tip_of(root: Path, names: list[str]) -> str | None:
    # A local branch may have been given the name of a remote one.
    spellings = [f"refs/remotes/{names[0]}", *names] if "/" in names[0] else names
    return next(filter(None, (commit_of(root, name) for name in spellings)), None)


def _upstreams(root: Path) -> list[str]:
    """The branches that a fork's origin may lag behind: upstream's, and what main tracks."""
    listing = ("for-each-ref", "--format=%(refname) %(upstream)", _UPSTREAM, "refs/heads/main")
    names = set(git_text(root, *listing).split()) - {"refs/heads/main"}
    others = (name for name in names if not name.startswith("refs/remotes/origin/"))
    return sorted((x for x in others if commit_of(root, x)), key=_UPSTREAM.__ne__)


def commit_of(root: Path, name: str) -> str | None:
    try:
        return git_text(root, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
    except GitError:
        return None


def former_folder(top: Path, folder: Path, commit: str) -> Path | None:
    """Where a project was at a commit, by git's renames of its settings or its evals."""
    names = git_names(top, "diff", "--name-status", "-M", "--diff-filter=R", commit, "--")
    for old, new in zip(map(Path, names[1::3]), map(Path, names[2::3]), strict=True):
        inside = new.relative_to(folder).parts if new.is_relative_to(folder) else ()
        if inside and inside[0] in PROJECT_FILES and old.parts[-len(inside) :] == inside:
            return old.parents[len(inside) - 1]
    return None


def changed_dependency_files(root: Path, commit: str) -> list[str]:
    return list(filter(is_dependency_file, changed_between(root, commit)))


def is_dependency_file(name: str) -> bool:
    return _DEPENDENCY_FILE.fullmatch(name) is not None


def has_modelfile(repository: Path) -> bool:
    """Whether the repository defines a model for Ollama, which then serves its work."""
    with suppress(GitError):
        return bool(git_names(repository, "ls-files", "--", ":(icase)*modelfile*"))
    return False
