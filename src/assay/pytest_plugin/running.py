"""The `run_case` fixture: one test's trial."""

import math
from collections.abc import Callable, Coroutine, Iterable, Mapping
from functools import cached_property
from itertools import chain, repeat
from typing import Any

import pytest
from msgspec import convert
from msgspec.structs import replace

from assay.config import use_project
from assay.core.cases import Case
from assay.core.errors import UsageError
from assay.core.jsonform import digest, encode, to_json
from assay.core.streams import joined
from assay.core.text import valid_text
from assay.core.trials import PASSED, Trial, Verdict, Yielded, outputs_of
from assay.datasets import case_from_row
from assay.datasets.attaching import ProjectFiles
from assay.evaluators.adapt import name_evaluators
from assay.evaluators.case_checks import case_evaluators, require_runnable
from assay.evaluators.evaluator import Evaluator, aggregates_of, measures_of
from assay.evaluators.judges.session import JudgeSession
from assay.evaluators.verdicts import verdict_of_exception
from assay.models.session import ModelSession
from assay.pytest_plugin.assert_helpers import shorter_lists
from assay.pytest_plugin.process_state import Body, ProcessState
from assay.runner.loop import loop_is_running
from assay.runner.outputs import TargetResult
from assay.runner.pending import PendingTrial
from assay.runner.scoring import trial_status
from assay.runner.setup import Sessions, TrialSetup
from assay.runner.trials import TrialRunner
from assay.stores.record_writer import case_without_secrets, without_secrets
from assay.targets.target import Target, load_target
from assay.tracing import TraceView
from assay.workflows.baselines.check_inputs import InputWatch
from assay.workflows.baselines.moved_tests import REFERENCES
from assay.workflows.baselines.session_search import LATE_CHECKS
from assay.workflows.project.definition import require_positive
from assay.workflows.runs.pytest_sessions import ReportedTrial

ASSERTS = "assert"
"""The check that stands for the test's own body."""


class Got:
    """What the target gave, and what its checks have said so far."""

    def __init__(
        self, result: TargetResult, checks: dict[str, Verdict], add: Callable[[Any], Verdict]
    ) -> None:
        self.output = joined(result.output) if type(result.output) is Yielded else result.output
        self.outputs = outputs_of(result.output, result.yielded)
        self.checks = checks
        self._result = result
        self._add = add

    @property
    def passed(self) -> bool:
        return trial_status(self.checks)[0] == "pass"

    @cached_property
    def trace(self) -> TraceView:
        return self._result.trace()

    def check(self, evaluator: Any) -> Verdict:
        """Add a check to the case. If it fails, so does the test, once its body has ended."""
        return self._add(evaluator)


class RunCase:
    """`await run_case(target, case, evaluators=[...])`, or `run_case.sync(...)` in a sync test."""

    _result: TargetResult

    def __init__(self, state: ProcessState, id: str, repeat: int, body: Body) -> None:
        self.ended = False
        self._state, self._id, self._repeat, self._body = state, id, repeat, body
        self._evaluators: dict[str, Evaluator] | None = None
        self._trial: Trial | None = None
        self._warnings: list[str] = []
        self._inputs = InputWatch(state.settings.project.root)
        self._unawaited: set[object] = set()

    def __call__(
        self,
        graph: Callable[[Any], Any] | str,
        case: Mapping[str, Any] | Case,
        evaluators: Iterable[Any] = (),
        *,
        timeout: float | None = 300,
    ) -> Coroutine[Any, Any, Got]:
        """Run the target on the case, then its checks. A target that fails ends the test."""
        self._unawaited.add(call := object())

        async def run_case() -> Got:
            __tracebackhide__ = True
            self._unawaited.remove(call)
            if not loop_is_running():  # As under trio.
                return self.sync(graph, case, evaluators, timeout=timeout)
            return self._got(await self._begin(graph, case, evaluators, timeout))

        return run_case()

    def sync(
        self,
        graph: Callable[[Any], Any] | str,
        case: Mapping[str, Any] | Case,
        evaluators: Iterable[Any] = (),
        *,
        timeout: float | None = 300,
    ) -> Got:
        __tracebackhide__ = True
        return self._got(self._state.wait_for(self._begin(graph, case, evaluators, timeout)))

    async def _begin(self, graph: Any, case: Any, evaluators: Any, timeout: float | None) -> Trial:
        self._require_open("run_case")
        if self._evaluators is not None:
            raise UsageError(
                "A test is one case, so it calls run_case once. For several, use "
                '@pytest.mark.parametrize("case", cases(...)).'
            )
        state = self._state
        with use_project(state.settings.project) as project:
            lone = callable(evaluators) or isinstance(evaluators, str)
            given = [evaluators] if lone else evaluators
            self._case = (
                case if isinstance(case, Case) else case_from_row(case, attach=ProjectFiles())
            )
            own = case_evaluators(require_runnable(self._case))
            named = name_evaluators([*(state.evaluator(each, self._body) for each in given), *own])
            self._versions = {name: check.version for name, check in named.items()}
            self._timeout = math.inf if timeout is None else require_positive("timeout", timeout)
            target = load_target(graph, project.root)
            self._system = state.system(target)
            self._evaluators, self._given_first = named, len(named)
            self._trial = await self._run(target, named)
        return self._trial

    def _got(self, trial: Trial) -> Got:
        __tracebackhide__ = True
        if self._result.error is not None:
            pytest.fail(f"The target gave no output. {trial.error}", pytrace=False)
        return Got(self._result, trial.checks, lambda e: self._state.wait_for(self._check(e)))

    def _require_open(self, what: str) -> None:
        if self.ended:
            raise UsageError(
                f"{what} was called after its test had ended, as in a fixture's teardown, and "
                "would not count. Call it in the test."
            )

    async def _check(self, evaluator: Any) -> Verdict:
        self._require_open("got.check")
        assert self._evaluators is not None and self._trial is not None
        with use_project(self._state.settings.project):
            added = self._state.evaluator(evaluator, self._body)
            self._evaluators = name_evaluators([*self._evaluators.values(), added])
            name = next(reversed(self._evaluators))
            self._versions[name] = added.version
            scored = await self._run(None, {name: added})
        self._trial.checks[name] = scored.checks[name]
        return scored.checks[name]

    async def _run(self, target: Target | None, checks: dict[str, Evaluator]) -> Trial:
        """Score what the target gives, or with no target, what it gave."""
        timeout = self._timeout
        self._state.aggregates |= aggregates_of(checks)
        setup = TrialSetup(
            target=target, evaluators=checks, timeout=timeout, evaluator_timeout=timeout
        )
        state = self._state
        sessions = Sessions(ModelSession(recorder=state.recorder), JudgeSession(state.judge_cache))
        replies = state.replies(self._id, self._repeat)
        pending = PendingTrial(self._case, self._repeat, replies=replies)
        with self._inputs.watching(checks):
            async with TrialRunner(setup, sessions) as runner:
                if target is not None:
                    state.late_calls.follow()
                    self._result = await runner.produce(pending)
                    self._result.stray_calls |= await state.late_calls.may_be_made()
                trial = await runner.score(pending, self._result)
        self._warnings += runner.warnings
        return trial

    def require_awaited(self) -> None:
        """A test that did not wait for its case would pass with nothing checked."""
        __tracebackhide__ = True
        if self._unawaited:
            raise UsageError(
                "run_case was never awaited, so nothing ran. Write `await run_case(...)` in an "
                "async test, or `run_case.sync(...)` in a sync one."
            )

    @property
    def was_called(self) -> bool:
        return self._evaluators is not None

    @property
    def has_output(self) -> bool:
        return self._trial is not None and self._result.error is None

    def note_body(self, error: BaseException | None) -> None:
        """Record how the test's own code ended. A body that asserts nothing is no evidence."""
        if self._trial is None or not self.has_output:
            return
        checks = self._trial.checks
        if isinstance(error, pytest.fail.Exception):
            checks[ASSERTS] = verdict_of_exception(AssertionError(error.msg))
        elif error is not None:
            checks[ASSERTS] = verdict_of_exception(error)
        elif self._body.asserts or not checks:
            checks.setdefault(ASSERTS, PASSED)

    def objections(self) -> list[str]:
        """A line on each thing that keeps the case from passing."""
        if (trial := self._settled()) is None:
            return []
        lines = [
            f"{name} {'failed' if verdict.status == 'fail' else 'errored'}: "
            f"{verdict.reason or f'its score is {verdict.score or 0:g}'}"
            for name, verdict in trial.checks.items()
            if verdict.status in ("fail", "error")
        ]
        return lines or ([trial.error] if trial.error else [])

    def _settled(self) -> Trial | None:
        trial = self._trial
        if trial is None or not self.has_output:
            return trial
        status, error = trial_status(trial.checks)
        return replace(trial, status=status, error=error)

    def observed(self) -> str | None:
        """The case and its trial as JSON, which is how xdist can carry them."""
        if (trial := self._settled()) is None or self._evaluators is None:
            return None
        case, names, versions = self._case, list(self._versions), self._versions
        fixed = [(name, versions[name]) for name in names[: self._given_first]]
        user = [("the simulated user", x) for x in filter(None, [self._system.user_version])]

        def hash_with(body: str, checks: list[tuple[str, str]]) -> str:
            return digest([case.case_hash, body, [*checks, *user]])

        case_hash = hash_with(self._body.version, fixed)
        # The list of checks is part of the body, unless it is kept elsewhere.
        bodies = chain(self._body.before_checks, repeat(self._body.version))
        former = {*map(hash_with, bodies, shorter_lists(fixed))}
        former.update(hash_with(body, fixed) for body in self._body.before_asserts)
        extra = (case.extra or {}) | {"dataset_case": case.id}
        if late := {name: versions[name] for name in names[self._given_first :]}:
            extra[LATE_CHECKS] = late
        if references := self._state.references.hashes(self._body.references):
            extra[REFERENCES] = references
        own = replace(case, id=self._id, case_hash=case_hash, extra=extra)
        # This process may know of secrets that the one which writes the record does not.
        trial = without_secrets(replace(trial, case=self._id, case_hash=case_hash))
        observed = ReportedTrial(
            case=case_without_secrets(convert(to_json(own), Case)),
            trial=trial,
            subject=f"{case.id} {case.case_hash}",
            system=self._system,
            versions=versions | ({ASSERTS: ASSERTS} if ASSERTS in trial.checks else {}),
            measures=measures_of(self._evaluators),
            late_checks=late,
            former_hashes=tuple(former),
            may_drift=tuple(name for name, check in self._evaluators.items() if check.may_drift),
            check_inputs=self._inputs.inputs(self._state.reported_inputs),
            judge_models={
                name: [model.name for model in check.models]
                for name, check in self._evaluators.items()
                if check.is_judge
            },
            warnings=tuple(self._warnings),
            uses=[(use, valid_text(path)) for use, path in self._state.uses.take()],
        )
        return encode(observed).decode()
