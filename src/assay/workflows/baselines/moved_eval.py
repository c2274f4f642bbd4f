"""Finds the checks and cases that moved with the system, since the eval takes them from it.

Both sides then meet a test that the change itself has weakened.
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path

from assay.core.cases import Case, has_hashed_id, label_hash, without_checks
from assay.core.experiments import Fingerprint
from assay.core.git import is_ignored, repository_of
from assay.core.importing import files_used_by_imports
from assay.core.jsonform import digest
from assay.core.policy import Gate
from assay.core.redaction import redact
from assay.core.results import Doubt
from assay.core.roster import Roster
from assay.core.sources import project_modules, project_source
from assay.core.tally import ERROR, FAIL
from assay.core.text import counted
from assay.core.trials import Trial
from assay.datasets import Dataset
from assay.evaluators.case_checks import CASE_CHECKS
from assay.evaluators.evaluator import Evaluator
from assay.gate import Baseline
from assay.gate.groups import Groups
from assay.stores.record import Record
from assay.workflows.baselines.check_inputs import VARIABLE, Inputs, InputWatch
from assay.workflows.baselines.differences import changed_files
from assay.workflows.baselines.shared_code import SharedCode
from assay.workflows.project.loading import LoadedEval

_UNTRACED = "a value that it may take from the system"
_OWN_MODEL = "Give the judge a model of its own, and change that in a change of its own."
_OWN_COPY = "Give the check a copy of its own, or a new {} if it is meant to change."


class MovedEval:
    """`now` is the run's fingerprint, with the models that its calls showed."""

    def __init__(self, loaded: LoadedEval, baseline: Record, now: Fingerprint) -> None:
        self._loaded, self._record, self._root = loaded, baseline, loaded.project.root
        self._then, self._now = baseline.experiment.fingerprint, now
        self._own = baseline.experiment.own_eval
        self._shared = SharedCode(loaded.target, self._root, self._then, now.graph_hash)

    def vanished_cases(self, baseline: Baseline, roster: Roster, selected: Dataset) -> list[str]:
        """The baseline's cases that the eval has lost, unless that was done on purpose."""
        old, dataset = self._record.roster, self._loaded.eval.dataset
        absent = {*old.ids, *baseline.unrun}.difference(roster.ids, baseline.archived)
        if absent and not self._are_cases_built:
            absent.intersection_update(baseline.unselected)  # The others have left the file.
        if not absent or "ids" in selected.selection.keys() - dataset.selection.keys():
            return []
        if self._changed is None or self._are_cases_edited:
            return []
        contents = set()
        for case in dataset.cases():
            absent.discard(case.id)
            contents.add(without_checks(case.case_hash))
        hashes = zip(old.ids, map(without_checks, old.hashes), strict=True)
        absent.difference_update(id for id, content in hashes if content in contents)
        gone = [id for id in (*old.ids, *baseline.unrun) if id in absent]
        # Editing a case that has no id renames it, and the gate compares those as groups.
        arrived = set(roster.ids).difference(old.ids).union(baseline.borrowed)
        absent.difference_update([*filter(has_hashed_id, gone)][: sum(map(has_hashed_id, arrived))])
        return [id for id in gone if id in absent]

    def relabelled_cases(self, roster: Roster, run: Record) -> list[str]:
        """The run's cases that expect something else, unless that was done on purpose.

        Both sides' cases are read from their records, where they have the same form.
        """
        if self._record.roster.hashes == roster.hashes and not (self._own and self._own.borrowed):
            return []
        old, borrowed = self._record.roster, set(self._own.borrowed if self._own else ())
        hashes = zip(old.ids, old.hashes, strict=True)
        contents = {without_checks(hash) for id, hash in hashes if id not in borrowed}
        if contents.issuperset(map(without_checks, roster.hashes)) or not self._are_cases_built:
            return []
        if not self._changed or self._are_cases_edited:
            return []
        label_of = _content_hash if self._has_labels_in_inputs else label_hash
        before = {x.id: label_of(x) for x in self._record.cases() if x.id not in borrowed}
        now = {
            x.id: label_of(x) for x in run.cases() if without_checks(x.case_hash) not in contents
        }
        # A case that has no id gets another with its input, so only its label can trace it.
        gone = [x for id, x in before.items() if has_hashed_id(id) and id not in roster.positions]
        known = set(gone)
        arrived = [id for id in now if has_hashed_id(id) and id not in before]
        untraced = [id for id in arrived if now[id] not in known][: len(gone)]
        return [id for id, label in now.items() if before.get(id, label) != label] + untraced

    @property
    def _has_labels_in_inputs(self) -> bool:
        """Whether code of the user's may hold an output to a part of its input."""
        checks = self._loaded.evaluators.values()
        own = (x for x in checks if x.versioning != "complete" and not x.is_judge)
        return any("input" in check.arguments for check in own)

    def doubts_of_groups(self, gate: Gate, roster: Roster) -> Iterator[Doubt]:
        """A case that leaves a gated slice, or stops being critical, takes its loss with it."""
        if not (self._changed and self._are_cases_built):
            return
        left = dict(self._own.regrouped) if self._own else {}
        left |= Groups.of(gate, roster).left_by(self._record.cases())
        if left and not self._are_cases_edited:
            yield Doubt(
                f"The application's code took {counted(len(left), 'case')} out of a gated group, "
                f"such as {min(left)!r} out of {left[min(left)]!r}. Write their tags and fields "
                "in the eval, without that code."
            )

    def doubts_of_cases(self) -> Iterator[Doubt]:
        """A script's cases cannot be made again with the old code, to see which it has lost."""
        has_no_own = self._own is not None and self._own.checks is None
        if has_no_own and self._changed and self._loaded.eval.dataset.in_memory:
            data = self._read_on_import & self._changed
            if what := self._shared.changed_in_argument(2, "dataset", data):
                yield Doubt(
                    f"The cases are made with {what}, which has changed, and the merge-base has no "
                    "such eval to give its own. Define it in an evals module, or keep its cases in "
                    "a dataset's file."
                )

    def doubts_of_lost_tests(self) -> Iterator[Doubt]:
        """The old code did not get to show what it could do, on a branch that also changes it."""
        own, apart = self._own, "Do that in a change of its own, apart from the system's."
        if own is None or not self.is_system_edited:
            return
        kept = len(self._record.roster) - len(own.borrowed)
        if own.borrowed and len(own.unrun) > kept:
            yield Doubt(f"This branch replaces most of the merge-base's cases. {apart}")
        limits = [talk.max_turns for talk in self._loaded.conversations if talk.max_turns]
        endings = (x.dialogue.ending for x in self._record.trials() if x.dialogue)
        if limits and limits[0] < (own.max_turns or 0) and "max_turns" in endings:
            yield Doubt(f"This branch lowers max_turns, which cut the old code short. {apart}")

    def doubts_of_user(self) -> Iterator[Doubt]:
        """The old code met today's simulated user, and a weaker one would drag it down too."""
        was = self._own.user_version if self._own else None
        for talk in self._loaded.conversations if was not in (None, self._now.user_version) else ():
            if shared := talk.user and self._shared_model(talk.user.model.name):
                yield Doubt(
                    f"The simulated user changed with the system, through {shared}. Give it a "
                    "model of its own, and change that in a change of its own."
                )

    def doubts_of_lost_checks(self, baseline: Baseline) -> Iterator[Doubt]:
        """A check that is gone is left out on both sides, which is right only if it was meant."""
        if not self._changed:
            return
        versions = (self._own.checks or {}) if self._own else self._then.evaluators
        lost = versions.keys() - self._loaded.evaluators.keys()
        if self._is_eval_edited:
            lost -= CASE_CHECKS
        if lost and self._edited_files - {self._dataset_file}:
            # Such an edit answers for it, unless changed code is seen to shorten the list too.
            is_shortened = len(self._loaded.evaluators) < len(versions)
            is_moved = is_shortened and self._changed_in(3, "evaluators") not in (None, _UNTRACED)
            said = " ".join(re.findall(r"#.*", project_source()))
            lost = {name for name in lost if is_moved and name not in said}
        if lost:
            yield Doubt(
                f"It had the check {min(lost)!r}, which is gone, though no edit to the eval "
                "removes it. See what dropped it. If that is meant, name it in a comment of the "
                "eval's module."
            )
        if baseline.rechecked and self._are_cases_built and not self._are_cases_edited:
            yield Doubt(
                f"The checks of {counted(len(baseline.rechecked), 'case')} changed with the "
                f"application's code, such as {min(baseline.rechecked)!r}. Write their checks in "
                "the eval, without that code."
            )

    def doubts_of_state(self, watch: InputWatch) -> Iterator[Doubt]:
        """A new check runs here, and so cannot see what the old code did in its own process."""
        if self._own is None or not (self._changed and self.is_system_edited):
            return
        for name, check in self._loaded.evaluators.items():
            marks = self._record.tally.checks.get(name, b"")
            is_new = (self._own.checks or {}).get(name) != check.version
            if is_new and (FAIL in marks or ERROR in marks):
                state = self._shared.state_shared_by(check) or watch.state_read_by(name)
                if state:
                    yield Doubt(
                        f"The check {name!r} is new or edited, and reads {state}, which the old "
                        "code wrote elsewhere. Add it in a change of its own, or have the target "
                        "return what it checks."
                    )

    def doubts_of_checks(
        self, trials: Callable[[], Iterable[Trial]], inputs: Inputs, slack: Callable[[], float]
    ) -> Iterator[Doubt]:
        """One for each check that changed with the system, and passed outputs that are new.

        `slack` gives how many more cases could fail within the tolerance.
        """
        versions = (self._own.checks or {}) if self._own else self._then.evaluators
        found, suspect = [], set()
        for name, check in self._loaded.evaluators.items():
            if name not in versions:
                continue
            has_new_version = versions[name] != check.version
            if has_new_version and check.versioning == "declared":
                continue
            cause = self._shared_change(name, check, has_new_version, inputs)
            if cause and (cases := self._newly_passed(name, check, trials())):
                what, fix = cause
                suspect |= cases
                found.append(
                    f"The check {name!r} changed with the system, through {what}. It passes new "
                    f"outputs on {counted(len(cases), 'case')}, such as {min(cases)!r}, which it "
                    f"might have failed before. {fix}"
                )
        return map(Doubt, found if found and len(suspect) > slack() else ())

    def _shared_change(
        self, name: str, check: Evaluator, has_new_version: bool, inputs: Inputs
    ) -> tuple[str, str] | None:
        """What the check and the system both use that has changed, and the fix."""
        then, now = self._then, self._now
        for model in check.models:
            if has_new_version and (shared := self._shared_model(model.name)):
                return shared, _OWN_MODEL
            served = self._former_models(name) if has_new_version else ()
            is_new_model = served and not any(x.startswith(model.name) for x in served)
            if is_new_model and then.models != now.models:
                return f"its new model {model.name}, beside the system's", _OWN_MODEL
            address = redact(model.address.partition(" ")[0])  # It is no part of a version.
            if then.endpoints and address in set(now.endpoints or ()).difference(then.endpoints):
                return f"the endpoint {address}, which both now use", _OWN_MODEL
        if check.versioning == "complete":
            is_comparable = self._own or then.assay_version == now.assay_version
            if has_new_version and is_comparable and self._may_have_changed:
                what = self._changed_in(3, "evaluators")
                if self.is_system_edited and not (check.is_judge or self._is_eval_edited):
                    what = what or _UNTRACED
                return (what, _OWN_COPY.format("`name`")) if what else None
            return None
        if variable := self._shared_variable(name, inputs):
            return f"the variable {variable}, which both read", _OWN_COPY.format("`version`")
        if not self._may_have_changed:
            return None
        what = self._shared_code(check, has_new_version)
        what = what or self._shared_data(name, check, has_new_version, inputs)
        return (what, _OWN_COPY.format("`version`")) if what else None

    def _shared_model(self, name: str) -> str | None:
        """How the system has changed in a model, if it uses that one."""
        then, now = self._then, self._now
        if name not in now.models:
            return None
        if name not in then.models:
            return f"the model {name}, which both now use"
        is_same = then.config_hash == now.config_hash
        return None if is_same else f"the settings of {name}, which both use"

    def _shared_variable(self, check: str, inputs: Inputs) -> str | None:
        """One that has a new value. The old code's is not recorded, but its models show it."""
        recorded, hashes = self._then.check_inputs.get(check, {}), inputs.get(check, {})
        new_models = set(self._now.models).difference(self._then.models)
        for key in filter(lambda key: key.startswith(VARIABLE), hashes):
            name = key.removeprefix(VARIABLE)
            value = os.environ.get(name)
            is_new = recorded.get(key, hashes[key]) != hashes[key]
            is_new |= bool(value) and any(model.startswith(str(value)) for model in new_models)
            if is_new and self._shared.is_systems_variable(name):
                return name
        return None

    def _former_models(self, judge: str) -> tuple[str, ...]:
        if self._own is not None:
            return self._own.judge_models.get(judge, ())
        earlier = self._record.experiment.judges.get(judge)
        return earlier.models if earlier else ()

    def _shared_code(self, check: Evaluator, has_new_version: bool) -> str | None:
        may_differ = has_new_version or check.versioning == "declared"
        return self._shared.changed_in(check) if may_differ else None

    def _shared_data(
        self, name: str, check: Evaluator, has_new_version: bool, inputs: Inputs
    ) -> str | None:
        """A changed file of the system's that the check reads, or that fills one of its globals."""
        read = {(self._root / file).resolve() for file in inputs.get(name, ()) if file}
        recorded = self._then.check_inputs.get(name, {}).get("")
        values = self._own.check_values.get(name) if self._own else recorded
        has_new_values = values and values != getattr(check, "version_with_values", None)
        if has_new_values and not has_new_version and self._shared.used_by(check):
            read |= self._read_on_import
        if data := self._read_on_import & (self._changed or set()):
            read |= self._shared.files_named_by(check, data)
        files = filter(self._shared.is_systems_file, sorted(read & (self._changed or set())))
        return next((os.path.relpath(file, self._root) for file in files), None)

    def _newly_passed(self, name: str, check: Evaluator, trials: Iterable[Trial]) -> set[str]:
        """The cases on which it passed what the baseline never gave. No two traces are alike."""
        outputs = defaultdict(set)
        for trial in self._record.trials():
            outputs[trial.case].add(digest(trial.output))
        return {
            trial.case
            for trial in trials
            if trial.case in outputs and name in trial.checks and trial.checks[name].passed
            if check.reads_trace or digest(trial.output) not in outputs[trial.case]
        }

    @cached_property
    def _changed(self) -> set[Path] | None:
        """The files that differ from the baseline's, where that is known."""
        if not (names := changed_files(self._then, self._now, self._root)):
            return None if names is None else set()
        top = repository_of(self._root)
        return {(top / name).resolve() for name in names}

    @property
    def _may_have_changed(self) -> bool:
        """Git cannot tell if it lacks the baseline's commit, as a shallow clone may."""
        is_in_git = bool(self._then.code_version and self._now.code_version)
        return is_in_git if self._changed is None else bool(self._changed)

    @cached_property
    def _read_on_import(self) -> set[Path]:
        files = (Path(path).resolve() for use, path in files_used_by_imports if use == "read")
        return {file for file in files if file.suffix != ".py"}

    def _changed_in(self, position: int, keyword: str) -> str | None:
        """What has changed in the system and goes into that argument of `Eval`."""
        data = [file for file in self._changed or () if file.suffix != ".py"]
        if what := self._shared.changed_in_argument(position, keyword, data):
            return what
        is_unknown = self.is_system_edited and self._shared.is_untraceable(position, keyword)
        return _UNTRACED if is_unknown else None

    @cached_property
    def is_system_edited(self) -> bool:
        return any(map(self._shared.is_systems_file, self._changed or ()))

    @cached_property
    def _are_cases_built(self) -> bool:
        """Whether code makes them, so that git does not show their edits."""
        dataset = self._loaded.eval.dataset
        return dataset.in_memory or is_ignored(dataset.path, self._root)

    @cached_property
    def _are_cases_edited(self) -> bool:
        """Whether a change to the cases can only be the eval's own doing."""
        if not self._loaded.eval.dataset.in_memory and self._are_cases_built:
            return not self.is_system_edited
        return self._is_eval_edited and not self._changed_in(2, "dataset")

    @property
    def _is_eval_edited(self) -> bool:
        return bool(self._edited_files)

    @cached_property
    def _edited_files(self) -> set[Path]:
        """The changed files that are not the system's and go, or went, into the eval."""
        modules = filter(None, (scope.get("__file__") for _, scope in project_modules()))
        used = {*self._read_on_import, *(Path(x).resolve() for x in modules), self._dataset_file}
        return {
            file
            for file in self._changed or ()
            if file in used or not (file.exists() or file.suffix == ".py")
            if not self._shared.is_systems_file(file)
        }

    @property
    def _dataset_file(self) -> Path | None:
        return (path := self._loaded.eval.dataset.path) and Path(path).resolve()


def _content_hash(case: Case) -> str:
    return without_checks(case.case_hash)
