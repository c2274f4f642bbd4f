"""Finds the cases that went from one eval to another, so that neither comparison covers them."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from assay.core.cases import without_checks
from assay.core.errors import BaselineError
from assay.core.git import GitError, git_grep, repository_of
from assay.core.groups import Refusal
from assay.core.results import ROUNDING
from assay.core.text import counted
from assay.gate.limits import tolerance_of_pass
from assay.stores.record import Record
from assay.workflows.baselines.differences import changed_files
from assay.workflows.baselines.search import NEW_EVAL
from assay.workflows.catalog.run import Run
from assay.workflows.project.snapshot import uses_of
from assay.workflows.runs.footprint import defines_evals


def moved_without_baseline(runs: Collection[Run]) -> Iterator[Refusal]:
    """The new evals that took cases from another."""
    new = [run for run in runs if NEW_EVAL in run.experiment.caveats]
    for run in runs if new else ():
        left = _cases_left(run)
        for taker in new:
            if moved := left.intersection(taker.record.roster.ids):
                reason = (
                    f"It took {counted(len(moved), 'case')} from {run.experiment.eval!r}, and "
                    "has no baseline. Give it a target that the merge-base has, as graph="
                    '"module:name", or keep the cases in both for this change.'
                )
                yield Refusal(taker.experiment.eval, reason, BaselineError.exit_code)


def moved_and_failing(runs: Collection[Run], missing: Collection[str]) -> Iterator[Refusal]:
    """The evals that fail cases which another had. Any new one may come from a `missing` eval."""
    left: dict[tuple[str, str | None], tuple[str, float]] = {}
    for run in runs:
        if run.baseline is not None and (ids := _cases_left(run)):
            then, contents = _pass_shares(run.baseline), _contents(run.baseline)
            for id in ids:
                key, found = (id, contents.get(id)), (run.experiment.eval, then.get(id, 1.0))
                left[key] = max(left.get(key, found), found, key=lambda each: each[1])
    families = tuple(f"{x.experiment.eval.partition('--')[0]}--" for x in runs)
    gone = [name for name in missing if not f"{name}--".startswith(families)]
    unknown = (min(gone), 1.0) if gone else None
    for run in runs if left or gone else ():
        if run.gate.exit_code or not (run.baseline and _has_other_system(run, run.baseline, runs)):
            continue
        own, now = run.baseline.experiment.own_eval, _pass_shares(run.record)
        known = set(run.baseline.roster.ids).difference(own.borrowed if own else ())
        contents = _contents(run.record)
        moved = {
            id: was
            for id in sorted(now.keys() - known)
            if (was := left.get((id, contents[id])) or left.get((id, None), unknown))
        }
        lost = sum(then - now[id] for id, (_, then) in moved.items())
        if lost > tolerance_of_pass(run.experiment.rules, 1.0) * len(now) + ROUNDING:
            failing = [id for id, (_, then) in moved.items() if now[id] < then]
            reason = (
                f"It fails {counted(len(failing), 'case')} that {moved[failing[0]][0]!r} may have "
                f"passed, such as {failing[0]!r}. Move cases between evals in a change of their "
                "own, apart from the system's."
            )
            yield Refusal(run.experiment.eval, reason, BaselineError.exit_code)


def _cases_left(run: Run) -> set[str]:
    if run.baseline is None:
        return set()
    own = run.baseline.experiment.own_eval
    return {*run.baseline.roster.ids, *(own.unrun if own else ())}.difference(run.record.roster.ids)


def _contents(record: Record) -> dict[str, str]:
    return dict(zip(record.roster.ids, map(without_checks, record.roster.hashes), strict=True))


def _pass_shares(record: Record) -> dict[str, float]:
    from assay.gate.columns import case_shares

    shares = zip(record.roster.ids, case_shares(record.tally, "pass").tolist(), strict=True)
    return {id: share for id, share in shares if share == share}  # NaN where it was not run.


def _has_other_system(run: Run, baseline: Record, runs: Collection[Run]) -> bool:
    """Whether anything but datasets, unread prose and the modules of evals has changed."""
    then, now = baseline.experiment.fingerprint, run.experiment.fingerprint
    if (then.graph_hash, then.config_hash) != (now.graph_hash, now.config_hash):
        return True
    datasets = {Path(each.experiment.dataset).name for each in runs}

    def may_be_systems(top: Path, name: str) -> bool:
        file = top / name
        if file.suffix == ".md":
            is_named = git_grep(top, "-F", f"-e{file.name}", "--", ":!*.md", ":!*.toml")
            return bool(is_named) or ("read", name) in uses_of(run.record.folder)
        is_dataset = file.parent.name == "datasets" or file.name in datasets
        return file.exists() and not (is_dataset or defines_evals(file))

    with suppress(GitError, OSError):
        top = repository_of(run.record.folder)
        return any(
            may_be_systems(top, x) for x in changed_files(then, now, run.record.folder) or ()
        )
    return True
