"""Checks a commit out beside the user's tree, with all that it needs to run there."""

import json
import os
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from assay.config.settings import Settings
from assay.core.errors import BaselineError
from assay.core.git import LINK, SUBMODULE, GitError, changed_between, git, git_names, git_text
from assay.core.importing import written_before_imports
from assay.workflows.project.patterns import absolute_patterns, is_listed
from assay.workflows.project.tree import has_modelfile, is_environment, is_never_source
from assay.workflows.workers import watch
from assay.workflows.workers.branch_changes import BranchChanges
from assay.workflows.workers.built_files import source_of
from assay.workflows.workers.watch.layout import LAYOUT_FILE, SITE_FOLDER, Layout

_PREFIX = "assay-baseline-"
_LOCK = "lock"
_LFS_POINTER = b"version https://git-lfs"
_LARGEST_COPY = 64 << 20
_ALL_COPIES = 1 << 30


class Worktree(NamedTuple):
    layout: Layout
    changes: BranchChanges
    made: Collection[Path]
    """The ignored files that are in an ignored folder, or that the project's code wrote."""


@contextmanager
def checked_out(
    repository: Path, commit: str, root: Path, settings: Settings, written: Collection[Path] = ()
) -> Iterator[Worktree]:
    """A temporary checkout. The user's repository keeps no trace of it, however this ends.

    `written` has the files that the project's code was seen to write.
    """
    remove_abandoned()
    scratch = Path(tempfile.mkdtemp(prefix=_PREFIX)).resolve()
    try:
        with FileLock(scratch / _LOCK):
            worktree = scratch.joinpath("tree", *(repository.parts[1:] or ["repository"]))
            checkout = _Checkout(repository, worktree)
            checkout.add(Path(), commit)
            unrelated = absolute_patterns(root, settings.unrelated_files)
            tracked, untracked = (
                [name for name in names if not is_listed(repository / name, unrelated)]
                for names in (checkout.changed, checkout.untracked)
            )
            changes = BranchChanges(repository, worktree, commit, tracked, untracked)
            checkout.copy_ignored(changes, absolute_patterns(root, settings.shared_files), written)
            for change in changes.tracked:
                change.forget_reads()
            _link_neighbours(repository, worktree)
            # Assay and its packages may be kept in the repository, and are not the application.
            tools = [
                Path(__file__).parents[2],
                Path(sys.prefix),
                Path(sys.base_prefix),
                scratch / SITE_FOLDER,
            ]
            tools = [
                path.resolve() for path in tools if not repository.is_relative_to(path.resolve())
            ]
            facts = {
                "repository": str(repository),
                "worktree": str(worktree),
                "changed": sorted(checkout.changed | checkout.untracked),
                "untracked": sorted(checkout.untracked),
                "built": checkout.built,
                "maybe_built": checkout.maybe_built,
                "other_checkouts": _other_checkouts(repository),
                "shared": [*map(str, (*tools, *checkout.environments))],
                "has_modelfile": has_modelfile(repository),
                "shared_services": settings.shared_services,
            }
            (scratch / LAYOUT_FILE).write_text(json.dumps(facts))
            site = scratch / SITE_FOLDER
            shutil.copytree(Path(watch.__file__).parent, site / watch.PACKAGE_ALIAS)
            (site / "sitecustomize.py").write_text(watch.SITECUSTOMIZE)
            yield Worktree(Layout(scratch), changes, checkout.made)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def remove_abandoned() -> None:
    """Remove the checkouts of processes that were killed. A lock ends with its process."""
    for tree in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/tree"):
        with suppress(Timeout, OSError), FileLock(tree.with_name(_LOCK), blocking=False):
            shutil.rmtree(tree.parent, ignore_errors=True)


class _Checkout:
    """Fills the worktree, and notes how the user's tree differs from it."""

    def __init__(self, repository: Path, worktree: Path) -> None:
        self._repository = repository
        self._worktree = worktree
        self._ignored: list[Path] = []
        self._room = _ALL_COPIES
        self.changed: set[str] = set()
        self.untracked: set[str] = set()
        self.built: dict[str, str] = {}
        self.maybe_built: list[str] = []
        self.made: set[Path] = set()
        self.environments: list[Path] = []

    def add(self, folder: Path, commit: str) -> None:
        """Check out the repository, or the submodule in `folder`, with its own submodules."""
        new, old = self._repository / folder, self._worktree / folder
        self._clone(new, old, commit)

        def names(*arguments: str) -> list[Path]:
            return [folder / name for name in git_names(new, *arguments)]

        self.changed.update(str(folder / name) for name in changed_between(new, commit))
        others = ("ls-files", "--others", "--exclude-standard")
        self.untracked.update(str(name) for name in names(*others) if not is_never_source(name))
        for made in names(*others, "--directory"):
            if _is_empty(self._repository / made) and not os.path.lexists(self._worktree / made):
                with suppress(NotADirectoryError):
                    (self._worktree / made).mkdir(parents=True)
        self._ignored += names(*others, "--ignored", "--directory")
        entries = git_names(old, "ls-files", "--stage")
        if any(entry.endswith(".gitattributes") for entry in entries):
            for name in git_names(old, "ls-files", "--", ":(exclude,attr:!filter)"):
                self._filter(folder, name, commit)
        for entry in entries:
            details, _, name = entry.partition("\t")
            mode, object, _ = details.split()
            if mode == LINK and (old / name).is_symlink():
                self._link(folder / name, (old / name).readlink())
            elif mode == SUBMODULE and not _is_empty(new / name):
                try:
                    self.add(folder / name, object)
                except GitError as error:
                    raise BaselineError(
                        f"The merge-base needs the submodule {folder / name} at {object[:10]}, "
                        "which is not here. Fetch it with `git submodule foreach git fetch`, or "
                        f"run the eval on the merge-base and store the result. {error}"
                    ) from error

    def _filter(self, folder: Path, name: str, commit: str) -> None:
        """A filter, such as that of LFS, has its files and its remote in the user's repository."""
        new, old = self._repository / folder / name, self._worktree / folder / name
        if old.is_symlink() or not old.is_file():
            return
        if str(folder / name) not in self.changed:
            if new.is_file():
                old.unlink()
                self._copy(folder / name)
            return
        content = git(self._repository / folder, "cat-file", "--filters", f"{commit}:{name}")
        if content.startswith(_LFS_POINTER) and not _is_pointer(new):
            content = git(self._repository / folder, "lfs", "smudge", "--", name, given=content)
        old.write_bytes(content)

    def copy_ignored(
        self, changes: BranchChanges, shared: Collection[str], written: Collection[Path]
    ) -> None:
        """Copies, so that what the old code writes to a cache cannot reach this branch's run."""
        made_now = {file for file, at in written_before_imports.items() if not at}
        waiting, listed = list(self._ignored), set(self._ignored)
        # Installed packages are the same for both sides, as those of an environment are.
        installed = ["*/node_modules", "*.egg-info"]
        own_packages = [f"*/node_modules/{name}" for name in _node_packages(self._repository)]
        for name in waiting:
            new, old = self._repository / name, self._worktree / name
            if is_never_source(name) or (os.path.lexists(old) and not old.is_dir()):
                continue
            if _has_only(made_now, new):
                continue  # It was not here when this command began, so the old code makes its own.
            with suppress(FileNotFoundError, PermissionError):
                old.parent.mkdir(parents=True, exist_ok=True)
                if is_environment(new):
                    self.environments.append(new)
                    if not old.exists():
                        old.symlink_to(new)
                elif new.is_symlink():
                    self._link(name, new.readlink())
                elif new.is_dir():
                    old.mkdir(exist_ok=True)
                    waiting += [name / child.name for child in new.iterdir()]
                elif new.is_file() and not old.exists():
                    self._copy(name)
                    is_installed = is_listed(new, installed) and not is_listed(new, own_packages)
                    if is_installed or is_listed(new, shared):
                        continue
                    if is_made := new in written or not listed.isdisjoint(name.parents):
                        self.made.add(new)
                    if (source := source_of(new, changes, is_made=is_made)) and source.is_likely:
                        self.built[str(name)] = source.name
                    else:
                        self.maybe_built.append(str(name))
                    # The system moves this time when any program reads the file.
                    os.utime(old, ns=(0, new.stat().st_mtime_ns), follow_symlinks=False)

    def _copy(self, name: Path) -> None:
        new, old = self._repository / name, self._worktree / name
        if (size := new.stat().st_size) <= min(self._room, _LARGEST_COPY):
            self._room -= size
            shutil.copy2(new, old)
        else:
            old.symlink_to(new)

    def _link(self, name: Path, target: Path) -> None:
        """A link into the repository leads into the worktree, and any other where it did."""
        end = Path(os.path.normpath((self._repository / name).parent / target))
        if not end.is_relative_to(self._repository):
            end = end.resolve()
        if end.is_relative_to(self._repository):
            end = self._worktree / end.relative_to(self._repository)
        if (link := self._worktree / name).is_symlink() or not link.exists():
            link.unlink(missing_ok=True)
            link.symlink_to(end)

    @staticmethod
    def _clone(new: Path, old: Path, commit: str) -> None:
        """A repository that borrows the objects and settings of the user's, and has no hooks."""
        common = (new / git_text(new, "rev-parse", "--git-common-dir")).resolve()
        hashing = git_text(new, "rev-parse", "--show-object-format")
        git(new, "init", "--quiet", "--template=", f"--object-format={hashing}", str(old))
        own = old / ".git"
        (own / "objects/info/alternates").write_bytes(os.fsencode(common / "objects") + b"\n")
        for name in ("shallow", "packed-refs"):
            if (common / name).exists():
                shutil.copy(common / name, own / name)
        if (common / "refs/heads").is_dir():
            shutil.copytree(common / "refs", own / "refs", dirs_exist_ok=True)
        (own / "info").mkdir(exist_ok=True)
        (own / "info/attributes").write_text("* -filter\n")
        settings = {
            "include.path": common / "config",
            "core.hooksPath": own / "no-hooks",
            "core.sparseCheckout": "false",
            "submodule.recurse": "false",
        }
        options = [word for key, value in settings.items() for word in ("-c", f"{key}={value}")]
        git(old, *options, f"--work-tree={old}", "checkout", "--quiet", "--detach", commit)
        (own / "info/attributes").unlink()


def _is_empty(folder: Path) -> bool:
    return folder.is_dir() and not any(folder.iterdir())


def _is_pointer(file: Path) -> bool:
    with suppress(OSError), file.open("rb") as opened:
        return opened.read(len(_LFS_POINTER)) == _LFS_POINTER
    return False


def _has_only(files: set[Path], path: Path) -> bool:
    """Whether it is one of them, or a folder with no others."""
    is_among = any(file.is_relative_to(path) for file in files)
    return is_among and all(x in files for x in path.rglob("*") if x.is_file())


def _node_packages(repository: Path) -> Iterator[str]:
    """The names of the repository's own, whose copies in node_modules are builds."""
    for name in git_names(repository, "ls-files", "--", ":(glob)**/package.json"):
        with suppress(OSError, ValueError, LookupError, TypeError):
            yield str(json.loads((repository / name).read_bytes())["name"])


def _other_checkouts(repository: Path) -> list[str]:
    listing = git_text(repository, "worktree", "list", "--porcelain").splitlines()
    trees = (Path(line[9:]).resolve() for line in listing if line.startswith("worktree "))
    return [f"{tree}{os.sep}" for tree in trees if tree != repository]


def _link_neighbours(repository: Path, worktree: Path) -> None:
    """So that `../data`, or a search of the folders above for `.env`, leads where it did."""
    for folder, twin in zip(repository.parents, worktree.parents, strict=False):
        with suppress(OSError):
            for neighbour in folder.iterdir():
                if not (repository.is_relative_to(neighbour) or neighbour.name.startswith(_PREFIX)):
                    (twin / neighbour.name).symlink_to(neighbour)
