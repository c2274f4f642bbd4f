"""A judge of which of two outputs is better."""

import asyncio
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from msgspec import UNSET, Struct

from assay.core.jsonform import as_text
from assay.evaluators.judges.question import Question, rubric_file
from assay.evaluators.judges.scales import Labels
from assay.models.model import Model, ModelSource

Winner = Literal["a", "b", "tie"]

_PARTS = ("input", "expected", "output_a", "output_b")
_A_FIRST: dict[str | None, Winner] = {"A": "a", "B": "b", "TIE": "tie"}
_B_FIRST: dict[str | None, Winner] = {"A": "b", "B": "a", "TIE": "tie"}


class Preference(Struct, frozen=True):
    """`orders` and `reasons` are with `a` shown first, and then with `b` shown first."""

    winner: Winner
    inconsistent: bool
    """The two orders disagreed, which makes a tie."""
    reasons: tuple[str, str]
    orders: tuple[Winner, Winner]
    cached: bool = False


class PairwiseJudge:
    def __init__(self, question: Question, name: str) -> None:
        self.name = name
        self.models: tuple[Model, ...] = (question.model,)
        self._question = question

    @property
    def version(self) -> str:
        return self._question.version

    async def compare(self, input: Any, a: Any, b: Any, expected: Any = UNSET) -> Preference:
        """Ask in both orders at once, since models favour a position. Raises if either fails."""
        if as_text(a) == as_text(b):
            same = "The two outputs are the same."
            return Preference("tie", False, (same, same), ("tie", "tie"))
        asked = (
            self._question.ask(dict(zip(_PARTS, (input, expected, *pair), strict=True)))
            for pair in ((a, b), (b, a))
        )
        # Both are seen to the end, so that an answer which is paid for is traced and cached.
        first, second = await asyncio.gather(*asked, return_exceptions=True)
        if isinstance(first, BaseException):
            raise first
        if isinstance(second, BaseException):
            raise second
        orders = (_A_FIRST[first.label], _B_FIRST[second.label])
        inconsistent = orders[0] != orders[1]
        return Preference(
            winner="tie" if inconsistent else orders[0],
            inconsistent=inconsistent,
            reasons=(first.reason or "", second.reason or ""),
            orders=orders,
            cached=first.cached and second.cached,
        )

    def __assay_identity__(self) -> Any:
        return self.version

    def __repr__(self) -> str:
        return f"<pairwise judge {self.name}>"


def pairwise(
    llm: ModelSource,
    rubric: str | Path,
    name: str | None = None,
    *,
    examples: Sequence[Mapping[str, Any]] = (),
    temperature: float | None = None,
) -> PairwiseJudge:
    """A model says which of two outputs better meets one criterion."""
    file, scale = rubric_file(rubric), Labels(("A", "B", "TIE"), "A")
    question = Question(llm, "pairwise", file or rubric, scale, _PARTS, examples, temperature)
    return PairwiseJudge(question, name or (file.stem if file else "pairwise"))
