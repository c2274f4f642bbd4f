"""Joins a streamed reply into the body of a plain one, so that one parser reads both.

Each function is given the data of the stream's events.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Struct

from assay.core.jsonform import decode
from assay.models.errors import ProviderError, describe
from assay.models.sse import DONE


class Joined(Struct, gc=False):
    body: dict[str, Any]
    first_token: int | None = None
    """The position of the first event with something that the model wrote."""
    complete: bool = False
    """Whether the model had finished. Until then, any counts are only those so far."""

    def token(self, position: int) -> None:
        if self.first_token is None:
            self.first_token = position


class _Delta(Struct, gc=False):
    content: Any = None
    refusal: Any = None
    reasoning: Any = None
    reasoning_content: Any = None
    tool_calls: Any = None
    function_call: Any = None


class _Choice(Struct, gc=False):
    index: int | None = None
    delta: _Delta | None = None
    finish_reason: str | None = None


class _Chunk(Struct, gc=False):
    choices: tuple[_Choice, ...] | None = None
    model: str | None = None
    service_tier: str | None = None
    usage: Any = None
    error: Any = None


_decode_chunk = msgspec.json.Decoder(_Chunk).decode


def join_completion(events: Iterable[str]) -> Joined:
    text: list[Any] = []
    others: list[_Delta] = []
    model = tier = usage = finish = first_token = None
    is_done = False
    for position, event in enumerate(events):
        try:
            chunk = _decode_chunk(event)
        except ValueError:
            if is_done := event.startswith(DONE) or bool(finish and not event.startswith("{")):
                break
            if event.strip():
                raise
            continue
        if chunk.error:
            raise _failure(event)
        model, tier, usage = chunk.model or model, chunk.service_tier or tier, chunk.usage or usage
        for part in chunk.choices or ():
            if part.index:
                continue
            finish = part.finish_reason or finish
            if (d := part.delta) is None:
                continue
            if d.content:
                text.append(d.content)
            if d.tool_calls or d.reasoning or d.reasoning_content or d.refusal or d.function_call:
                others.append(d)
            if first_token is None and (text or others):
                first_token = position
    choice = {"finish_reason": finish, "message": _message_of(text, others)}
    body = {"choices": [choice], "model": model, "service_tier": tier, "usage": usage}
    return Joined(body, first_token, is_done or bool(finish))


def _message_of(text: list[Any], others: list[_Delta]) -> dict[str, Any]:
    calls: list[dict[str, Any]] = []
    texts = defaultdict(list, content=text)
    for delta in others:
        for field in ("refusal", "reasoning", "reasoning_content"):
            if more := getattr(delta, field):
                texts[field].append(more)
        for piece in delta.tool_calls or ():
            _extend_calls(calls, piece)
        if delta.function_call:
            _extend_calls(calls, {"function": delta.function_call})
    return {"tool_calls": calls} | {
        field: "".join([piece if type(piece) is str else _text_of(piece) for piece in pieces])
        for field, pieces in texts.items()
        if pieces
    }


def _text_of(parts: list[dict[str, Any]]) -> str:
    return "".join(part.get("text", "") for part in parts)


def _extend_calls(calls: list[dict[str, Any]], piece: dict[str, Any]) -> None:
    # Some servers give every call the same index, or none, and tell them apart only by id.
    index, id = piece.get("index"), piece.get("id")
    same = (c for c in reversed(calls) if c["index"] == index and (not id or c["id"] in (id, None)))
    if (call := next(same, None)) is None:
        calls.append(call := {"index": index, "id": id})
    for kind, field in (("function", "arguments"), ("custom", "input")):
        if more := piece.get(kind):
            so_far = call.setdefault(kind, {"name": "", field: ""})
            so_far["name"] = so_far["name"] or more.get("name") or ""
            so_far[field] += more.get(field) or ""


def join_response(events: Iterable[str]) -> Joined:
    items: list[Any] = []
    text: list[str] = []
    joined = Joined({})
    for position, data in _objects(events):
        kind = data.get("type", "")
        if kind.endswith(".delta"):
            joined.token(position)
            if kind == "response.output_text.delta":
                text.append(data["delta"])
        elif kind == "response.output_item.done":
            joined.token(position)
            items.append(data["item"])
            text.clear()
        elif "response" in data:
            joined.body = data["response"]
            joined.complete = kind in ("response.completed", "response.incomplete")
    if not joined.body.get("output"):
        rest = {"type": "message", "content": [{"type": "output_text", "text": "".join(text)}]}
        joined.body["output"] = [*items, rest] if text else items
    return joined


def join_message(events: Iterable[str]) -> Joined:
    blocks: dict[int, dict[str, Any]] = {}
    pieces: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
    joined = Joined({})
    for position, data in _objects(events):
        kind = data.get("type")
        if kind == "content_block_delta":
            joined.token(position)
            for field, value in data["delta"].items():
                if field != "type" and type(value) is str:
                    pieces[data["index"], field].append(value)
        elif kind == "content_block_start":
            blocks[data["index"]] = data["content_block"]
        elif kind == "message_start":
            joined.body = data["message"]
        elif kind == "message_delta":
            # The count of output tokens at the start is a placeholder.
            usage = (joined.body.get("usage") or {}) | {"output_tokens": None}
            usage.update(item for item in (data.get("usage") or {}).items() if item[1] is not None)
            joined.body |= data["delta"] | {"usage": usage}
            joined.complete = True
    for (index, field), values in pieces.items():
        block, text = blocks[index], "".join(values)
        if field == "partial_json":
            block["input"] = text or block.get("input")
        else:
            block[field] = (block.get(field) or "") + text
    joined.body["content"] = list(blocks.values())
    return joined


def _objects(events: Iterable[str]) -> Iterable[tuple[int, dict[str, Any]]]:
    for position, event in enumerate(events):
        if event.startswith("{"):
            data = decode(event)
            if data.get("type") == "error" or data.get("error"):
                raise _failure(event)
            yield position, data


def _failure(event: str) -> ProviderError:
    return ProviderError(f"the provider failed part-way: {describe(event.encode())}")
