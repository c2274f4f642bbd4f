"""Finds what makes a comparison unfair from two records and git alone, with no eval to load."""

from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from assay.core.cases import has_hashed_id, label_hash
from assay.core.file_activity import TICK_NS
from assay.core.git import GitError, repository_of
from assay.core.results import Doubt
from assay.core.syntax import parse_source
from assay.datasets.sources import MemorySource
from assay.gate import Baseline
from assay.stores.record import Record
from assay.workflows.baselines.differences import changed_files
from assay.workflows.project.snapshot import uses_of
from assay.workflows.project.uses import SERVING


def with_cases_of_the_system(earlier: Baseline, baseline: Record, run: Record) -> Baseline:
    """With the cases that code dropped or relabelled, where the target changed and no eval did."""
    old, new = baseline.experiment, run.experiment
    is_made_in_code = new.dataset == MemorySource.name and new.origin == "run"
    has_moved = old.fingerprint.dataset_version != new.fingerprint.dataset_version
    is_other_system = old.fingerprint.graph_hash != new.fingerprint.graph_hash
    if not (is_made_in_code and has_moved and is_other_system and old.eval == new.eval):
        return earlier
    if not (files := _changed(baseline, run)) or any(_defines_evals(x, run) for x in files):
        return earlier
    then, now = ({case.id: label_hash(case) for case in side.cases()} for side in (baseline, run))
    gone = then.keys() - {*now, *earlier.archived, *earlier.unselected}
    # Editing a case that has no id renames it, and the gate compares those as groups.
    renamed = sorted(filter(has_hashed_id, gone))[: sum(map(has_hashed_id, now.keys() - then))]
    relabelled = [id for id, label in now.items() if then.get(id, label) != label]
    return replace(earlier, vanished=sorted(gone.difference(renamed)), relabelled=relabelled)


def doubts_of_servers(baseline: Record, run: Record) -> Iterator[Doubt]:
    """About one that runs the project's code, and that served both runs without a restart."""
    then, now = _servers(baseline), _servers(run)
    same = [x for x in sorted(then.keys() & now) if abs(then[x] - now[x]) < TICK_NS]
    if same and _changed(baseline, run):
        yield Doubt(
            f"The server at {same[0]} was not restarted between the runs, so it may have given "
            "both the same code. Restart it, and run the later one again."
        )


def _servers(run: Record) -> dict[str, int]:
    """When each was started."""
    notes = (note.split() for use, note in uses_of(run.folder) if use == SERVING)
    return {address: int(started) for started, address in notes}


def _changed(baseline: Record, run: Record) -> tuple[str, ...] | None:
    return changed_files(baseline.experiment.fingerprint, run.experiment.fingerprint, run.folder)


def _defines_evals(name: str, run: Record) -> bool:
    with suppress(GitError, OSError):
        file = repository_of(run.folder) / name
        return file.suffix == ".py" and parse_source(file.read_text(errors="replace")).defines_evals
    return False
