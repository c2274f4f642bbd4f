"""Anthropic's messages format, translated from and to OpenAI's."""

from base64 import b64decode
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from assay.core.errors import UsageError
from assay.core.jsonform import as_text, decode
from assay.core.spans import Usage
from assay.models.anthropic_schema import OpenObjectError, accepted_schema
from assay.models.openai_wire import Count, read_billing, read_usage
from assay.models.pricing import Billing
from assay.models.replies import Call, Finish, Message, Reply, ToolRequest

VERSION = "2026-10-21"
SAMPLING_VERSION = "2023-06-01"
"""The last version that accepts `SAMPLING`."""
SAMPLING = frozenset(("temperature", "top_p", "top_k"))
DEFAULT_MAX_TOKENS = 16_000
"""The API requires a limit, and current models think within it unasked."""

_OPENAI_ONLY = (
    *("seed", "n", "frequency_penalty", "presence_penalty"),
    *("logit_bias", "logprobs", "response_format"),
)
_TOOL_CHOICES = {"auto": "auto", "required": "any", "none": "none"}
_FINISHES: dict[str | None, Finish] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "length",
    "refusal": "refusal",
    "schema_enforcement_failed": "refusal",
}


def write_request(model: str, call: Call) -> dict[str, Any]:
    body: dict[str, Any] = {"model": model, **translate_params(call.params)}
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
    if body.pop("parallel_tool_calls", True) is False and call.tools:
        choice = body.get("tool_choice", {"type": "auto"})
        if choice["type"] != "none":
            body["tool_choice"] = {**choice, "disable_parallel_tool_use": True}
    if call.schema is not None:
        try:
            form = {"type": "json_schema", "schema": accepted_schema(call.schema)}
            body["output_config"] = {**body.get("output_config", {}), "format": form}
        except OpenObjectError:
            if not call.schema_optional:
                raise
    return body


def translate_params(given: Mapping[str, Any]) -> dict[str, Any]:
    """Raises UsageError for those that the API would refuse."""
    params = dict(given)
    if refused := [name for name in _OPENAI_ONLY if name in params]:
        raise UsageError(f"Anthropic's API has no {refused[0]!r}. Remove that parameter.")
    if stop := params.pop("stop", None):
        params["stop_sequences"] = [stop] if isinstance(stop, str) else stop
    if (effort := params.pop("reasoning_effort", None)) == "none":
        params.setdefault("thinking", {"type": "disabled"})
    elif effort:
        effort = "low" if effort == "minimal" else effort
        params["output_config"] = {"effort": effort, **params.get("output_config", {})}
    thinking = (params.get("thinking") or {}).get("budget_tokens", 0)
    limit = params.pop("max_completion_tokens", DEFAULT_MAX_TOKENS + thinking)
    if params.setdefault("max_tokens", limit) <= thinking and thinking:
        raise UsageError(
            f"Thinking counts against max_tokens, so raise it above budget_tokens ({thinking})."
        )
    return params


def read_prompt(request: Mapping[str, Any]) -> Any:
    messages, system = request["messages"], request.get("system")
    if system and isinstance(messages, list):
        return [{"role": "system", "content": system}, *messages]
    return messages


def _conversation(messages: list[Message]) -> tuple[list[Any], list[Message]]:
    system: list[Any] = []
    turns: list[Message] = []
    previous = None
    for message in messages:
        role, content = message["role"], message.get("content")
        if role in ("system", "developer") and not turns:
            system += _blocks(content)
        elif role in ("system", "developer"):
            # Only some models take this role in mid-conversation, and the place matters.
            text = "\n".join(block["text"] for block in _blocks(content))
            turns.append({"role": "user", "content": f"<system>{text}</system>"})
        elif "content_blocks" in message:
            turns.append({"role": role, "content": message["content_blocks"]})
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
    return list(map(_block, content))


def _block(part: Mapping[str, Any]) -> Mapping[str, Any]:
    match part["type"]:
        case "image_url":
            return {"type": "image", "source": _source(part["image_url"]["url"])}
        case "file" if "file_data" in part["file"]:
            return {"type": "document", "source": _source(part["file"]["file_data"])}
        case "file" | "input_audio":
            raise UsageError("Anthropic's API takes no audio, and a file only as its `file_data`.")
    return part


def _source(url: str) -> dict[str, Any]:
    if url.startswith(("http://", "https://")):
        return {"type": "url", "url": url}
    media_type, _, data = url.removeprefix("data:").rpartition(";base64,")
    if media_type.startswith("text/"):
        return {"type": "text", "media_type": "text/plain", "data": b64decode(data).decode()}
    return {"type": "base64", "media_type": media_type or "application/pdf", "data": data}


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


_BILLED_APART = ("compaction", "advisor_message")
"""The kinds of iteration whose tokens are not in a reply's own counts."""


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
    iterations: "list[_Usage] | None" = None
    type: str | None = None
    model: str | None = None
    """Only an iteration has these two."""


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
    apart = [
        (x.model, replace(_usage(x), calls=0, unpriced=0))
        for x in usage.iterations or ()
        if x.type in _BILLED_APART
    ]
    reply = Reply(
        text="".join(block.text for block in blocks if block.type == "text"),
        tool_calls=calls,
        finish_reason=_FINISHES.get(message.stop_reason, "tool_calls" if calls else "stop"),
        usage=sum((used for _, used in apart), _usage(usage)),
        model=message.model or "",
        reasoning=_reasoning(blocks, body) if calls else {},
    )
    billing = _billing(usage, read_billing(message.usage, None).usd)
    return reply, replace(billing, apart=apart) if apart else billing


def _reasoning(blocks: list[_Block], body: bytes) -> dict[str, Any]:
    """Thinking must go back where it was, so a reply that interleaves it is kept whole."""
    thinking = [block for block in blocks if "thinking" in block.type]
    if thinking != blocks[: len(thinking)]:
        return {"content_blocks": decode(body)["content"]}
    return {"thinking_blocks": msgspec.to_builtins(thinking)} if thinking else {}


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


def _billing(usage: _Usage, usd: float | None) -> Billing:
    counts = {
        "cache_write_1h_tokens": (usage.cache_creation or _Details()).ephemeral_1h_input_tokens,
        "web_searches": (usage.server_tool_use or _Details()).web_search_requests,
    }
    context = {name: getattr(usage, name) for name in ("service_tier", "speed")}
    return Billing(
        {name: count for name, count in counts.items() if count},
        {name: value for name, value in context.items() if value},
        usd,
    )
