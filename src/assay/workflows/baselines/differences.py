"""Works out what differs between two runs, apart from their results."""

from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from assay.core.experiments import Experiment, Fingerprint
from assay.core.git import GitError, changed_between
from assay.core.results import Changed, CheckChange, Differences
from assay.core.text import valid_text

MAX_FILES = 100

_Value = TypeVar("_Value")


def with_differences(run: Experiment, baseline: Experiment, root: Path) -> Experiment:
    """The run, with a comparison that says what differs. `root` is where git can be asked."""
    if run.comparison is None:
        return run
    old, new = baseline.fingerprint, run.fingerprint
    files = changed_files(old, new, root)
    own_checks = baseline.own_eval.checks if baseline.own_eval else None
    differences = Differences(
        commit=_changed(old.code_version, new.code_version),
        branch=_changed(old.branch, new.branch) if old.branch and new.branch else None,
        files=files and files[:MAX_FILES],
        file_count=len(files or ()),
        models=_changed(old.models, new.models),
        endpoints=None
        if old.endpoints is None or new.endpoints is None
        else _changed(old.endpoints, new.endpoints),
        checks=_changed_checks(own_checks or old.evaluators, new.evaluators),
    )
    return replace(run, comparison=replace(run.comparison, differences=differences))


def _changed(before: _Value, now: _Value) -> Changed[_Value] | None:
    return None if before == now else Changed(before, now)


def _changed_checks(old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, CheckChange]:
    return {
        name: "added" if name not in old else "removed" if name not in new else "changed"
        for name in {**new, **old}
        if old.get(name) != new.get(name)
    }


def changed_files(old: Fingerprint, new: Fingerprint, root: Path) -> tuple[str, ...] | None:
    """None where it cannot be known: outside git, or without a commit or a dirty tree's hashes."""
    if old.code_version is None or new.code_version is None:
        return None
    if any(each.version_dirty and each.uncommitted is None for each in (old, new)):
        return None
    before, now = old.uncommitted or {}, new.uncommitted or {}
    names = {*before, *now}
    if old.code_version != new.code_version:
        try:
            names.update(map(valid_text, changed_between(root, old.code_version, new.code_version)))
        except GitError:
            return None
    same = {name for name, _ in before.items() & now.items()}
    return tuple(sorted(names - same))
