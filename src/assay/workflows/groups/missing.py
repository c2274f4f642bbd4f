"""Finds the evals that the merge-base has, and that a run of every eval no longer came upon."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from assay.config import Project
from assay.core.errors import BaselineError
from assay.core.experiments import Experiment
from assay.core.git import GitError, git_names, git_text
from assay.core.groups import Refusal
from assay.core.policy import is_git_reference
from assay.core.results import ROUNDING
from assay.core.sources import project_modules
from assay.core.syntax import parse_source
from assay.core.tally import Tally
from assay.gate.limits import tolerance_of_pass
from assay.gate.rules import pair_cases
from assay.workflows.catalog.acceptance import last_acceptance
from assay.workflows.catalog.current import is_usable
from assay.workflows.catalog.run import Run
from assay.workflows.catalog.run_catalog import RunCatalog

_COMMENT = re.compile(r"#.*")
_WORD = re.compile(r"[^\W_]+")


def missing_evals(
    catalog: RunCatalog, found: Collection[str], runs: Iterable[Run]
) -> tuple[list[str], list[Refusal]]:
    """The names of those that were removed, and a refusal for each that may have been lost.

    One that was matched as a rename is neither.
    """
    baselines = [
        run.baseline.experiment
        for run in runs
        if run.baseline is not None and is_git_reference(run.experiment.rules.baseline)
    ]
    own = [run.own_eval for run in baselines if run.own_eval]
    before = {name for one in own for name in one.evals} or set(_stored_beside(catalog, baselines))
    former = {one.former_name for one in own if one.former_name}.difference(found)
    renamed = (name for name in former if not _file_defining(catalog.project.root, name))
    missing = sorted(before.difference(found, renamed))
    if not (missing and (commit := baselines[0].fingerprint.code_version)):
        return missing, []
    causes = {name: _why_lost(catalog.project.root, commit, name, found) for name in missing}
    lost = [Refusal(name, why, BaselineError.exit_code) for name, why in causes.items() if why]
    return [name for name in missing if not causes[name]], lost


def renamed_below_latest(
    catalog: RunCatalog, found: Collection[str], runs: Iterable[Run], family: str | None = None
) -> Iterator[Refusal]:
    """The new evals that have the cases of one that is gone, if all their variants do worse.

    With `family`, only that eval and its variants are known to be gone if they were not `found`.
    """
    following = [x for x in runs if x.experiment.rules.baseline == "latest"]
    gone = (x.name for x in catalog.project.runs_dir.glob("[!.]*") if x.name not in found)
    for name in sorted(gone) if following else ():
        is_known = family in (None, name) or name.startswith(f"{family}--")
        if not (last := is_known and next(filter(_has_a_place, catalog.local(name)), None)):
            continue
        heirs = [run for run in following if _began_after(catalog, run.experiment, last)]
        if not heirs:
            continue
        earlier = catalog.record_of(last)
        drops = [(x.experiment, by) for x in heirs if (by := _drop(earlier.tally, x)) is not None]
        level = {_family(run) for run, drop in drops if not drop}
        for run, drop in (each for each in drops if _family(each[0]) not in level):
            reason = (
                f"It has the cases of {name!r}, which is gone, and passes {drop * 100:.1f} points "
                f"fewer than run {last.run_id} of that. If that is meant, run `assay accept "
                f"{run.run_id}`."
            )
            if last_acceptance(catalog, run.eval) is None:
                yield Refusal(run.eval, reason, BaselineError.exit_code)


def only_eval_below_latest(project: Project, runs: Collection[Run]) -> list[Refusal]:
    """For the runs of a project's only eval, so that any other is gone."""
    with RunCatalog(project) as catalog:
        return list(renamed_below_latest(catalog, [run.experiment.eval for run in runs], runs))


def _has_a_place(run: Experiment) -> bool:
    """A variant that an option made is only a trial."""
    return is_usable(run) and not (run.group and run.group.is_chosen)


def _family(run: Experiment) -> str:
    return run.variant.of if run.variant else run.eval


def _began_after(catalog: RunCatalog, run: Experiment, last: Experiment) -> bool:
    """Whether its eval was never run before that run, or in one command with it."""
    own = list(catalog.local(run.eval))
    is_beside = last.group and any(x.group and x.group.id == last.group.id for x in own)
    return _has_a_place(run) and not is_beside and all(x.started_at > last.started_at for x in own)


def _drop(earlier: Tally, run: Run) -> float | None:
    """0 within the tolerance, and None unless at least half of the earlier cases pair."""
    from assay.gate.columns import case_shares

    pairing = pair_cases(run.record.roster, earlier)
    if 2 * len(pairing.here) < len(earlier.roster):
        return None
    before = float(case_shares(earlier, "pass")[pairing.there].mean())
    drop = before - float(case_shares(run.record.tally, "pass")[pairing.here].mean())
    return drop if drop > tolerance_of_pass(run.experiment.rules, before) + ROUNDING else 0


def _why_lost(root: Path, commit: str, name: str, found: Collection[str]) -> str | None:
    """An eval is removed on purpose by editing a file that defined evals, so that none has it."""
    gone = "The merge-base has this eval, and it was not found here"
    if file := _file_defining(root, name):
        return (
            f"{gone}, though {file} still defines it. Make it a global of an evals module that is "
            "read, or delete it."
        )
    loaded = {scope.get("__file__") for _, scope in project_modules()}
    for path in sorted(root.glob("evals/*/**/*.py")):
        if str(path) not in loaded and parse_source(path.read_text(errors="replace")).defines_evals:
            return (
                f"{gone}, and {path.relative_to(root)} is not read. Import it from a module that "
                "is directly in evals/, or move it out of that folder."
            )
    entries = iter(git_names(root, "diff", "--name-status", "--relative", "-M", commit, "*.py"))
    for status, file in zip(entries, entries, strict=False):
        path = root / (next(entries) if status.startswith("R") else file)
        with suppress(GitError):
            old = git_text(root, "show", f"{commit}:./{file}")
            new = path.read_text(errors="replace") if path.exists() else ""
            if _may_define(old, name) and (not new or _is_taken_out(name, old, new, found)):
                return None
    return (
        f"{gone}, though no edit to its module removes it. See what dropped it. If that is meant, "
        "name it in a comment there."
    )


def _file_defining(root: Path, name: str) -> str | None:
    for file in git_names(root, "ls-files", "--cached", "--others", "--exclude-standard", "*.py"):
        with suppress(OSError):
            if name in (text := (root / file).read_text(errors="replace")):
                names = parse_source(text).eval_arguments(0, "name")
                if any(getattr(given, "value", None) == name for given in names):
                    return file
    return None


def _may_define(source: str, name: str) -> bool:
    """It does unless it spells out the names of its evals, and this is none of them."""
    parsed = parse_source(source)
    names = [getattr(given, "value", None) for given in parsed.eval_arguments(0, "name")]
    is_spelt_out = bool(names) and all(isinstance(given, str) for given in names)
    is_named = any(name == given or name.startswith(f"{given}--") for given in names)
    return parsed.defines_evals and (is_named or not is_spelt_out)


def _is_taken_out(name: str, old: str, new: str, found: Collection[str]) -> bool:
    """Whether an edit names it in a comment, or drops a word that sets it apart from the rest."""
    texts = (old, new, name, " ".join(found))
    before, after, own, others = (Counter(_WORD.findall(text.lower())) for text in texts)
    telling = own.keys() - others.keys() or own.keys()
    then, now = ("".join(_COMMENT.findall(text)).count(name) for text in (old, new))
    return now > then or new.count(name) < old.count(name) or not telling.isdisjoint(before - after)


def _stored_beside(catalog: RunCatalog, baselines: Iterable[Experiment]) -> Iterator[str]:
    """The evals that were run on a clean tree at the commits of these runs."""
    for commit in filter(None, {run.fingerprint.code_version for run in baselines}):
        for run in catalog.own_runs(None, commit):
            if run.origin == "run" and run.fingerprint.version_dirty is False:
                yield _family(run)
                if not (run.group and run.group.is_chosen):
                    yield run.eval
