"""What the merge-base's eval has of its own: its versions of the cases, and its checks."""

import pickle
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from msgspec import UNSET, Struct
from msgspec.structs import replace

from assay.core.attachments import attachments_in, offer
from assay.core.cases import Case, case_content, content_hash, has_hashed_id, without_checks
from assay.core.errors import AssayError, DatasetError
from assay.core.jsonform import canonical, digest, to_json
from assay.core.policy import Gate
from assay.evaluators.adapt import name_evaluators
from assay.evaluators.case_checks import case_evaluators, kinds_in
from assay.evaluators.evaluator import Evaluator
from assay.gate.groups import Groups
from assay.workflows.project.definition import EvalDefinition
from assay.workflows.workers.watch.layout import Layout

_FILE = "old-eval"


class BranchEval(Struct, frozen=True):
    """What the old process is told of this branch's eval."""

    groups: Groups
    contents: frozenset[str]
    """The hashes of the run's cases, without their checks."""
    selection: dict[str, Any]
    ignores_dataset: bool
    """Whether git does, so that the checkout has only a copy of the branch's."""
    suspect: frozenset[str]
    """The checks that use code of the system which this branch has changed."""
    sharing: frozenset[str]
    """Those that use any code of the system."""
    own_checks: dict[str, str]
    """The version of each check that is the user's code, other than judges that share none."""
    criteria: dict[str, str]
    """By id, the `criteria_of` each case that has one."""
    reads_rows: bool
    names: frozenset[str]
    """Those of all the branch's evals and variants."""


class OldEval(Struct):
    """What the old process finds. It is empty where the merge-base has no such eval."""

    has_cases: bool = False
    kept: set[str] = set()
    """Those of the branch's contents that it has too, under any id."""
    versions: dict[str, tuple[bytes | None, Case]] = {}
    """By id, each case that the branch edited or replaced: pickled, and in its JSON form."""
    lacking: list[str] = []
    """The ids of its selected cases that the run has in no version."""
    lacking_tags: dict[str, tuple[str, ...]] = {}
    rechecked: list[str] = []
    """The ids of those that the branch holds to other criteria."""
    regrouped: dict[str, str] = {}
    in_memory: bool = False
    files: dict[str, Path] = {}
    """Their attachments, by hash."""
    checks: dict[str, str] | None = None
    """Each check's version."""
    check_values: dict[str, str] = {}
    judge_models: dict[str, tuple[str, ...]] = {}
    name: str | None = None
    evals: tuple[str, ...] = ()
    """The names of all the evals there, even if this one is not among them."""
    is_new: bool = False
    """Whether the branch's eval has no counterpart there, and replaces none."""
    max_turns: int | None = None
    user_version: str | None = None
    concurrency: int | None = None
    gate: Gate | None = None
    scores_too: bool = False
    """Whether the process puts each output to some of its own checks."""

    def save(self, layout: Layout) -> None:
        with layout.looking():
            (layout.scratch / _FILE).write_bytes(pickle.dumps(self))

    @classmethod
    def load(cls, layout: Layout) -> Self:
        found: Self = pickle.loads((layout.scratch / _FILE).read_bytes())
        for sha256, path in found.files.items():
            offer(sha256, path, is_copy=False)
        return found

    def cases(self) -> Iterator[Case]:
        for pickled, case in self.versions.values():
            with suppress(Exception):  # A class may be gone, which leaves the JSON.
                case = pickle.loads(pickled or b"")
            yield case

    def keep(self, case: Case) -> None:
        pickled = None
        with suppress(Exception):
            pickled = pickle.dumps(case)
        parts = {name: getattr(case, name) for name in ("input", "expected", "extra", "checks")}
        as_json = {name: to_json(part) for name, part in parts.items() if part is not UNSET}
        self.versions[case.id] = pickled, replace(case, **as_json)
        self.files |= {x.sha256: x.path for x in attachments_in([case.input, case.expected])}


def read_old_eval(
    eval: EvalDefinition | None,
    evals: tuple[str, ...],
    branch: BranchEval,
    layout: Layout,
    max_turns: int | None,
) -> dict[str, Evaluator]:
    """In the old process, save an `OldEval`. Gives the checks that it is to run itself."""
    found, own = OldEval(evals=evals, max_turns=max_turns), {}
    if eval is not None:
        found.name, found.concurrency, found.gate = eval.name, eval.concurrency, eval.gate
        kinds: frozenset[str] = frozenset()
        try:
            if not branch.ignores_dataset and _has_own_cases(eval, layout):
                _read_cases(eval, branch, layout, found)
                kinds = kinds_in(eval.dataset.reading())
        except DatasetError as error:
            reason = f"Its own cases cannot be read, so it ran this branch's. {error}"
            layout.note("doubt", reason)
        with suppress(AssayError):
            checks = name_evaluators([*eval.evaluators, *case_evaluators(kinds)])
            own = {name: x for name, x in checks.items() if _is_needed(name, x, branch)}
            found.checks = {name: check.version for name, check in checks.items()}
            found.judge_models = {
                name: tuple(model.name for model in check.models)
                for name, check in checks.items()
                if check.models
            }
            found.check_values = {
                name: values
                for name in checks.keys() & branch.sharing
                if (values := getattr(checks[name], "version_with_values", None))
            }
    found.scores_too = bool(own)
    found.save(layout)
    return own


def own_inputs(eval: EvalDefinition | None) -> dict[tuple[str, str], Any]:
    """The inputs that the old code made, by each case's id and its hash without its checks."""
    with suppress(DatasetError):
        cases = eval.dataset.all_cases() if eval and eval.dataset.in_memory else ()
        return {(case.id, without_checks(case.case_hash)): case.input for case in cases}
    return {}


def criteria_of(case: Case, *, reads_rows: bool) -> str | None:
    """A hash of what checks may hold an output to, besides what the case expects."""
    fields = case.extra if reads_rows else None
    return digest([case.checks, to_json(fields)]) if case.checks or fields else None


def has_same_cases(eval: EvalDefinition, branch: BranchEval, layout: Layout) -> bool:
    """Whether at least half of the smaller set of cases is in the other."""
    with suppress(DatasetError):
        contents = {content for _, content in _contents(eval, branch, layout)}
        return 2 * len(contents & branch.contents) >= min(len(contents), len(branch.contents)) > 0
    return False


def _is_needed(name: str, check: Evaluator, branch: BranchEval) -> bool:
    """An unchanged check of the user's may read what the target did, which happened here."""
    return name in branch.suspect or branch.own_checks.get(name) == check.version


def _has_own_cases(eval: EvalDefinition, layout: Layout) -> bool:
    """A file that the commit does not hold is the branch's, or a copy of it."""
    with layout.looking():
        if (path := eval.dataset.path) is None:
            return True
        name = next(filter(None, layout.locate(str(path))), None)
        return name is not None and name not in layout.built and Path(layout.twin(name)).is_file()


def _contents(
    eval: EvalDefinition, branch: BranchEval, layout: Layout
) -> Iterator[tuple[Case, str]]:
    here, there = (canonical(path)[1:-1] for path in (layout.worktree, layout.repository))
    for case in eval.dataset.all_cases():
        content = without_checks(case.case_hash)
        if content not in branch.contents:
            # A path in a case leads into the checkout here, and that is no edit.
            text = case_content(case.input, case.expected, case.trajectory)
            content = content_hash(text.replace(here, there))
        yield case, content


def _read_cases(eval: EvalDefinition, branch: BranchEval, layout: Layout, found: OldEval) -> None:
    absent = set()
    for case, content in _contents(eval, branch, layout):
        if content in branch.contents:
            found.kept.add(content)
            criteria = criteria_of(case, reads_rows=branch.reads_rows)
            if case.id in branch.groups.ids and criteria != branch.criteria.get(case.id):
                found.rechecked.append(case.id)
        elif case.status == "active" and case.id in branch.groups.ids:
            found.keep(case)
        else:
            absent.add(case.id)
    found.has_cases, found.in_memory = True, eval.dataset.in_memory
    if found.in_memory:
        found.regrouped = branch.groups.left_by(eval.dataset.all_cases())
    with suppress(DatasetError):  # The selection may have none of them.
        for case in eval.dataset.select(**branch.selection) if absent else ():
            if case.id in absent:
                found.lacking.append(case.id)
                if case.tags:
                    found.lacking_tags[case.id] = tuple(case.tags)
                if has_hashed_id(case.id):
                    found.keep(case)
