"""Applies any evaluator to the outputs of one step of a trace."""

import inspect
from collections.abc import Awaitable
from typing import Any, Literal

from msgspec.structs import replace

from assay.core.errors import did_you_mean
from assay.core.inline_data import restored
from assay.core.jsonform import digest, to_json
from assay.core.streams import joined
from assay.core.trials import Verdict
from assay.evaluators.adapt import adapt
from assay.evaluators.evaluator import CheckWrapper
from assay.evaluators.verdicts import to_verdict, verdict_of_exception
from assay.tracing.view import OpRow, TraceView

At = Literal["first", "last"]


class StepOutput(CheckWrapper):
    """Checks one step's output."""

    def __init__(self, op: str, check: Any, at: At, name: str | None) -> None:
        self._op, self._at = op, at
        inner = adapt(check)
        super().__init__(self._evaluate, inner, name or f"{inner.name}@{op}")
        from_case = (name for name in inner.arguments if name not in ("output", "outputs", "trace"))
        self.arguments = ("trace", *from_case)

    @property
    def version(self) -> str:
        return digest(["trajectory.op_output", self._op, self._at, self._check.version])

    def _evaluate(self, trace: TraceView, **from_case: Any) -> Any:
        step = trace.first(self._op) if self._at == "first" else trace.last(self._op)
        if step is None:
            names = {row.op_name for row in trace.rows}
            return self._fail(
                f"The step {self._op!r} did not run." + did_you_mean(self._op, sorted(names))
            )
        if step.status != "ok":
            return replace(
                self._fail(f"The step {self._op!r} gave no output: {step.error}"), op=step.op_id
            )
        # A copy, since the check may change what it is given, and the record holds the original.
        output = restored(to_json(step.outputs))
        is_stream = step.streamed and isinstance(output, list) and bool(output)
        whole = joined(output) if is_stream else output
        offered = {"output": whole, "outputs": [output], "trace": trace, **from_case}
        arguments = {name: offered[name] for name in self._check.arguments if name in offered}
        try:
            answer = self._check.function(**arguments)
        except Exception as error:
            answer = verdict_of_exception(error)
        return (self._awaited if inspect.isawaitable(answer) else self._about)(answer, step)

    async def _awaited(self, pending: Awaitable[Any], step: OpRow) -> Verdict:
        try:
            answer = await pending
        except Exception as error:
            answer = verdict_of_exception(error)
        return self._about(answer, step)

    def _about(self, answer: Any, step: OpRow) -> Verdict:
        return replace(to_verdict(answer, self.grading), op=step.op_id)

    def _fail(self, reason: str) -> Verdict:
        return replace(to_verdict(False, self.grading), reason=reason)
