"""Finds the cases of unedited tests that vanished, or expect something else, with the system."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from assay.core.cases import Case, label_hash
from assay.core.experiments import Experiment
from assay.gate import Baseline
from assay.stores.record import Record
from assay.workflows.baselines.differences import changed_files


def with_moved_cases(
    baseline: Baseline,
    record: Record,
    run: Experiment,
    cases: Iterable[Case],
    root: Path,
    was_searched: Callable[[str], bool],
) -> Baseline:
    """The baseline, with what the application's code may have done to a session's `cases`."""
    changed = changed_files(record.experiment.fingerprint, run.fingerprint, root)
    if not changed or run.selection.get("cases") != record.experiment.selection.get("cases"):
        return baseline

    @cache
    def is_due(file: str) -> bool:
        """Whether this session looked for the file's tests, and they have not been edited."""
        if not was_searched(file):
            return False
        with suppress(OSError):
            text = (root / file).read_text(errors="replace")
            return not any(_belongs_to_tests(PurePosixPath(name), file, text) for name in changed)
        return False

    now = {case.id: label_hash(case) for case in cases}
    vanished: list[str] = []
    relabelled: list[str] = []
    for case in record.cases():
        label = now.get(case.id)
        if label != label_hash(case) and is_due(case.id.partition("::")[0]):
            (vanished if label is None else relabelled).append(case.id)
    # Editing a case that has no id renames it.
    arrived = len(now.keys() - record.roster.positions.keys())
    return replace(baseline, vanished=vanished[arrived:], relabelled=relabelled)


def _belongs_to_tests(changed: PurePosixPath, test: str, text: str) -> bool:
    """Whether it is the test's own file, or a helper or a dataset that it names."""
    if changed.suffix != ".py":
        return changed.parent.name == "datasets" or changed.name in text
    is_helper = changed.name == "conftest.py" or ("tests" in changed.parts and changed.stem in text)
    return is_helper or f"/{changed}".endswith(f"/{test}")
