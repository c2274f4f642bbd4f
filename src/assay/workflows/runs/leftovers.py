"""Finds a cache or an index that an earlier run left in the project and this run only read.

It holds the work of the code as it was then, so what this run changed may not have been tested.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from assay.core.experiments import Experiment
from assay.core.results import Doubt
from assay.core.sources import portable_path
from assay.workflows.project.patterns import absolute_patterns, is_listed
from assay.workflows.project.snapshot import SNAPSHOT_FILE, USES_FILE, files_used
from assay.workflows.runs.lifecycle import OpenRun
from assay.workflows.runs.same_tree import recent_records


def doubts_of_leftovers(run: OpenRun) -> Iterator[Doubt]:
    """Call it once the planned trials have run."""
    project, mine, stored = run.context.project, run.experiment, run.chosen.record
    if stored is None:
        return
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
                        blocks=_called_a_model(stored.experiment)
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


def _called_a_model(run: Experiment) -> bool:
    return bool(run.cost.system.calls)
