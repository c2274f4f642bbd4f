"""Runs the checks that cases carry. They are only data: none names a file or any code."""

import asyncio
import inspect
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from assay.core.cases import Case
from assay.core.errors import ConfigError, EvaluatorError, UsageError
from assay.core.fields import dig
from assay.core.jsonform import canonical, decode, digest, preview
from assay.core.trials import Verdict, count_parts, fail, skip
from assay.datasets.checks import Check
from assay.datasets.errors import RowError
from assay.datasets.reading import Reading
from assay.evaluators.evaluator import Evaluator, Versioning
from assay.evaluators.fields import reading_by
from assay.evaluators.reading import answer_of, parsed
from assay.evaluators.verdicts import to_verdict, verdict_of_exception

JUDGE = "llm:judge"
RUBRIC = "rubric"
CASE_CHECKS = frozenset({"checks", RUBRIC})
"""The names of the checks that run cases' own."""
_REVISION = 1
"""Raise it when the same checks could give another verdict."""
_OF_THE_TRACE = frozenset({"tool_calls", "ops", "budget"})
_NONE = skip("This case has no such checks of its own.")


def kinds_in(reading: Reading) -> frozenset[str]:
    """The kinds of check that a dataset's active cases have. One that cannot run is refused."""
    kinds: set[str] = set()
    for line, case in reading.with_checks():
        try:
            kinds |= require_runnable(case) if case.status == "active" else set()
        except RowError as error:
            raise reading.located(line, error) from None
    return frozenset(kinds)


def kinds_of(case: Case) -> set[str]:
    return {Check.of(written).kind for written in case.checks or ()}


def require_runnable(case: Case) -> set[str]:
    """The kinds of a case's checks, each of which has been made once to try its settings."""
    for written in case.checks or ():
        check = Check.of(written)
        try:
            parts = _parts(canonical(written))
        except (UsageError, TypeError) as error:
            raise RowError(f"the check {preview(written)} cannot be used. {error}") from None
        needs_expected = any(part.needs_expected and value is UNSET for part, value in parts)
        if needs_expected and case.expected is UNSET:
            raise RowError(f"the check {check.name!r} has no value, and the case no 'expected'.")
    return kinds_of(case)


def case_evaluators(kinds: Collection[str]) -> list[Evaluator]:
    """What runs checks of these kinds. Rubrics are apart, since judges are paid and limited."""
    evaluators: list[Evaluator] = []
    if built_in := set(kinds) - {RUBRIC}:
        checks = CaseChecks(reads_trace=not built_in.isdisjoint(_OF_THE_TRACE))
        checks.reading_of = next(filter(None, map(reading_by, built_in)), None)
        evaluators.append(checks)
    if RUBRIC in kinds:
        evaluators.append(CaseRubrics())
    return evaluators


class CaseChecks(Evaluator):
    """Passes when all of a case's built-in checks do. The case's hash covers which they are."""

    runs_case_checks = True

    def __init__(self, *, reads_trace: bool) -> None:
        super().__init__(self._check, name="checks", version=digest(_REVISION), mode="async")
        self.arguments = ("output", "row", *(["trace"] if reads_trace else []))

    def needs_steps(self, arguments: Mapping[str, Any]) -> bool:
        return any(
            "trace" in part.arguments and part.reads_steps
            for written in _written(arguments["row"], rubrics=False)
            for part, _ in _parts(canonical(written))
        )

    async def _check(self, output: Any, row: Mapping[str, Any], trace: Any = None) -> Verdict:
        checks = _written(row, rubrics=False)
        verdicts = [await _verdict(written, output, row, trace) for written in checks]
        whole = _all_of(verdicts)
        # Their scores are on different scales, so only passing counts.
        return replace(whole, score=None if whole.score is None else float(whole.passed))


class CaseRubrics(Evaluator):
    """Passes when the project's judge finds that the output meets all of a case's rubrics."""

    runs_case_checks = True

    def __init__(self) -> None:
        from assay.evaluators.judges.rubrics import llm_judge

        self._judge = llm_judge(JUDGE, "A case's own.")
        super().__init__(self._check, name=RUBRIC, mode="async", models=self._judge.models)

    @property
    def versioning(self) -> Versioning:
        return self._judge.versioning

    @property
    def version(self) -> str:
        try:
            return digest([_REVISION, self._judge.version])
        except ConfigError as error:
            raise ConfigError(f"A case has a rubric, for the project's judge. {error}") from error

    async def _check(self, output: Any, row: Mapping[str, Any]) -> Verdict:
        verdicts = []
        for written in _written(row, rubrics=True):
            verdicts.append(await _verdict(written, output, row, model=self.models[0]))
        return _all_of(verdicts)


def _written(row: Mapping[str, Any], *, rubrics: bool) -> list[Any]:
    return [each for each in row.get("checks", ()) if (Check.of(each).kind == RUBRIC) == rubrics]


@lru_cache(maxsize=1024)
def _parts(written: bytes, model: Any = JUDGE) -> list[tuple[Evaluator, Any]]:
    """The evaluators of one check, by its JSON. A run with no such checks imports none."""
    from assay.evaluators.by_name import evaluators_of

    return evaluators_of(Check.of(decode(written)), model)


async def _verdict(
    written: Any, output: Any, row: Mapping[str, Any], trace: Any = None, model: Any = JUDGE
) -> Verdict:
    check = Check.of(written)
    reads_output = check.kind not in _OF_THE_TRACE
    # The check would fail for want of anything to read, which is no reason to pass.
    if check.negated and reads_output and (lack := _lack(output, check.options.get("field"))):
        return fail(f"{check.name}: The output {lack}.")
    offered = {"input": row["input"], "output": output, "row": row, "trace": trace}
    expected = row.get("expected", UNSET)
    parts = _parts(canonical(written), model)
    if check.name == "not_contains" and check.value is UNSET and isinstance(expected, list):
        parts = [(parts[0][0], needle) for needle in expected] or parts
    verdicts = []
    for evaluator, value in parts:
        offered["expected"] = expected if value is UNSET else value
        verdict = await _ask(evaluator, offered)
        if check.negated and verdict.status in ("pass", "fail"):
            verdict = _negation(verdict, check, output)
        verdicts.append(verdict)
    whole = _all_of(verdicts)
    return whole if whole.passed else replace(whole, reason=f"{check.name}: {whole.reason}")


def _lack(output: Any, field: str | None) -> str | None:
    read = dig(parsed(output), field) if field else output
    if read is None or read is UNSET:
        return f"has nothing in {field!r}" if field else "is null"
    if isinstance(read, str) and read.strip() and not answer_of(read).strip():
        return "has only thinking, and no answer"
    return None


async def _ask(evaluator: Evaluator, offered: Mapping[str, Any]) -> Verdict:
    arguments = {name: offered[name] for name in evaluator.arguments if offered[name] is not UNSET}
    try:
        if evaluator.needs_expected and "expected" not in arguments:
            raise EvaluatorError("This check needs a value, or `expected` in the case.")
        if evaluator.mode == "thread":
            return to_verdict(await asyncio.to_thread(evaluator.function, **arguments))
        answer = evaluator.function(**arguments)
        return to_verdict(await answer if inspect.isawaitable(answer) else answer)
    except Exception as error:
        return verdict_of_exception(error)


def _negation(verdict: Verdict, check: Check, output: Any) -> Verdict:
    if not verdict.passed:
        return replace(verdict, status="pass", score=1.0, label=None, parts=None)
    what = "`expected`" if check.value is UNSET else preview(check.value)
    where = "the steps taken" if check.kind in _OF_THE_TRACE else preview(output)
    reason = verdict.reason or f"{what} matches {where}"
    return replace(verdict, status="fail", score=0.0, reason=reason, label=None, parts=None)


def _all_of(verdicts: list[Verdict]) -> Verdict:
    """An error outweighs a failure, and a failure a pass. The score is the lowest."""
    for status in ("error", "fail", "pass"):
        if worst := [verdict for verdict in verdicts if verdict.status == status]:
            break
    else:
        return verdicts[0] if verdicts else _NONE
    reasons = dict.fromkeys(verdict.reason for verdict in worst if verdict.reason)
    return replace(
        min(worst, key=lambda verdict: verdict.score or 0),
        reason="; ".join(reasons) or None,
        parts=count_parts(verdicts),
        judged=any(verdict.judged for verdict in verdicts),
        cached=all(verdict.cached for verdict in verdicts),
        infrastructure=any(verdict.infrastructure for verdict in worst),
    )
