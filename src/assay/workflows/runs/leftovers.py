"""Finds older work that this run used in place of today's code, which then went untested.

That is a cache or an index which an earlier run left, or an installed copy that is out of date.
"""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from assay.core.experiments import Experiment
from assay.core.git import GitError, git, git_names, git_text
from assay.core.results import Doubt
from assay.core.sources import is_installed, portable_path
from assay.workflows.project.patterns import absolute_patterns, is_listed
from assay.workflows.project.snapshot import SNAPSHOT_FILE, USES_FILE, files_used
from assay.workflows.runs.lifecycle import OpenRun
from assay.workflows.runs.same_tree import recent_records


def doubts_of_leftovers(run: OpenRun) -> Iterator[Doubt]:
    """Call it once the planned trials have run."""
    if (stored := run.chosen.record) is not None:
        yield from _stale_copies(run.spec.tree.top, stored.experiment.fingerprint.code_version)
        yield from _caches(run, stored.experiment)


def _stale_copies(top: Path | None, commit: str | None) -> Iterator[Doubt]:
    if top is None or commit is None:
        return
    with suppress(GitError, OSError):
        for name in git_names(top, "diff", "--name-only", "--diff-filter=M", commit, "--", "*.py"):
            parts = Path(name.removesuffix(".py").removesuffix("/__init__")).parts
            for start in range(len(parts)):
                module = sys.modules.get(".".join(parts[start:]))
                file = getattr(module, "__dict__", {}).get("__file__") or ""
                if is_installed(file) and _is_older_version(Path(file), top, name):
                    yield Doubt(
                        f"This run imported {file}, and not the changed {name}. Install the "
                        "project again, or with `pip install -e`.",
                        blocks=True,
                    )
                    return


def _is_older_version(copy: Path, top: Path, name: str) -> bool:
    """A library's module of the same name has a content that git has never seen."""
    if copy.read_bytes() == (top / name).read_bytes() or not copy.stat().st_size:
        return False
    with suppress(GitError):
        git(top, "cat-file", "-e", git_text(top, "hash-object", "--", str(copy)))
        return True
    return False


def _caches(run: OpenRun, baseline: Experiment) -> Iterator[Doubt]:
    project, mine = run.context.project, run.experiment
    folder, top = run.context.catalog.folder(mine.eval, mine.run_id), run.spec.tree.top
    shared = absolute_patterns(project.root, project.settings.shared_files)
    with suppress(OSError):
        began = (folder / SNAPSHOT_FILE).stat().st_mtime_ns
        uses = set(files_used(folder))
        read = {name for use, name in uses if use in ("read", "database")}
        read -= {name for use, name in uses if use == "write"}
        for record in reversed(recent_records(project)) if read else ():
            for name in sorted(read & _written_by(record)) if record != folder else ():
                file = (top or project.root) / name
                if not is_listed(file, shared) and _was_left_by(record, file, began):
                    yield Doubt(
                        f"This run read {portable_path(file, project.root)}, which run "
                        f"{record.name} wrote, so it may have used the work of older code. Delete "
                        "it before a run. If no change to the project can alter it, list it or "
                        "its folder in assay.toml's shared_files.",
                        blocks=bool(baseline.cost.system.calls)
                        and not run.tally.spending.cost.system.calls,
                    )
                    return


def _written_by(record: Path) -> set[str]:
    with suppress(OSError):
        return {name for use, name in files_used(record) if use in ("write", "database")}
    return set()


def _was_left_by(record: Path, file: Path, began: int) -> bool:
    """Whether the file was last written while that run went on."""
    with suppress(OSError):
        first, last = ((record / name).stat().st_mtime_ns for name in (SNAPSHOT_FILE, USES_FILE))
        status = file.stat()
        return status.st_size > 0 and first <= status.st_mtime_ns <= min(last + 10**9, began)
    return False
