"""What a judge was shown of a trial, as its own trace has it. Nothing here tells its verdict."""

from typing import Any

from msgspec import Struct

from assay.conversations.transcripts import messages_of
from assay.core.jsonform import as_text
from assay.evaluators.judges.question import presented
from assay.stores import Item
from assay.tracing.messages import parse_json, text_in


class Part(Struct, frozen=True):
    name: str
    """Such as "input", "context" or "output"."""
    value: Any
    is_whole: bool
    """Whether it is the trial's own value of that name, and not something made of it."""


class Material(Struct, frozen=True):
    questions: list[list[Part]]
    """One for each time that one of Assay's judges was put to work, as on each turn."""
    prompt: Any
    """The first request to a model, if any. A later one may quote the judge's answer."""


def material_of(item: Item, judge: str) -> Material:
    spans = sorted(item.trial.checks[judge].spans, key=lambda span: span.start)
    own = {
        "input": item.case.input,
        "expected": item.case.expected,
        "output": item.trial.whole_output,
    }
    questions: list[dict[str, str]] = []
    for span in spans:
        messages = messages_of(span.inputs)
        texts = presented(text_in(messages[-1])) if messages else {}
        if texts and texts not in questions:
            questions.append(texts)
    return Material(
        [[_part(name, text, own) for name, text in texts.items()] for texts in questions],
        next((span.inputs for span in spans if span.usage is not None), None),
    )


def _part(name: str, text: str, own: dict[str, Any]) -> Part:
    if name in own and as_text(own[name]) == text:
        return Part(name, own[name], True)
    parsed = parse_json(text)
    return Part(name, parsed if isinstance(parsed, dict | list) else text, False)
