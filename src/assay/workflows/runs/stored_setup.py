"""Finds a stored baseline that ran with another set-up, such as one that was not finished."""

import math
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from assay.core.arguments import option
from assay.core.git import GitError, git_grep
from assay.core.jsonform import digest
from assay.core.policy import is_git_reference
from assay.core.results import Doubt
from assay.stores.record import Record
from assay.workflows.baselines.variables import (
    current_variables,
    newly_set_variables,
    unexplained_variables,
)
from assay.workflows.project.snapshot import checked_out_at, paths_at_start, uses_of
from assay.workflows.project.tree import is_dependency_file, is_tools_folder, merged_already
from assay.workflows.project.uses import (
    ABSENT,
    COPIED,
    DOWN,
    INSTALLED,
    NODE_MODULES,
    SERVING,
    UNINSTALLED,
    UNSET,
)
from assay.workflows.runs.footprint import IF_UNRELATED, Footprint
from assay.workflows.runs.lifecycle import OpenRun


def note_other_setup(seen: Footprint) -> None:
    """Doubt the baseline for each difference that may have made it do worse."""
    run, stored, mine = seen.run, seen.stored, seen.run.experiment
    if lacked := lacked_by_baseline(seen):
        said = (
            f"It ran without {lacked}, which this run used. Now that the project is set up, run "
            "the eval again on the baseline's commit."
        )
        run.doubt_baseline([Doubt(said)])
    if stored.experiment.origin != "run-baseline":
        with suppress(GitError, OSError):
            found = chain(_branchs_code(seen), _branchs_setup(seen))
            run.doubt_baseline(map(Doubt, islice(found, 1)))
    if is_git_reference(mine.rules.baseline):
        with suppress(GitError):
            run.doubt_baseline(map(Doubt, islice(_merged_changes(seen), 1)))
        if not mine.runs_baseline:
            _note_other_variables(run, stored)


def _merged_changes(seen: Footprint) -> Iterator[str]:
    """What the base branch has gained already would offset this one's own loss."""
    reference = str(seen.run.experiment.rules.baseline)
    for name in merged_already(seen.top, reference, str(seen.commit)) if seen.edits else ():
        if name in seen.edits and (name in seen.used or seen.is_command):
            yield (
                f"It lacks a change to {seen.shown(name)} that both this branch and its base have, "
                "as after a squash or a cherry-pick. Merge the base branch in, or rebase on it."
            )


def _branchs_code(seen: Footprint) -> Iterator[str]:
    """Switching to the merge-base leaves what was installed or started from the branch in place."""
    again = "from the baseline's commit, and run the eval there again."
    switched = checked_out_at(seen.stored.folder) or math.inf

    def is_branchs(began: str) -> bool:
        return int(began) <= switched and seen.checkouts.was_on_branch(int(began))

    for kind, note in uses_of(seen.stored.folder) if seen.edits and not seen.lacks_commit else ():
        began, _, name = note.partition(" ")
        if kind == COPIED and note in seen.edits:
            yield f"It imported another version of {seen.shown(note)}. Install the project {again}"
        elif kind == SERVING and is_branchs(began):
            yield f"Its server at {name} was started on this branch. Start that {again}"
        elif kind == NODE_MODULES and seen.is_command:
            lists = (x for x in seen.edits if Path(x).parent == Path(name).parent)
            if any(map(is_dependency_file, lists)) and is_branchs(began):
                yield f"Its {seen.shown(name)} was installed on this branch. Install that {again}"


def _branchs_setup(seen: Footprint) -> Iterator[str]:
    """Switching to the merge-base leaves the branch's packages and variables in place."""
    if seen.lacks_commit or not (files := [x for x in seen.edits if not x.endswith(".md")]):
        return
    from assay.workflows.workers.changed_packages import installed_as
    from assay.workflows.workers.changed_variables import replaced_settings

    def said(name: str, file: str) -> str:
        return (
            f"It ran with the {name} that this branch gives in {seen.shown(file)}. Go back to "
            f"the baseline's own, and run the eval again on its commit. {IF_UNRELATED}"
        )

    had = dict(uses_of(seen.stored.folder)).get(INSTALLED, "").split()
    for file in filter(is_dependency_file, files):
        packages = installed_as(seen.new_text(file), seen.old_content(file), had)
        yield from (said(package, file) for package in packages)
    then = seen.stored.experiment.fingerprint.variables
    same = {x: value for x, value in current_variables().items() if then.get(x) == digest(value)}
    # A default in the code that moves to what a variable has long been is no change.
    others = [file for file in files if not file.endswith(".py")] if same else []
    for file, _, name in replaced_settings(others, seen.new_text, seen.old_content, {"": same}):
        yield said(name, file)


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


def lacked_by_baseline(seen: Footprint) -> str | None:
    """Something that this run used, and that is not the branch's own addition."""
    with suppress(GitError, OSError):
        if seen.commit and (notes := uses_of(seen.stored.folder)):
            kinds = (_packages, _tracked_files, _ignored_files, _servers)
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
    commit = str(seen.commit)
    written = (name for use, name in seen.uses if use == "write")
    known = {seen.ignored_as(name) for name in (*listed, *written, *(name for _, name in notes))}
    read = {seen.ignored_as(name) for name in seen.used if _has_content(seen.top / name)}
    for entry in sorted(filter(None, read - known)):
        path = seen.top / entry
        is_exempt = path.name.startswith(".env") or is_tools_folder(path) or seen.is_shared(entry)
        if not is_exempt and git_grep(seen.top, "-Fw", "-e", path.stem, commit, "--", "*.py"):
            yield seen.shown(entry)


def _servers(seen: Footprint, notes: list[tuple[str, str]]) -> Iterator[str]:
    for kind, address in notes:
        if kind == DOWN and ("server", address) in seen.uses:
            from assay.workflows.runs.own_servers import is_up

            if is_up(address):
                yield f"the server at {address}"


def _has_content(file: Path) -> bool:
    return file.is_file() and file.stat().st_size > 0
