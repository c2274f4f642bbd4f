"""Removes second reports of the same work, so that each call and each token counts once."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from assay.core.spans import AGENT, FUNCTION, LLM, TOOL, UNREAD, Span, ancestors, total_usage

# What a span that is removed may know, and the one that stays may not.
_DETAILS = ("inputs", "outputs", "model", "provider", "call_id", "finish_reason")
# Two instrumentations read their clocks a moment apart.
_SLACK_SECONDS = 0.002


def count_once(spans: Sequence[Span]) -> list[Span]:
    """One trace's spans, in the same order, with full names and with each call there once.

    Of two reports of one call the inner stays, or Assay's own if there is one. An agent whose
    totals repeat its model calls' stays, without the totals.
    """
    reports = [s for s in spans if s.op_type != AGENT and s.usage and s.source != UNREAD]
    spans = [span for span in spans if not _is_reported(span, reports)]
    by_id = {span.op_id: span for span in spans}
    repeats: dict[str, list[str]] = defaultdict(list)
    for repeat, original in _nested(spans, by_id):
        repeats[repeat.op_id].append(original.op_id)
    for match in (_side_by_side, _uncounted):
        for repeat, original in match([span for span in spans if span.op_id not in repeats]):
            repeats[repeat.op_id].append(original.op_id)
            around = {None, *(outer.op_id for outer in ancestors(repeat, by_id))}
            if original.endpoint and original.parent_id in around:
                # The report knows which of the framework's steps made the call.
                by_id[original.op_id] = replace(original, parent_id=repeat.parent_id)

    kept = {
        op_id: span
        for op_id, span in by_id.items()
        if op_id not in repeats or span.op_type == AGENT
    }
    for op_id, originals in repeats.items():
        repeat = by_id[op_id]
        survivors = [kept[survivor] for survivor in originals if survivor not in repeats]
        if repeat.op_type == AGENT:
            kept[op_id] = replace(repeat, usage=None)
        elif len(survivors) == 1:
            survivors = [_completed(survivors[0], repeat)]
        if survivors:
            kept[survivors[-1].op_id] = _with_usage(survivors, repeat)
    return [
        _placed(span, [outer for outer in ancestors(span, by_id) if outer.op_id in kept])
        for span in kept.values()
    ]


def _is_reported(span: Span, reports: Sequence[Span]) -> bool:
    """Whether it is a call that Assay could not read, within a report that says more."""
    if span.source != UNREAD or span.unanswered or (span.usage and span.usage.lost):
        return False
    start = replace(span, duration_ms=0.0)
    return any(report.endpoint is None and _coincide(report, start) for report in reports)


def _nested(spans: Sequence[Span], by_id: Mapping[str, Span]) -> Iterator[tuple[Span, Span]]:
    """(repeat, original) for each span that lies inside another report of the same work."""
    for inner in spans:
        if inner.usage is None and inner.op_type != TOOL:
            continue
        enclosing = list(ancestors(inner, by_id))
        if enclosing and enclosing[-1].parent_id == inner.op_id:
            continue  # Parents in a loop would each be a repeat of the other.
        for outer in enclosing:
            if _same_work(outer, inner):
                if outer.source is not None or (inner.source and _only_wraps(outer)):
                    yield outer, inner
                elif inner.source is not None:
                    yield inner, outer
            # A model call made by a tool is no part of the model call that is running the tool.
            if outer.op_type == TOOL:
                break


def _only_wraps(span: Span) -> bool:
    """A function that stands in for a model, and has not said what it used."""
    return span.provider == FUNCTION and span.usage is not None and not span.usage.tokens


def _same_work(outer: Span, inner: Span) -> bool:
    if inner.op_type == TOOL:
        # Seen by one source, a tool inside itself is recursion.
        same = (outer.op_type, outer.op_name) == (TOOL, inner.op_name)
        return same and outer.source != inner.source
    if outer.op_type == AGENT:
        return outer.usage is not None and inner.op_type in (LLM, AGENT)
    return outer.usage is not None and outer.op_type == inner.op_type


def _side_by_side(spans: Sequence[Span]) -> Iterator[tuple[Span, Span]]:
    """Instrumentations that work by callbacks are not the parents of the spans inside theirs.

    Their report of a call lies around the other in time, and agrees with it.
    """
    alike: dict[object, list[Span]] = defaultdict(list)
    for span in spans:
        if span.op_type == TOOL:
            alike[span.op_name].append(span)
        elif span.usage is not None and span.usage.tokens and span.op_type != AGENT:
            alike[span.op_type, span.usage.tokens_in, span.usage.tokens_out].append(span)
    for group in alike.values():
        by_source: dict[str | None, list[Span]] = defaultdict(list)
        for span in sorted(group, key=_end):
            by_source[span.source].append(span)
        # Assay's own come first, so that they are the originals.
        originals, *others = (by_source[key] for key in sorted(by_source, key=_own_first))
        for reports in others:
            for original in originals:
                repeat = next((span for span in reports if _coincide(span, original)), None)
                if repeat is not None:
                    reports.remove(repeat)
                    yield repeat, original
            originals += reports


def _uncounted(spans: Sequence[Span]) -> Iterator[tuple[Span, Span]]:
    """A report that lies around a request which Assay saw, where one of the two has no counts."""
    sent = [span for span in spans if span.endpoint is not None]
    taken = set()
    for report in sorted(spans, key=_end) if sent else ():
        if report.source in (None, UNREAD) or report.usage is None:
            continue
        for call in sorted(sent, key=_end):
            counted = report.usage.tokens and call.usage and call.usage.tokens
            free = (call.op_id, report.source) not in taken and call.op_type == report.op_type
            within = call.duration_ms <= report.duration_ms and _coincide(report, call)
            if free and within and not counted and report.model in (None, call.model, call.op_name):
                taken.add((call.op_id, report.source))
                yield report, call
                break


def _own_first(source: str | None) -> tuple[bool, str]:
    return source is not None, source or ""


def _end(span: Span) -> float:
    return span.start + span.duration_ms / 1000


def _coincide(one: Span, other: Span) -> bool:
    """Whether the shorter lies within the longer."""
    inner, outer = sorted((one, other), key=lambda span: span.duration_ms)
    slack = min(_SLACK_SECONDS, inner.duration_ms / 1000 / 10)
    return outer.start - slack <= inner.start and _end(inner) <= _end(outer) + slack


def _completed(span: Span, repeat: Span) -> Span:
    details = {name: getattr(repeat, name) for name in _DETAILS if getattr(span, name) is None}
    return replace(span, **details)


def _with_usage(survivors: list[Span], repeat: Span) -> Span:
    """The last survivor, with the tokens or the price that only the repeat reported."""
    last = survivors[-1]
    known, offered = total_usage(survivors), repeat.usage
    if known is None or offered is None or known.lost or (last.source is None and not known.tokens):
        return last
    adds_price = len(survivors) == 1 and known.unpriced and known.tokens == offered.tokens
    if not known.tokens or (adds_price and not offered.unpriced):
        return replace(last, usage=offered)
    return last


def _placed(span: Span, enclosing: list[Span]) -> Span:
    full_name = ".".join(step.op_name for step in (*reversed(enclosing), span))
    parent_id = enclosing[0].op_id if enclosing else None
    return replace(span, parent_id=parent_id, op_full_name=full_name)
