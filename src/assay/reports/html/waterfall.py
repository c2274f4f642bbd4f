"""Lays a trace out as a waterfall: each step under the one that encloses it."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct

from assay.core.spans import (
    GAP,
    LLM,
    MESSAGES,
    TOOL,
    TOOL_REQUEST,
    Span,
    Usage,
    as_tree,
    elapsed_ms,
    total_usage,
)
from assay.tracing.calls import ToolCall, tool_calls

MAX_STEPS = 300
MAX_INDENT = 6
_MOST_OF_A_VALUE = 6000


class Step(Struct, frozen=True):
    span: Span
    depth: int
    kind: str
    """One of model, tool and other."""
    start: float
    width: float
    """Both in percent of the whole."""


class Waterfall(Struct, frozen=True):
    steps: list[Step]
    total: int
    duration_ms: float
    timed: bool
    tool_calls: int
    usage: Usage | None
    gaps: list[str]
    """Why steps may be missing."""
    room: int
    """How many characters of each input and output are shown."""


def lay_out(spans: Sequence[Span], budget: int) -> Waterfall:
    """`budget` is the characters that the steps' inputs and outputs share.

    `TraceView` refuses an incomplete trace, since checks rely on it. Here one is shown as such.
    """
    real = sorted((s for s in spans if s.op_type not in (GAP, MESSAGES)), key=lambda s: s.start)
    real = _with_untraced_tools(real)
    origin = real[0].start if real else 0.0
    whole, kept = elapsed_ms(real), real[:MAX_STEPS]
    # Tool calls that were read from a conversation have an order, and no times.
    timed = whole > 0 and any(span.duration_ms > 0 for span in real)
    scale = 100 / whole if timed else 0.0
    steps = [
        Step(
            span,
            min(depth, MAX_INDENT),
            _kind(span),
            (span.start - origin) * 1000 * scale,
            max(span.duration_ms, 0.0) * scale,
        )
        for depth, span in as_tree(kept)
    ]
    return Waterfall(
        steps,
        len(real),
        whole,
        timed,
        sum(_kind(span) == "tool" for span in real),
        total_usage(real),
        [span.error or "" for span in spans if span.op_type == GAP],
        min(max(budget // (2 * len(kept) or 1), 40), _MOST_OF_A_VALUE),
    )


def _with_untraced_tools(spans: list[Span]) -> list[Span]:
    """A tool call that only the model's calls show gets a step, after the call that asked."""
    asked: dict[str | None, list[ToolCall]] = defaultdict(list)
    for call in tool_calls(spans):
        asked[call.op_id].append(call)
    steps = []
    for span in spans:
        steps.append(span)
        for number, call in enumerate(asked[span.op_id] if span.op_type == LLM else ()):
            steps.append(
                Span(
                    op_id=f"{span.op_id}/{number}",
                    op_name=call.name,
                    op_full_name=call.name,
                    op_type=TOOL_REQUEST if call.status == "requested" else TOOL,
                    start=span.start + span.duration_ms / 1000,
                    duration_ms=0.0,
                    parent_id=span.parent_id,
                    inputs=call.args,
                    outputs=call.result,
                    status="error" if call.status == "error" else "ok",
                )
            )
    return steps


def _kind(span: Span) -> str:
    if span.usage is not None:
        return "model"
    return "tool" if span.op_type in (TOOL, TOOL_REQUEST) else "other"
