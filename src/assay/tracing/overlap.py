"""Removes second reports of the same work, so that each call and each token counts once."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from assay.core.spans import TOOL, Span, ancestors

# What a span that is removed may know, and the one that stays may not.
_DETAILS = ("inputs", "outputs", "model", "provider", "call_id", "finish_reason")


def count_once(spans: Sequence[Span], reported: Collection[str] | None = None) -> list[Span]:
    """One trace's spans, in the same order, with each model call and tool call there once.

    A model span around other model spans repeats them, as does a tool span around one of the same
    name. `reported` holds the ids of the spans that came from OpenTelemetry, when not all did;
    Assay's own are always kept.
    """
    by_id = {span.op_id: span for span in spans}
    if reported is None:
        reported = by_id.keys()
    repeats: dict[str, list[Span]] = defaultdict(list)
    for span in spans:
        for outer in ancestors(span, by_id):
            if _same_work(outer, span):
                if outer.op_id in reported:
                    repeats[outer.op_id].append(span)
                elif span.op_id in reported:
                    repeats[span.op_id].append(outer)
            if outer.op_type == TOOL:
                break
    kept = {span.op_id: span for span in spans if span.op_id not in repeats}
    for op_id, others in repeats.items():
        heirs = [other.op_id for other in others if other.op_id in kept]
        if len(heirs) == 1:
            kept[heirs[0]] = _completed(kept[heirs[0]], by_id[op_id])
    return [
        _placed(span, [up for up in ancestors(span, by_id) if up.op_id in kept])
        for span in kept.values()
    ]


def _same_work(outer: Span, inner: Span) -> bool:
    if outer.op_type != inner.op_type:
        return False
    if outer.op_type == TOOL:
        return outer.op_name == inner.op_name
    return outer.usage is not None and inner.usage is not None


def _completed(span: Span, other: Span) -> Span:
    details = {name: getattr(other, name) for name in _DETAILS if getattr(span, name) is None}
    return replace(span, **details)


def _placed(span: Span, enclosing: list[Span]) -> Span:
    full_name = ".".join(step.op_name for step in (*reversed(enclosing), span))
    return replace(
        span, parent_id=enclosing[0].op_id if enclosing else None, op_full_name=full_name
    )
