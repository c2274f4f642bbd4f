"""The second half of a trial: the evaluators score what the target gave."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from msgspec import UNSET, Struct
from msgspec.structs import replace

from assay.core.conversations import Transcript
from assay.core.copying import own_copy
from assay.core.errors import EvaluatorError
from assay.core.jsonform import encode, to_json
from assay.core.redaction import holds_secret
from assay.core.spans import total_usage
from assay.core.streams import joined
from assay.core.trials import (
    BEFORE_THE_ERROR,
    PASSED,
    Trial,
    TrialStatus,
    Verdict,
    Yielded,
    outputs_of,
)
from assay.evaluators.evaluator import Evaluator
from assay.evaluators.verdicts import Grading, to_verdict, verdict_of_exception
from assay.runner.calls import Call, Caller, TimedOut
from assay.runner.outputs import TargetResult, is_lossy, type_name
from assay.runner.pending import PendingTrial
from assay.runner.replies import answered_from
from assay.runner.setup import Sessions, TrialSetup

Scored = Callable[[PendingTrial, Trial], None]

_NO_EXPECTED = "This check needs `expected`, and the case has none."
_NO_TRACE = (
    "No trace was captured for this trial, so its steps are unknown. Mark the target with @graph "
    "and its steps with @op, instrument it with OpenTelemetry, or return its messages."
)
_ALL_SKIPPED = "Every check skipped this case, so nothing shows that it passed."
_PLAIN_ARGUMENTS = frozenset({"input", "output", "expected"})
_CONTAINERS = frozenset({dict, list, set})


class _Scoring(Struct):
    """A trial whose evaluators are at work."""

    pending: PendingTrial
    result: TargetResult
    done: Scored
    recorded_output: Any
    verdicts: dict[str, Any]
    waiting: int


class _Check(Struct, frozen=True):
    """What every trial asks about an evaluator, worked out once."""

    name: str
    evaluator: Evaluator
    function: Callable[..., Any]
    arguments: tuple[str, ...]
    case_parts: tuple[str, ...]
    """The arguments that are parts of the case, which its other trials and checks also get."""
    begin: Callable[[Call], None] | None
    """None for one of Assay's quick checks, which is called at once."""
    compares: bool
    """Whether it is such a check of just (output, expected), so that it needs no keywords."""
    is_judge: bool
    grading: Grading | None

    @classmethod
    def of(cls, name: str, evaluator: Evaluator, caller: Caller) -> "_Check":
        function, arguments = evaluator.function, evaluator.arguments
        begin = {"thread": caller.in_thread, "async": caller.on_loop}.get(evaluator.mode)
        code = getattr(function, "__code__", None)
        by_position = code.co_varnames[: code.co_argcount] if code and begin is None else ()
        return cls(
            name,
            evaluator,
            function,
            arguments,
            tuple(part for part in ("input", "expected", "row") if part in arguments),
            begin,
            by_position == arguments == ("output", "expected"),
            evaluator.is_judge,
            evaluator.grading,
        )


class Scorer:
    def __init__(self, setup: TrialSetup, caller: Caller, sessions: Sessions) -> None:
        self._checks = [_Check.of(name, check, caller) for name, check in setup.evaluators.items()]
        wanted = {name for check in self._checks for name in check.arguments}
        self._checks_of_steps = [
            check
            for check in self._checks
            if check.evaluator.reads_trace and not (check.evaluator.reads_output or check.is_judge)
        ]
        self._extra_arguments = wanted - _PLAIN_ARGUMENTS
        self._timeout = setup.evaluator_timeout
        self._sessions = sessions

    def start(self, done: Scored, pending: PendingTrial, result: TargetResult) -> None:
        """`done` is called once, on the loop, when every evaluator has ended."""
        # The record's copy is taken first, since an evaluator may change the output.
        output = result.output
        recorded = output if type(output) is str and output.isascii() else to_json(output)
        scoring = _Scoring(pending, result, done, recorded, {}, 0)
        if result.error is None:
            if recorded is not output and not result.lossy:
                result.lossy = is_lossy(output, recorded)
            if type(output) is Yielded:
                output = joined(output)
                if isinstance(output, str) and holds_secret(encode(output)):
                    # Split among chunks, the secret would not be masked.
                    scoring.recorded_output = [to_json(output)]
            self._start_checks(scoring, output, self._checks)
        elif result.spans and not result.infrastructure:
            self._start_checks(scoring, output, self._checks_of_steps)
        if not scoring.waiting:
            done(pending, _trial(scoring))

    def _start_checks(self, scoring: _Scoring, output: Any, checks: list[_Check]) -> None:
        pending, result, verdicts = scoring.pending, scoring.result, scoring.verdicts
        case, settled = pending.case, result.verdicts
        if result.dialogue is not None and type(output) is list:
            output = Transcript(output, result.dialogue, result.spans)
        # What evaluators may ask for, less what this trial lacks and what none asks for.
        values = {"input": case.input, "output": output, "expected": case.expected}
        if (expected := case.expected) is UNSET:
            del values["expected"]
        if extra := self._extra_arguments:
            if "row" in extra:
                values["row"] = case.row()
            if "outputs" in extra:
                values["outputs"] = outputs_of(result.output, result.yielded)
        for check in checks:
            name, function = check.name, check.function
            if settled and name in settled:
                verdicts[name] = settled[name]
                continue
            if check.compares and expected is not UNSET:
                try:
                    verdict = function(output, expected)
                    verdicts[name] = verdict if verdict is PASSED else to_verdict(verdict)
                except Exception as error:
                    verdicts[name] = verdict_of_exception(error)
                continue
            try:
                keywords = {}
                for argument in check.arguments:
                    keywords[argument] = values[argument]
            except KeyError:
                try:
                    keywords = _partial_arguments(check.evaluator, values, result)
                except EvaluatorError as error:
                    verdicts[name] = verdict_of_exception(error)
                    continue
            if (begin := check.begin) is None:
                try:
                    verdicts[name] = to_verdict(function(**keywords))
                except Exception as error:
                    verdicts[name] = verdict_of_exception(error)
                continue
            if check.case_parts:
                for argument in check.case_parts:
                    if type(keywords.get(argument)) in _CONTAINERS:
                        keywords[argument] = own_copy(keywords[argument])
            verdicts[name] = None  # Holds the check's place in the eval's order.
            scoring.waiting += 1
            if pending.replies is not None:
                function = answered_from(pending.replies.checks.get(name), function)
            timeout, key = self._timeout, (scoring, check)
            call = Call(
                function, (), keywords, case.id, pending.repeat, timeout, self._checked, key
            )
            if check.is_judge:
                self._sessions.judge_slots.acquire(partial(begin, call))
            else:
                begin(call)

    def _checked(self, call: Call, value: Any, error: BaseException | None) -> None:
        scoring, check = call.key
        is_judge, grading = check.is_judge, check.grading
        if error is None:
            verdict = PASSED if value is True and grading is None else to_verdict(value, grading)
            if "expected" in call.keywords and call.keywords["expected"] is None:
                verdict = _unless_vacuous(verdict, scoring)
        elif isinstance(error, TimedOut):
            verdict = Verdict(
                "error", reason=f"The check did not finish within {call.timeout:g} s."
            )
        else:
            verdict = verdict_of_exception(error)
        assert call.capture is not None
        if (spans := call.capture.finish()) or is_judge:
            spans = spans and self._sessions.models.settle(spans)
            usage = total_usage(spans)
            judged = verdict.judged or usage is not None or (is_judge and verdict.status == "error")
            verdict = replace(verdict, judged=judged, usage=usage, spans=spans if judged else ())
        if is_judge:
            self._sessions.judge_slots.release()
        scoring.verdicts[check.name] = verdict
        scoring.waiting -= 1
        if not scoring.waiting:
            scoring.done(scoring.pending, _trial(scoring))


def _partial_arguments(
    evaluator: Evaluator, values: dict[str, Any], result: TargetResult
) -> dict[str, Any]:
    """The arguments of an evaluator that reads the trace, or meets a case without `expected`."""
    keywords = {name: values[name] for name in evaluator.arguments if name in values}
    if evaluator.needs_expected and "expected" not in values:
        if not evaluator.expected_may_be_none:
            raise EvaluatorError(_NO_EXPECTED)
        keywords["expected"] = None
    if "trace" in evaluator.arguments or "trace_summary" in evaluator.arguments:
        if not evaluator.needs_steps(keywords):
            return keywords | {"trace": result.trace(steps=False)}
        if not result.spans:
            raise EvaluatorError(_NO_TRACE)
        if "trace" not in values:
            values["trace"] = result.trace()
        if "trace" in evaluator.arguments:
            keywords["trace"] = values["trace"]
        if "trace_summary" in evaluator.arguments:
            keywords["trace_summary"] = values["trace"].summary()
    return keywords


def _unless_vacuous(verdict: Verdict, scoring: _Scoring) -> Verdict:
    """No output against no expectation would pass `output == expected` on no evidence."""
    if verdict and scoring.pending.case.expected is UNSET and scoring.result.output is None:
        return Verdict("error", reason=_NO_EXPECTED)
    return verdict


def _trial(scoring: _Scoring) -> Trial:
    pending, result = scoring.pending, scoring.result
    status: TrialStatus = "pass"
    error = result.error
    if error is not None:
        status = "fail" if result.failed else "error"
        if scoring.verdicts:
            error, scoring.verdicts = _with_failed_checks(error, scoring.verdicts), {}
    else:
        for verdict in scoring.verdicts.values():
            if verdict is not PASSED:
                status, error = trial_status(scoring.verdicts)
                break
    return Trial(
        pending.case.id,
        pending.repeat,
        pending.case.case_hash,
        status,
        result.start,
        result.duration_ms,
        scoring.recorded_output,
        scoring.verdicts,
        error,
        result.yielded,
        None if type(result.output) is str else type_name(result.output),
        result.infrastructure,
        pending.attempt,
        total_usage(result.spans) if result.spans else None,
        result.spans,
        pending.extra,
        result.output_masked or result.trace_masked,
        result.lossy,
        result.dialogue,
        result.first_token_ms,
        result.live_first_token_ms,
        result.stray_calls,
    )


def _with_failed_checks(error: str, verdicts: Mapping[str, Verdict]) -> str:
    """What the steps before an error did wrong explains it. An unfinished trial passes nothing."""
    failed = [
        f"{name} failed: {verdict.reason}" if verdict.reason else f"{name} failed."
        for name, verdict in verdicts.items()
        if verdict.status == "fail"
    ]
    own = error.partition(BEFORE_THE_ERROR)[0]  # A rescore meets the earlier checks' findings.
    return own + BEFORE_THE_ERROR + "\n".join(failed) if failed else own


def trial_status(verdicts: Mapping[str, Verdict]) -> tuple[TrialStatus, str | None]:
    """A trial's status from its checks', with the error where there is one."""
    for name, verdict in verdicts.items():
        if verdict.status == "error":
            return "error", f"{name}: {verdict.reason}"
    statuses = {verdict.status for verdict in verdicts.values()}
    if "fail" in statuses:
        return "fail", None
    return ("pass", None) if "pass" in statuses else ("error", _ALL_SKIPPED)
