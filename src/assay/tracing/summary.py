"""A trace as text for a judge, without whatever differs between two equal runs."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from assay.core.inline_data import labelled, may_hold_files
from assay.core.jsonform import canonical
from assay.core.spans import LLM, NOTES, TOOL, TOOL_REQUEST, Span, as_tree
from assay.tracing.calls import ToolCall
from assay.tracing.messages import objects_in

VALUE_LIMIT = 2000

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_CALL_IDS = ("tool_call_id", "tool_use_id", "call_id")
_CALL_TYPES = ("function", "function_call", "tool_use", "tool_call")
_ENVELOPE = ("id", "created", "created_at", "usage", "usage_metadata", "response_metadata")


def summarize(spans: Sequence[Span], calls: Sequence[ToolCall]) -> str:
    """One line a step, indented under its parent. Values are JSON, so none can forge a line."""
    calls_of = defaultdict(list)
    for call in calls:
        calls_of[call.op_id].append(call)
    lines = []
    # Ordered as a tree, so that steps which ran at the same time do not interleave by chance.
    for depth, span in as_tree([span for span in spans if span.op_type not in NOTES]):
        indent = "  " * depth
        if span.op_type in (TOOL, TOOL_REQUEST):
            lines += [indent + _call_line(call) + _ending(span) for call in calls_of[span.op_id]]
        else:
            lines.append(indent + _step_line(span) + _ending(span))
            lines += [f"{indent}  {_call_line(call)}" for call in calls_of[span.op_id]]
    return "\n".join(lines) or "No steps."


def _step_line(span: Span) -> str:
    head = f"{span.op_type} {_shown(span.op_name)}"
    if span.op_type == LLM and span.usage is not None:
        # Each prompt repeats the conversation so far, and the tool calls get lines of their own.
        reply = span.outputs.get("content") if isinstance(span.outputs, dict) else span.outputs
        return f"{head} -> {_shown(reply)}" if reply else head
    return f"{head} {_shown(span.inputs)} -> {_shown(span.outputs)}"


def _call_line(call: ToolCall) -> str:
    result = "(no result)" if call.status == "requested" else _shown(call.result)
    return f"tool {_shown(call.name)} {_shown(call.args)} -> {result}"


def _ending(span: Span) -> str:
    return "" if span.status == "ok" else f" [{span.status}: {_shown(span.error)}]"


def _shown(value: Any) -> str:
    form = canonical(value := _without_ids(value))
    text = _ADDRESS.sub("", (canonical(labelled(value)) if may_hold_files(form) else form).decode())
    extra = len(text) - VALUE_LIMIT
    return text if extra <= 0 else f"{text[:VALUE_LIMIT]}… ({extra} more characters)"


def _without_ids(value: Any) -> Any:
    """Drops the ids and times that providers put in messages. The application's own stay."""
    if isinstance(value, list):
        return [_without_ids(item) for item in value]
    if not isinstance(value, dict):
        return value
    from_provider = (
        value.get("type") in (*_CALL_TYPES, "ai", "human", "tool")
        or value.get("role") == "assistant"
        or any("message" in choice for choice in objects_in(value.get("choices")))
    )
    dropped = _CALL_IDS + _ENVELOPE if from_provider else _CALL_IDS
    return {key: _without_ids(item) for key, item in value.items() if key not in dropped}
