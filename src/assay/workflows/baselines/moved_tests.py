"""Finds the cases of unedited tests that vanished, or expect something else, with the system."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, lru_cache, partial
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from assay.core.cases import Case, has_hashed_id, label_hash
from assay.core.data_flow import is_named_in, sources_of, strings_in
from assay.core.experiments import Experiment
from assay.core.git import git_grep
from assay.core.syntax import parse_source
from assay.core.trials import Trial
from assay.gate import Baseline
from assay.stores.record import Record
from assay.workflows.baselines.differences import changed_files

REFERENCES = "asserted_values"
"""The field of a case that holds its `ReferenceHashes`."""

ReferenceHashes = dict[str, list[str]]
"""For each value that a test's asserts read, hashes that all differ once it has been changed."""


def with_moved_cases(
    baseline: Baseline,
    record: Record,
    run: Experiment,
    cases: Iterable[Case],
    trials: Iterable[Trial],
    root: Path,
    was_searched: Callable[[str], bool],
) -> Baseline:
    """The baseline, with what the application's code may have done to a session's `cases`."""
    changed = changed_files(record.experiment.fingerprint, run.fingerprint, root)
    if not changed or run.selection.get("cases") != record.experiment.selection.get("cases"):
        return baseline

    now = {case.id: (label_hash(case), _references(case)) for case in cases}
    collected = {id.partition("::")[0] for id in now}
    is_only_tests = all(_is_of_tests(PurePosixPath(x)) for x in changed if x.endswith(".py"))

    is_applications = cache(partial(_is_named_by_application, root=root))

    @cache
    def text_of(file: str) -> str:
        with suppress(OSError):
            return (root / file).read_text(errors="replace")
        return ""

    @cache
    def is_due(file: str, test: str) -> bool:
        """Whether this session looked for the test, and it has not been edited or removed."""
        if not was_searched(file):
            return False
        if not (text := text_of(file)):
            moved = (x for x in changed if x.endswith(".py") and x not in collected)
            texts = map(text_of, filter(was_searched, moved))
            return any(f"def {test}(" in other and "run_case" in other for other in texts)
        if len(re.findall(rf"(?m)^(?:async )?def {re.escape(test)}\(", text)) > 1:
            return True  # Python keeps only the last of that name.
        return not any(belongs_to_test(PurePosixPath(name), file, text) for name in changed)

    def belongs_to_test(name: PurePosixPath, file: str, text: str) -> bool:
        if name.suffix != ".py":
            conftests = (text_of(str(folder / "conftest.py")) for folder in Path(file).parents)
            both = "\n".join((*conftests, text))
            is_named = name.name in text or is_named_in(name, _given_by_fixtures(both, text))
            is_named = is_named and not is_applications(name.name)
            is_named = is_named and not is_named_in(name, _given_to_targets(both))
            return name.parent.name == "datasets" or is_named
        is_helper = "tests" in name.parts and name.stem in text
        return (
            is_helper
            or f"/{name}".endswith(f"/{file}")
            or (name.name == "conftest.py" and is_only_tests)
        )

    unchecked = _lost_checks(record.trials(), trials)
    vanished: list[str] = []
    relabelled: list[str] = []
    for case in record.cases():
        label, references = now.get(case.id, (None, {}))
        is_moved = label != label_hash(case) or any(
            set(hashes).isdisjoint(references.get(name, hashes))
            for name, hashes in _references(case).items()
        )
        file, *_, test = case.id.partition("[")[0].split("::")
        if (is_moved or case.id in unchecked) and is_due(file, test):
            (vanished if label is None else relabelled).append(case.id)
    # Editing a case that has no id renames it.
    arrived = len(now.keys() - record.roster.positions.keys())
    return replace(baseline, vanished=vanished[arrived:], relabelled=relabelled)


@lru_cache(maxsize=8)
def _given_by_fixtures(source: str, test_file: str) -> set[str]:
    """The strings that go into the functions which the test's file names."""
    tree, words = parse_source(source).tree, set(re.findall(r"\w+", test_file))
    return strings_in(sources_of((x for x in tree.body if getattr(x, "name", "") in words), tree))


def _given_to_targets(test_file: str) -> set[str]:
    """The strings that its tests build their targets from, some of which name files."""
    source = parse_source(test_file)
    targets = (x for call in ("run_case", "sync") for x in source.arguments(call, 0, "graph"))
    return strings_in(sources_of(targets, source.tree))


def _references(case: Case) -> ReferenceHashes:
    found = (case.extra or {}).get(REFERENCES)
    return found if isinstance(found, dict) else {}


def _lost_checks(old: Iterable[Trial], new: Iterable[Trial]) -> set[str]:
    """The tests that gave `run_case` other checks, and fewer."""
    now = {trial.case: (trial.case_hash, len(trial.checks)) for trial in new if trial.checks}
    return {
        trial.case
        for trial in old
        if (found := now.get(trial.case)) and found[0] != trial.case_hash
        if found[1] < sum(verdict.status != "skip" for verdict in trial.checks.values())
    }


def possibly_renamed(old: Iterable[Case], new: Iterable[Case]) -> set[str]:
    """The tests of one side only, less those whose case has an id of its own that the other lacks.

    pytest names a test by its parameters, so an edit to those makes it look like another.
    """
    before, after = (
        {case.id: str((case.extra or {}).get("dataset_case") or "") for case in side}
        for side in (old, new)
    )
    gone, come = (
        {id: a[id] for id in a.keys() - b.keys()} for a, b in ((before, after), (after, before))
    )
    shared = {"", *set(gone.values()).intersection(come.values())}
    return {id for id, own in (gone | come).items() if own in shared or has_hashed_id(own)}


def _is_of_tests(file: PurePosixPath) -> bool:
    return "tests" in file.parts or file.stem == "conftest" or "test" in file.stem.split("_")


def _is_named_by_application(name: str, root: Path) -> bool:
    naming = git_grep(root, "-F", f"-e{name}", "--", "*.py")
    return not all(_is_of_tests(PurePosixPath(file)) for file in naming)
