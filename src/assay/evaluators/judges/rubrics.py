"""Judges that hold one output to a rubric."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from assay.core.errors import EvaluatorError, UsageError
from assay.core.fields import dig
from assay.core.jsonform import digest
from assay.core.measures import UNIT_SCALE, Scale
from assay.core.trials import Verdict
from assay.evaluators.evaluator import Evaluator, Versioning
from assay.evaluators.fields import parsed
from assay.evaluators.judges.question import Question, rubric_file
from assay.evaluators.judges.scales import Labels, Scores
from assay.evaluators.verdicts import Grading
from assay.models.model import ModelSource

Examples = Sequence[Mapping[str, Any]]

PARTS = ("input", "expected", "row", "trace_summary", "output")
"""What a judge can be shown, in the order that it sees them."""
DEFAULT_PARTS = ("input", "expected", "output")


class Judge(Evaluator):
    """`await judge(input=..., output=...)` gives a verdict, or raises. It never guesses."""

    def __init__(
        self, question: Question, *, name: str, parts: Sequence[str], field: str | None = None
    ) -> None:
        super().__init__(self._judge, name=name, mode="async", models=(question.model,))
        self.arguments = tuple(parts)
        self._question = question
        self._parts = tuple(parts)
        self._field = field
        self.categories = question.categories

    @property
    def version(self) -> str:
        return digest([self._question.version, self._settings()])

    @property
    def versioning(self) -> Versioning:
        return "partial" if self._question.model.is_opaque else "complete"

    @property
    def rubric(self) -> str:
        return self._question.read_rubric()

    def _settings(self) -> Any:
        return [self._parts, self._field]

    async def _judge(self, **arguments: Any) -> Verdict:
        for needed in ("output", "expected") if self.needs_expected else ("output",):
            if arguments.get(needed, UNSET) is UNSET:
                raise EvaluatorError(f"The judge {self.name!r} needs `{needed}`, and has none.")
        material = await self._material(arguments)
        if self._field is not None:
            material["output"] = dig(parsed(arguments["output"]), self._field)
            if material["output"] is UNSET:
                worst = (self.grading or Grading()).scale[0]
                return Verdict("fail", worst, f"The output has no field {self._field!r}.")
        # The record has the usual parts already, and whoever labels it needs any others too.
        is_usual = self._parts == DEFAULT_PARTS and self._field is None
        return await self._question.ask(material, keep=not is_usual)

    async def _material(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return {part: arguments.get(part, UNSET) for part in self._parts}


def judge(
    llm: ModelSource,
    rubric: str | Path,
    name: str | None = None,
    *,
    labels: Sequence[str] = ("PASS", "FAIL"),
    pass_labels: Sequence[str] | str = ("PASS",),
    examples: Examples = (),
    temperature: float | None = None,
    field: str | None = None,
    show: Sequence[str] | None = None,
) -> Judge:
    """A model says whether the output meets one criterion, or which of `labels` it earns.

    A rubric that ends in .md or .txt is read from that file, which also names the judge.
    """
    parts, file = _ordered(show), rubric_file(rubric)
    scale = Labels(labels, pass_labels)
    question = Question(llm, "verdict", file or rubric, scale, parts, examples, temperature)
    name = name or (file.stem if file else "judge")
    return _judge_showing(question, name, show, field)


def llm_judge(
    resource: ModelSource,
    rubric: str | Path,
    name: str | None = None,
    *,
    threshold: float | None = None,
    scale: Scale = UNIT_SCALE,
    examples: Examples = (),
    temperature: float | None = None,
    field: str | None = None,
    show: Sequence[str] | None = None,
    rubric_is_text: bool = False,
    needs_score: bool = False,
) -> Judge:
    """A model scores the output on `scale`, and says whether it passes unless `threshold` does.

    Set `rubric_is_text` for a rubric that someone else wrote, so that it cannot name a file.
    With `needs_score`, a reply that only says whether it passes is an error, not a 1 or a 0.
    """
    parts, file = _ordered(show), None if rubric_is_text else rubric_file(rubric)
    # The threshold stays as it was written, since that is what the judge's version covers.
    grading = replace(Grading.declared(scale, threshold), threshold=threshold)
    scores = Scores(grading, needs_score=needs_score)
    question = Question(resource, "score", file or rubric, scores, parts, examples, temperature)
    name = name or (file.stem if file else "llm_judge")
    return _judge_showing(question, name, show, field).scoring(grading)


def _judge_showing(
    question: Question, name: str, show: Sequence[str] | None, field: str | None
) -> Judge:
    made = Judge(question, name=name, parts=_ordered(show), field=field)
    # A rubric that was written for a reference cannot be judged without one.
    made.needs_expected = show is not None and "expected" in made.arguments
    return made


def _ordered(show: Sequence[str] | None) -> tuple[str, ...]:
    if show is None:
        return DEFAULT_PARTS
    chosen = {show} if isinstance(show, str) else set(show)
    if not chosen <= set(PARTS):
        raise UsageError(f"A judge can be shown {', '.join(PARTS)}, but not {show!r}.")
    return tuple(part for part in PARTS if part in chosen or part == "output")
