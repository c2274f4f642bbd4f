"""Finds the checks, judges and simulated users that moved with the system.

Both sides are then held to a standard that the change itself has lowered.
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from assay.core.experiments import Fingerprint
from assay.core.jsonform import digest
from assay.core.policy import AMOUNTS, Gate
from assay.core.redaction import redact
from assay.core.results import Doubt
from assay.core.sources import project_source
from assay.core.tally import ERROR, FAIL
from assay.core.text import counted
from assay.core.trials import Trial
from assay.evaluators.case_checks import CASE_CHECKS
from assay.evaluators.evaluator import Evaluator
from assay.gate import Baseline
from assay.stores.record import Record
from assay.workflows.baselines.check_inputs import VARIABLE, Inputs, InputWatch
from assay.workflows.baselines.edits import UNTRACED, Edits
from assay.workflows.project.loading import LoadedEval

_OWN_MODEL = "Give the judge a model of its own, and change that in a change of its own."
_OWN_COPY = "Give the check a copy of its own, or a new {} if it is meant to change."


class MovedChecks:
    """`now` is the run's fingerprint, with the models that its calls showed."""

    def __init__(
        self, loaded: LoadedEval, baseline: Record, now: Fingerprint, edits: Edits
    ) -> None:
        self._loaded, self._record, self._root = loaded, baseline, loaded.project.root
        self._then, self._now = baseline.experiment.fingerprint, now
        self._own, self._edits = baseline.experiment.own_eval, edits

    def doubts_of_user(self) -> Iterator[Doubt]:
        """The old code met today's simulated user, and a weaker one would drag it down too."""
        was = self._own.user_version if self._own else None
        for talk in self._loaded.conversations if was not in (None, self._now.user_version) else ():
            if shared := talk.user and self._shared_model(talk.user.model.name):
                yield Doubt(
                    f"The simulated user changed with the system, through {shared}. Give it a "
                    "model of its own, and change that in a change of its own."
                )

    def doubts_of_gate(self, rules: Gate) -> Iterator[Doubt]:
        """A threshold that the eval takes from the system gives way along with it."""
        old = self._own.gate if self._own else self._record.experiment.rules
        limits = (self._loaded.eval.gate if self._own else rules).thresholds
        for name, then in sorted(old.thresholds.items()) if old and self._edits.files else ():
            now = limits.get(name)
            is_looser = now is None or (now > then if name.startswith(AMOUNTS) else now < then)
            if is_looser and (what := self._edits.traced_into(None, "gate")):
                yield Doubt(
                    f"The threshold of {name!r} went from {then} to {now} with the system, through "
                    f"{what}. Write it in the eval, and change it in a change of its own."
                )

    def doubts_of_lost_checks(self, baseline: Baseline) -> Iterator[Doubt]:
        """A check that is gone is left out on both sides, which is right only if it was meant."""
        if not self._edits.files:
            return
        versions = (self._own.checks or {}) if self._own else self._then.evaluators
        lost = versions.keys() - self._loaded.evaluators.keys()
        if self._edits.is_eval_edited:
            lost -= CASE_CHECKS
        if lost and self._edits.eval_files - {self._edits.dataset_file}:
            # Such an edit answers for it, unless changed code is seen to shorten the list too.
            is_shortened = len(self._loaded.evaluators) < len(versions)
            is_moved = is_shortened and self._edits.in_argument(3, "evaluators") not in (
                None,
                UNTRACED,
            )
            said = " ".join(re.findall(r"#.*", project_source()))
            lost = {name for name in lost if is_moved and name not in said}
        if lost:
            yield Doubt(
                f"It had the check {min(lost)!r}, which is gone, though no edit to the eval "
                "removes it. See what dropped it. If that is meant, name it in a comment of the "
                "eval's module."
            )
        if baseline.rechecked and self._edits.are_cases_built and not self._edits.are_cases_edited:
            yield Doubt(
                f"The checks of {counted(len(baseline.rechecked), 'case')} changed with the "
                f"application's code, such as {min(baseline.rechecked)!r}. Write their checks in "
                "the eval, without that code."
            )

    def doubts_of_state(self, watch: InputWatch) -> Iterator[Doubt]:
        """A new check runs here, and so cannot see what the old code did in its own process."""
        if self._own is None or not (self._edits.files and self._edits.is_system_edited):
            return
        for name, check in self._loaded.evaluators.items():
            marks = self._record.tally.checks.get(name, b"")
            is_new = (self._own.checks or {}).get(name) != check.version
            if is_new and (FAIL in marks or ERROR in marks):
                state = self._edits.shared.state_shared_by(check) or watch.state_read_by(name)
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
            if has_new_version and is_comparable and self._edits.may_be_any:
                what = self._edits.in_argument(3, "evaluators")
                if self._edits.is_system_edited and not (
                    check.is_judge or self._edits.is_eval_edited
                ):
                    what = what or UNTRACED
                return (what, _OWN_COPY.format("`name`")) if what else None
            return None
        if variable := self._shared_variable(name, inputs):
            return f"the variable {variable}, which both read", _OWN_COPY.format("`version`")
        if not self._edits.may_be_any:
            return None
        what = self._shared_code(check, has_new_version) or self._shared_method(check)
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
            if is_new and self._edits.system.reads_variable(name):
                return name
        return None

    def _former_models(self, judge: str) -> tuple[str, ...]:
        if self._own is not None:
            return self._own.judge_models.get(judge, ())
        earlier = self._record.experiment.judges.get(judge)
        return earlier.models if earlier else ()

    def _shared_code(self, check: Evaluator, has_new_version: bool) -> str | None:
        may_differ = has_new_version or check.versioning == "declared"
        return self._edits.shared.changed_in(check) if may_differ else None

    def _shared_method(self, check: Evaluator) -> str | None:
        """A stored output is rebuilt with today's class, whose methods the check may call."""
        outputs = (trial for trial in self._record.attempts() if trial.error is None)
        kind = next((trial.output_type for trial in outputs), None)
        return self._edits.shared.changed_method(check, kind) if kind else None

    def _shared_data(
        self, name: str, check: Evaluator, has_new_version: bool, inputs: Inputs
    ) -> str | None:
        """A changed file of the system's that the check reads, or that fills one of its globals."""
        read = {(self._root / file).resolve() for file in inputs.get(name, ()) if file}
        recorded = self._then.check_inputs.get(name, {}).get("")
        values = self._own.check_values.get(name) if self._own else recorded
        has_new_values = values and values != getattr(check, "version_with_values", None)
        if has_new_values and not has_new_version and self._edits.shared.used_by(check):
            read |= self._edits.read_on_import
        if data := self._edits.read_on_import & (self._edits.files or set()):
            read |= self._edits.shared.files_named_by(check, data)
        files = filter(self._edits.system.has_file, sorted(read & (self._edits.files or set())))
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
