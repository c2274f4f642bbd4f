"""Works out which runs a group has, and which records a resume goes on with."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, cast

import msgspec
from msgspec import Struct

from assay.config import Project
from assay.core.arguments import option
from assay.core.errors import RecordError, UsageError
from assay.core.files import replace_file
from assay.core.groups import Membership
from assay.core.jsonform import encode
from assay.stores.record_writer import new_run_id
from assay.workflows.catalog.groups import runs_in_group
from assay.workflows.catalog.run_catalog import RunCatalog
from assay.workflows.project.definition import EvalDefinition
from assay.workflows.project.options import RunOptions, lasting_options, plan_options
from assay.workflows.project.variants import chosen_values
from assay.workflows.runs.failed_cases import on_failed_cases

_PLAN_FILE = "plan.json"


class Member(Struct, frozen=True):
    """One run that a group is to make."""

    eval: EvalDefinition
    options: RunOptions
    fields: dict[str, Any]
    """Those of its experiment, if it is a new run."""


class _SavedPlan(Struct, frozen=True):
    """What a resume needs to start the runs that never began as they would have been."""

    id: str
    evals: list[str]
    options: dict[str, Any]
    format: Literal[1] = 1


class GroupPlan:
    def __init__(
        self, catalog: RunCatalog, evals: Sequence[EvalDefinition], options: RunOptions
    ) -> None:
        self._names = names = [eval.name for eval in evals]
        self._is_resumed = bool(options.get("resume"))
        if self._is_resumed:
            self._saved = _plan_to_resume(catalog, names, options["resume"])
        else:
            self._saved = _SavedPlan(new_run_id(), names, lasting_options(options))
        self.folder = groups_dir(catalog.project) / self._saved.id
        self._given = cast(RunOptions, {k: v for k, v in options.items() if k != "resume"})
        self._options = cast(RunOptions, self._saved.options | dict(self._given))
        self._chosen = chosen_values(self._options.get("variant", ()))
        for key in self._chosen if len(evals) > 1 else ():
            if not any(key in eval.grid for eval in evals):
                raise UsageError(
                    f"None of the evals has variants of {key!r}. To add that key to an eval "
                    f"with {option('variant')}, run it alone."
                )

    @contextmanager
    def saved(self) -> Iterator[None]:
        """Keep the plan for a resume. One that is refused leaves nothing, and hides no other."""
        if self._is_resumed:
            yield
            return
        try:
            self.folder.mkdir(parents=True)
            replace_file(self.folder / _PLAN_FILE, encode(self._saved))
        except OSError as error:
            raise RecordError(f"{self.folder} cannot be written: {error.strerror}.") from error
        try:
            yield
        except UsageError:
            self.discard()
            raise

    def discard(self) -> None:
        if not self._is_resumed:
            with suppress(OSError):
                (self.folder / _PLAN_FILE).unlink()
                self.folder.rmdir()

    def members(self, catalog: RunCatalog, eval: EvalDefinition) -> list[Member]:
        """The eval's variants, or else the eval. They share their cases and the order of those."""
        is_alone = len(self._names) == 1
        eval = eval.narrowed({k: v for k, v in self._chosen.items() if is_alone or k in eval.grid})
        evals = eval.variants() or [eval]
        group = Membership(self._saved.id, tuple(one.name for one in evals), bool(self._chosen))
        runs = runs_in_group(catalog.local, group.id, group.siblings) if self._is_resumed else []
        begun = {run.eval: run.run_id for run in runs}
        if runs:
            fresh = cast(RunOptions, dict(self._options) | plan_options(runs[0].options))
        else:
            fresh = on_failed_cases(catalog, eval, self._options)
        fields = {"group": group, "seed": runs[0].seed if runs else int.from_bytes(os.urandom(4))}
        return [
            Member(one, self._given | RunOptions(resume=begun[one.name]), fields)
            if one.name in begun
            else Member(one, fresh, fields)
            for one in evals
        ]


def groups_dir(project: Project) -> Path:
    return project.state_dir / "runs" / "groups"


def _plan_to_resume(catalog: RunCatalog, names: list[str], wanted: Any) -> _SavedPlan:
    """That of the run which is named, or else the newest that had all of these evals."""
    group = None
    if wanted is not True:
        run = catalog.record(str(getattr(wanted, "path", wanted))).experiment
        if (group := run.group) is None:
            raise RecordError(
                f"Run {run.run_id} was made alone. To resume it, name only {run.eval!r}."
            )
    for path in sorted(groups_dir(catalog.project).glob(f"*/{_PLAN_FILE}"), reverse=True):
        if group is None or group.id == path.parent.name:
            try:
                plan = msgspec.json.decode(path.read_bytes(), type=_SavedPlan)
            except (OSError, ValueError) as error:
                raise RecordError(f"{path} cannot be read ({error}). Start a new run.") from error
            if set(names) <= set(plan.evals):
                return plan
    listed = ", ".join(map(repr, names))
    raise RecordError(f"There is no group of {listed} to resume. Run without {option('resume')}.")
