"""Finds a stored baseline that ran with another set-up, such as one that was not finished."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from assay.core.arguments import option
from assay.core.git import GitError, git
from assay.core.policy import is_git_reference
from assay.core.results import Doubt
from assay.stores.record import Record
from assay.workflows.baselines.variables import newly_set_variables, unexplained_variables
from assay.workflows.project.snapshot import paths_at_start, uses_of
from assay.workflows.project.tree import is_dependency_file, is_tools_folder
from assay.workflows.project.uses import ABSENT, UNINSTALLED, UNSET
from assay.workflows.runs.footprint import Footprint
from assay.workflows.runs.lifecycle import OpenRun


def note_other_setup(run: OpenRun) -> None:
    """Doubt the baseline for each difference that may have made it do worse."""
    if lacked := lacked_by_baseline(run):
        said = (
            f"It ran without {lacked}, which this run used. Now that the project is set up, run "
            "the eval again on the baseline's commit."
        )
        run.doubt_baseline([Doubt(said)])
    stored, mine = run.chosen.record, run.experiment
    if stored is not None and is_git_reference(mine.rules.baseline) and not mine.runs_baseline:
        _note_other_variables(run, stored)


def _note_other_variables(run: OpenRun, stored: Record) -> None:
    """One that is now unset may have been a trial of the very change that the branch makes."""
    mine, theirs, root = run.experiment, stored.experiment.fingerprint, run.context.project.root
    newly_set = newly_set_variables(theirs, mine.fingerprint, root)
    fix = f"Run the merge-base with today's, as {option('run_baseline', True)} does."
    if mine.origin == "pytest":  # Another session may have loaded other code, which names others.
        newly_set = [name for name in newly_set if (UNSET, name) in uses_of(stored.folder)]
        fix = "Run the tests on the merge-base with today's."
    for name in newly_set:
        run.doubt_baseline([Doubt(f"It ran without {name}, which is set now. {fix}")])
    for name, is_set in unexplained_variables(theirs, root).items():
        if is_set:
            run.warnings.append(f"The baseline ran with another value of {name}.")
        else:
            run.doubt_baseline([Doubt(f"It ran with {name} set, and this run did not. {fix}")])


def lacked_by_baseline(run: OpenRun) -> str | None:
    """Something that this run used, and that is not the branch's own addition."""
    if (stored := run.chosen.record) is not None:
        seen = Footprint(run, stored)
        with suppress(GitError, OSError):
            if seen.commit and (notes := uses_of(stored.folder)):
                kinds = (_packages, _tracked_files, _ignored_files)
                return next((name for kind in kinds for name in kind(seen, notes)), None)
    return None


def _packages(seen: Footprint, notes: list[tuple[str, str]]) -> Iterator[str]:
    for name in (name for kind, name in notes if kind == UNINSTALLED and sys.modules.get(name)):
        if not any(_may_bring(seen, file, name) for file in seen.changed):
            yield f"the module {name}"


def _may_bring(seen: Footprint, file: str, module: str) -> bool:
    return module in Path(file).with_suffix("").parts or (
        is_dependency_file(file) and file in seen.edits
    )


def _tracked_files(seen: Footprint, notes: list[tuple[str, str]]) -> Iterator[str]:
    absent = {name for kind, name in notes if kind == ABSENT}
    for name in map(Path, sorted(seen.used) if absent else ()):
        yield from (seen.shown(str(x)) for x in (name, *name.parents) if x.as_posix() in absent)


def _ignored_files(seen: Footprint, notes: list[tuple[str, str]]) -> Iterator[str]:
    """A build's parts may have other names each time, so only whole ignored entries count."""
    if (listed := paths_at_start(seen.stored.folder)) is None:
        return
    written = (name for use, name in seen.uses if use == "write")
    known = {seen.ignored_as(name) for name in (*listed, *written, *(name for _, name in notes))}
    read = {seen.ignored_as(name) for name in seen.used if _has_content(seen.top / name)}
    for entry in sorted(filter(None, read - known)):
        path = seen.top / entry
        is_exempt = path.name.startswith(".env") or is_tools_folder(path) or seen.is_shared(entry)
        if not is_exempt and _old_code_names(seen, path.stem):
            yield seen.shown(entry)


def _has_content(file: Path) -> bool:
    return file.is_file() and file.stat().st_size > 0


def _old_code_names(seen: Footprint, word: str) -> bool:
    with suppress(GitError):  # It fails where it finds nothing.
        git(seen.top, "grep", "-qFw", "-e", word, str(seen.commit), "--", "*.py")
        return True
    return False
