"""The chat completions format, which OpenAI, Azure and most servers and gateways speak."""

from functools import lru_cache
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from assay.core.jsonform import decode, encode
from assay.core.spans import Usage
from assay.models.errors import ProviderError
from assay.models.pricing import Billing
from assay.models.replies import Call, Finish, Reply, ToolRequest

Count = Annotated[int, Meta(ge=0, le=2**40)] | None
_Counts = TypeVar("_Counts")

_FINISHES: dict[str | None, Finish] = {
    "length": "length",
    "model_length": "length",
    "max_tokens": "length",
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
        body["response_format"] = schema_format(call.schema)
    body.update(call.params)
    return body


def schema_format(schema: Any) -> dict[str, Any]:
    form = {"name": "reply", "schema": schema, "strict": _is_closed(encode(schema))}
    return {"type": "json_schema", "json_schema": form}


@lru_cache(maxsize=32)
def _is_closed(schema: bytes) -> bool:
    """Whether every object requires all its properties and allows no others, as `strict` asks."""
    pending = [decode(schema)]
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


class _Custom(Struct, gc=False):
    name: str
    input: str


class _ToolCall(Struct, gc=False):
    function: _Function | None = None
    custom: _Custom | None = None
    id: str | None = None
    extra_content: Any = None

    def request(self, position: int) -> ToolRequest:
        id = self.id or f"call_{position}"
        if function := self.function:
            return ToolRequest.parse(function.name, function.arguments, id, self.extra_content)
        if self.custom is None:
            raise ValueError("a tool call names no tool")
        return ToolRequest(self.custom.name, self.custom.input, id, custom=True)


class _Part(Struct, gc=False):
    type: str = "text"
    text: str | None = None


class _Message(Struct, gc=False):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    tool_calls: list[_ToolCall] | None = None
    function_call: _Function | None = None
    reasoning: Any = None
    reasoning_content: Any = None
    reasoning_details: Any = None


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
    prompt_cache_hit_tokens: Count = None
    """DeepSeek's name for the cached tokens."""
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None


class _Completion(Struct, gc=False):
    choices: Annotated[list[_Choice], Meta(min_length=1)]
    model: str | None = None
    service_tier: str | None = None
    usage: Any = None


_decode = msgspec.json.Decoder(_Completion).decode


def read_reply(body: bytes) -> tuple[Reply, Billing]:
    """Raises ValueError for anything but a completion."""
    completion = _decode(body)
    choice = completion.choices[0]
    message = choice.message
    if choice.finish_reason == "error":
        raise ProviderError("the provider failed part-way")
    text = message.content or ""
    if not isinstance(text, str):
        text = "".join(part.text or "" for part in text if part.type == "text")
    asked = message.tool_calls or ([_ToolCall(old)] if (old := message.function_call) else [])
    calls = tuple(call.request(at) for at, call in enumerate(asked))
    finish = _FINISHES.get(choice.finish_reason, "tool_calls" if calls else "stop")
    if message.refusal:
        text, finish = text or message.refusal, "refusal"
    usage = read_counts(completion.usage)
    fields = ("reasoning", "reasoning_content", "reasoning_details") if calls else ()
    reasoning = {name: value for name in fields if (value := getattr(message, name)) is not None}
    reply = Reply(text, calls, finish, usage, completion.model or "", reasoning)
    return reply, read_billing(completion.usage, completion.service_tier)


class _Embeddings(Struct, gc=False):
    data: msgspec.Raw
    model: str | None = None
    usage: dict[str, Any] | None = None


def read_embeddings(body: bytes) -> tuple[Reply, Billing]:
    """What the call used. The vectors are of no use to a trace."""
    reply = msgspec.json.decode(body, type=_Embeddings)
    usage = reply.usage or {}
    tokens = usage.get("prompt_tokens") or usage.get("total_tokens")
    counts = read_counts({"prompt_tokens": tokens, "completion_tokens": 0})
    return Reply(usage=counts, model=reply.model or ""), read_billing(usage, None)


def read_billing(usage: Any, tier: str | None, **counts: int) -> Billing:
    cost = usage.get("cost") if isinstance(usage, dict) else None
    usd = float(cost) if cost and type(cost) in (int, float) and 0 < cost < 1e9 else None
    return Billing(counts, {"service_tier": tier} if tier else {}, usd)


def read_usage(reported: Any, kind: type[_Counts]) -> _Counts | None:
    """Counts that make no sense, such as -1, leave the cost unknown and the reply good."""
    try:
        return msgspec.convert(reported, kind, strict=False)
    except msgspec.ValidationError:
        return None


def read_counts(reported: Any) -> Usage:
    usage = read_usage(reported, _Usage) or _Usage()
    tokens_in = usage.prompt_tokens
    # Pricing half of a call's tokens would give a cost that looks known, and is too low.
    if tokens_in is None or (usage.completion_tokens is None and usage.total_tokens is None):
        return Usage(calls=1, unpriced=1)
    # Some compatible servers bill reasoning but count it only in the total.
    rest = (usage.total_tokens or 0) - tokens_in if tokens_in else 0
    prompt = usage.prompt_tokens_details or _Details()
    return Usage(
        calls=1,
        tokens_in=tokens_in,
        tokens_out=max(usage.completion_tokens or 0, rest),
        tokens_cached=prompt.cached_tokens or usage.prompt_cache_hit_tokens or 0,
        tokens_cache_write=prompt.cache_write_tokens or 0,
        tokens_reasoning=(usage.completion_tokens_details or _Details()).reasoning_tokens or 0,
        unpriced=1,
    )
