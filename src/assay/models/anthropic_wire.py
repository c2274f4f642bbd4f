"""Anthropic's messages format, translated from and to OpenAI's."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct

from assay.core.errors import UsageError
from assay.core.jsonform import as_text
from assay.core.spans import Usage
from assay.models.openai_wire import Count, read_usage
from assay.models.pricing import Billing
from assay.models.replies import Call, Finish, Message, Reply, ToolRequest

VERSION = "2026-10-21"
SAMPLING_VERSION = "2023-06-01"
"""The last version that accepts `SAMPLING`."""
SAMPLING = frozenset(("temperature", "top_p", "top_k"))
DEFAULT_MAX_TOKENS = 4096
"""The API requires a limit."""

_TOOL_CHOICES = {"auto": "auto", "required": "any", "none": "none"}
_FINISHES: dict[str | None, Finish] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "length",
    "refusal": "refusal",
    "schema_enforcement_failed": "refusal",
}


def write_request(model: str, call: Call) -> dict[str, Any]:
    body: dict[str, Any] = {"model": model, "max_tokens": DEFAULT_MAX_TOKENS, **call.params}
    try:
        system, body["messages"] = _conversation(call.messages)
        if call.tools:
            body["tools"] = [_tool(tool) for tool in call.tools]
        if "tool_choice" in body:
            body["tool_choice"] = _tool_choice(body["tool_choice"])
    except (KeyError, TypeError, AttributeError) as error:
        raise UsageError(f"A message or tool is not in OpenAI's form: {error!r}.") from error
    if system:
        body["system"] = system
    if stop := body.pop("stop", None):
        body["stop_sequences"] = [stop] if isinstance(stop, str) else stop
    if call.schema is not None:
        form = {"type": "json_schema", "schema": call.schema}
        body["output_config"] = {**body.get("output_config", {}), "format": form}
    return body


def _conversation(messages: list[Message]) -> tuple[list[Any], list[Message]]:
    system: list[Any] = []
    turns: list[Message] = []
    previous = None
    for message in messages:
        role, content = message["role"], message.get("content")
        if role in ("system", "developer"):
            system += _blocks(content)
        elif role == "tool":
            # The results of one turn's calls go back in one message.
            if previous != "tool":
                turns.append({"role": "user", "content": []})
            result = {"tool_use_id": message["tool_call_id"], "content": _content(content)}
            turns[-1]["content"].append({"type": "tool_result", **result})
        elif calls := message.get("tool_calls"):
            thinking = message.get("thinking_blocks", ())
            blocks = [*thinking, *_blocks(content), *map(_tool_use, calls)]
            turns.append({"role": role, "content": blocks})
        else:
            turns.append({"role": role, "content": _content(content)})
        previous = role
    return system, turns


def _content(content: Any) -> str | list[Any]:
    return _blocks(content) if isinstance(content, list) else as_text(content or "")


def _blocks(content: Any) -> list[Any]:
    if not isinstance(content, list):
        return [{"type": "text", "text": as_text(content)}] if content else []
    return [_image(part) if part["type"] == "image_url" else part for part in content]


def _image(part: Mapping[str, Any]) -> dict[str, Any]:
    url = part["image_url"]["url"]
    if not url.startswith("data:"):
        return {"type": "image", "source": {"type": "url", "url": url}}
    media_type, _, data = url.removeprefix("data:").partition(";base64,")
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}


def _tool_use(call: Mapping[str, Any]) -> dict[str, Any]:
    function = call["function"]
    request = ToolRequest.parse(function["name"], function.get("arguments"), call["id"])
    return {"type": "tool_use", "id": request.id, "name": request.name, "input": request.args}


def _tool(tool: Mapping[str, Any]) -> Mapping[str, Any]:
    if "input_schema" in tool or tool.get("type", "function") != "function":
        return tool
    function = dict(tool.get("function", tool))
    schema = function.pop("parameters", {"type": "object", "properties": {}})
    return {**function, "input_schema": schema}


def _tool_choice(choice: Any) -> Any:
    if isinstance(choice, str):
        return {"type": _TOOL_CHOICES[choice]}
    return {"type": "tool", "name": choice["function"]["name"]} if "function" in choice else choice


class _Details(Struct, frozen=True, gc=False):
    thinking_tokens: Count = None
    ephemeral_1h_input_tokens: Count = None
    web_search_requests: Count = None


class _Usage(Struct, frozen=True, gc=False):
    input_tokens: Count = None
    output_tokens: Count = None
    cache_read_input_tokens: Count = None
    cache_creation_input_tokens: Count = None
    cache_creation: _Details | None = None
    output_tokens_details: _Details | None = None
    server_tool_use: _Details | None = None
    service_tier: str | None = None
    speed: str | None = None


class _Block(Struct, omit_defaults=True, gc=False):
    type: str
    text: str = ""
    id: str = ""
    name: str = ""
    input: Any = None
    thinking: str | None = None
    signature: str | None = None
    data: str | None = None


class _Message(Struct, gc=False):
    content: list[_Block]
    model: str | None = None
    stop_reason: str | None = None
    usage: Any = None


_decode = msgspec.json.Decoder(_Message).decode


def read_reply(body: bytes) -> tuple[Reply, Billing]:
    """Raises ValueError for anything but a message."""
    message = _decode(body)
    blocks = [] if message.stop_reason == "schema_enforcement_failed" else message.content
    calls = tuple(
        ToolRequest.parse(block.name, block.input, block.id)
        for block in blocks
        if block.type == "tool_use"
    )
    usage = read_usage(message.usage, _Usage) or _Usage()
    if usage.input_tokens is None or usage.output_tokens is None:
        usage = _Usage()
    thinking = [msgspec.to_builtins(block) for block in blocks if "thinking" in block.type]
    reply = Reply(
        text="".join(block.text for block in blocks if block.type == "text"),
        tool_calls=calls,
        finish_reason=_FINISHES.get(message.stop_reason, "tool_calls" if calls else "stop"),
        usage=_usage(usage),
        model=message.model or "",
        reasoning={"thinking_blocks": thinking} if calls and thinking else {},
    )
    return reply, _billing(usage)


def _usage(usage: _Usage) -> Usage:
    cached, written = usage.cache_read_input_tokens or 0, usage.cache_creation_input_tokens or 0
    return Usage(
        calls=1,
        tokens_in=(usage.input_tokens or 0) + cached + written,
        tokens_out=usage.output_tokens or 0,
        tokens_cached=cached,
        tokens_cache_write=written,
        tokens_reasoning=(usage.output_tokens_details or _Details()).thinking_tokens or 0,
        unpriced=1,
    )


def _billing(usage: _Usage) -> Billing:
    counts = {
        "cache_write_1h_tokens": (usage.cache_creation or _Details()).ephemeral_1h_input_tokens,
        "web_searches": (usage.server_tool_use or _Details()).web_search_requests,
    }
    context = {name: getattr(usage, name) for name in ("service_tier", "speed")}
    return Billing(
        {name: count for name, count in counts.items() if count},
        {name: value for name, value in context.items() if value},
    )
