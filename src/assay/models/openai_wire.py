"""The chat completions format, which OpenAI, Azure and most servers and gateways speak."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from assay.core.spans import Usage
from assay.models.pricing import Billing
from assay.models.replies import Call, Finish, Reply, ToolRequest

Count = Annotated[int, Meta(ge=0, le=2**40)] | None

_FINISHES: dict[str | None, Finish] = {
    "length": "length",
    "model_length": "length",
    "content_filter": "refusal",
}


def write_request(model: str, call: Call) -> dict[str, Any]:
    body: dict[str, Any] = {"model": model, "messages": call.messages}
    if call.tools:
        body["tools"] = [
            tool if "type" in tool else {"type": "function", "function": tool}
            for tool in call.tools
        ]
    if call.schema is not None:
        strict = _is_closed(call.schema)
        form = {"name": "reply", "schema": call.schema, "strict": strict}
        body["response_format"] = {"type": "json_schema", "json_schema": form}
    body.update(call.params)
    return body


def _is_closed(schema: Any) -> bool:
    """Whether every object requires all its properties and allows no others, as `strict` asks."""
    pending = [schema]
    for node in pending:
        if type(node) is list:
            pending += node
        elif type(node) is dict:
            if node.get("type") == "object" and (
                node.get("additionalProperties") is not False
                or set(node.get("required", ())) != set(node.get("properties", ()))
            ):
                return False
            pending += node.values()
    return True


class _Function(Struct, gc=False):
    name: str
    arguments: Any = None


class _ToolCall(Struct, gc=False):
    function: _Function
    id: str | None = None


class _Part(Struct, gc=False):
    type: str = "text"
    text: str | None = None


class _Message(Struct, gc=False):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    tool_calls: list[_ToolCall] | None = None


class _Choice(Struct, gc=False):
    message: _Message
    finish_reason: str | None = None


class _Details(Struct, frozen=True, gc=False):
    cached_tokens: Count = None
    cache_write_tokens: Count = None
    reasoning_tokens: Count = None


class _Usage(Struct, frozen=True, gc=False):
    prompt_tokens: Count = None
    completion_tokens: Count = None
    total_tokens: Count = None
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None


class _Completion(Struct, gc=False):
    choices: Annotated[list[_Choice], Meta(min_length=1)]
    model: str | None = None
    service_tier: str | None = None
    usage: _Usage | None = None


_decode = msgspec.json.Decoder(_Completion).decode


def read_reply(body: bytes) -> tuple[Reply, Billing]:
    """Raises ValueError for anything but a completion."""
    completion = _decode(body)
    choice = completion.choices[0]
    message = choice.message
    if choice.finish_reason == "error":
        raise ValueError("the provider failed part-way")
    text = message.content or ""
    if not isinstance(text, str):
        text = "".join(part.text or "" for part in text if part.type == "text")
    calls = tuple(
        ToolRequest.parse(call.function.name, call.function.arguments, call.id or f"call_{index}")
        for index, call in enumerate(message.tool_calls or ())
    )
    finish = _FINISHES.get(choice.finish_reason, "tool_calls" if calls else "stop")
    if message.refusal:
        text, finish = text or message.refusal, "refusal"
    reply = Reply(text, calls, finish, _usage(completion.usage or _Usage()), completion.model or "")
    tier = completion.service_tier
    return reply, Billing(context={"service_tier": tier} if tier else {})


def _usage(usage: _Usage) -> Usage:
    prompt = usage.prompt_tokens_details or _Details()
    tokens_in = usage.prompt_tokens or 0
    return Usage(
        calls=1,
        tokens_in=tokens_in,
        # Some compatible servers bill reasoning but count it only in the total.
        tokens_out=max(usage.completion_tokens or 0, (usage.total_tokens or 0) - tokens_in)
        if tokens_in
        else usage.completion_tokens or 0,
        tokens_cached=prompt.cached_tokens or 0,
        tokens_cache_write=prompt.cache_write_tokens or 0,
        tokens_reasoning=(usage.completion_tokens_details or _Details()).reasoning_tokens or 0,
        unpriced=1,
    )
