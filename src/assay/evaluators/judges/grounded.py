"""Ready-made judges for applications that answer from retrieved passages."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from msgspec import UNSET

from assay.core.errors import EvaluatorError, UsageError
from assay.core.fields import dig
from assay.core.jsonform import to_json
from assay.evaluators.adapt import FunctionEvaluator
from assay.evaluators.judges.question import Question, prompt
from assay.evaluators.judges.rubrics import Examples, Judge, judge
from assay.evaluators.judges.scales import Labels
from assay.evaluators.reading import parsed
from assay.models.model import ModelSource

_PARTS = ("input", "context", "output")


class _ContextJudge(Judge):
    def __init__(
        self, question: Question, name: str, field: str | None, context: str | Callable[..., Any]
    ) -> None:
        super().__init__(question, name=name, parts=_PARTS, field=field)
        self._context = context if isinstance(context, str) else FunctionEvaluator(context)
        needed = ("row",) if isinstance(self._context, str) else self._context.arguments
        self.arguments = tuple(dict.fromkeys(("input", "output", *needed)))
        self.needs_expected = "expected" in needed
        if isinstance(context, str):
            self.reading_of = partial(_without_context, context)

    def _settings(self) -> Any:
        source = self._context if isinstance(self._context, str) else self._context.version
        return [super()._settings(), source, {"revision": 2}]

    async def _material(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        output, source = arguments["output"], self._context
        if isinstance(source, str):
            places = (parsed(output), arguments.get("input"), arguments.get("row"))
            found = (dig(place, source) for place in places)
            context = next((value for value in found if value is not UNSET), None)
            if isinstance(places[0], Mapping):
                # Left in, the passages would be judged as claims that support themselves.
                output = {key: value for key, value in places[0].items() if key != source}
        else:
            context = source(**{name: arguments.get(name) for name in source.arguments})
            context = await context if inspect.isawaitable(context) else context
        if _is_empty(to_json(parsed(context))):
            raise EvaluatorError(
                f"{self.name} found no retrieved context, or an empty one, which supports "
                "nothing. Its context= names a field of the output, "
                "the input or the case, or is a function that returns the passages; "
                f"it is {source!r}."
            )
        return {"input": arguments.get("input", UNSET), "context": context, "output": output}


def _without_context(field: str, output: Any) -> str | None:
    if dig(parsed(output), field) is UNSET:
        return f"reads the case's {field!r}, and not what was retrieved. Set its `context`."
    return None


def _is_empty(context: Any) -> bool:
    if isinstance(context, dict | list):
        return all(map(_is_empty, context.values() if isinstance(context, dict) else context))
    return context is None or (isinstance(context, str) and not context.strip())


def faithfulness(
    llm: ModelSource,
    *,
    context: str | Callable[..., Any] = "context",
    field: str | None = None,
    name: str = "faithfulness",
    examples: Examples = (),
    temperature: float | None = None,
) -> Judge:
    """Passes when the retrieved context supports every claim of the answer.

    `context` is a field of the output, else of the input, else of the case. It can also be a quick
    function that takes an evaluator's arguments, such as `trace`.
    """
    if not (isinstance(context, str) or callable(context)):
        raise UsageError(f"context is the name of a field, or a function, not {context!r}.")
    scale = Labels(("PASS", "FAIL"), "PASS")
    question = Question(
        llm, "verdict", prompt("faithfulness"), scale, _PARTS, examples, temperature
    )
    return _ContextJudge(question, name, field, context)


def answer_relevance(
    llm: ModelSource,
    *,
    field: str | None = None,
    name: str = "answer_relevance",
    examples: Examples = (),
    temperature: float | None = None,
) -> Judge:
    """Passes when the answer addresses the question, whether or not it is right."""
    rubric = prompt("answer_relevance")
    return judge(
        llm, rubric, name, examples=examples, temperature=temperature, field=field, show=["input"]
    )


def correctness(
    llm: ModelSource,
    *,
    field: str | None = None,
    name: str = "correctness",
    examples: Examples = (),
    temperature: float | None = None,
) -> Judge:
    """Passes when the answer means the same as `expected`, which the case must have."""
    rubric = prompt("correctness")
    show = ["input", "expected"]
    return judge(
        llm, rubric, name, examples=examples, temperature=temperature, field=field, show=show
    )
