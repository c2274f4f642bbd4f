"""Reads tool calls and their results from messages.

It knows OpenAI's, Anthropic's, Bedrock's, Gemini's and LangChain's forms. Any other part of a
reply may be a call, so `unknown_part` names it.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct

from assay.core.jsonform import as_text, decode, nests_too_deeply, to_json
from assay.core.lazy import late_pattern

Message = dict[str, Any]

_PLAIN = frozenset({type(None), bool, int, float, str, bytes})
_TELLING_KEYS = ("messages", "choices", "object", "role", "stopReason", "type")
_REQUEST_BLOCKS = ("tool_use", "server_tool_use", "mcp_tool_use", "tool_call")
_REQUEST_KEYS = ("toolUse", "functionCall", "function_call")
_RESULT_KEYS = ("toolResult", "functionResponse", "function_response")
# Kinds of content that call nothing, by their type or, where blocks have none, by their key.
_INERT = late_pattern(
    r"(output_)?(text|image|audio|video|file|document)(_url)?|refusal|(redacted_)?thinking|"
    r"thought(_?signature)?|(reasoning|citations)(content)?|cachepoint|(inline|file)_?data|"
    r".*tool_result",
    re.IGNORECASE,
)
_MEDIUM = late_pattern("image|audio|video|file|document")
_READ_FIELDS = ("tool_calls", "invalid_tool_calls", "tool_call_chunks", "function_call")
_CALL_FIELD = late_pattern("tool|function|call", re.IGNORECASE)
_LANGCHAIN_ROLES = {
    "ai": "assistant",
    "AIMessageChunk": "assistant",
    "human": "user",
    "tool": "tool",
    "system": "system",
}
_PYDANTIC_AI_ROLES = {"request": "user", "response": "assistant"}
_INSTRUCTING_ROLES = ("system", "developer")
_RESPONSE_ITEMS = ("function_call", "function_call_output", "reasoning")


class Request(Struct, frozen=True, gc=False):
    id: str | None
    name: str
    args: Any


class Result(Struct, frozen=True, gc=False):
    id: str | None
    content: Any
    failed: bool


def conversation_in(output: Any) -> list[Message] | None:
    """The messages that a target returned, as JSON, or None when it returned something else.

    A lone reply with no tool call is not a conversation: it does not show what came before it.
    """
    kind = type(output)
    if kind in _PLAIN or (kind is dict and output.keys().isdisjoint(_TELLING_KEYS)):
        return None
    try:
        return _conversation_in(output)
    except Exception:
        # The output is any object of the user's, and reading its attributes can raise anything.
        return None


def _conversation_in(output: Any) -> list[Message] | None:
    listed = output if isinstance(output, list | tuple) else _field(output, "messages")
    if isinstance(listed, list | tuple):
        if not listed or not (_is_message(listed[0]) or _is_message(listed[-1])):
            return None
        messages = [_unwrapped(to_json(message)) for message in listed]
        # A reply beside other things, as in `(reply, score)`, is no conversation.
        if listed is output and not all(map(_is_item, messages)):
            return None
        return messages if any(map(_is_reply, messages)) else None
    if choices := _field(output, "choices"):
        output = _field(choices[0], "message")
    elif _field(output, "object") == "response":
        items = to_json(_field(output, "output"))
        return items if any(map(_may_call, items)) else None
    elif _field(output, "stopReason"):
        output = _field(_field(output, "output"), "message")
    if _is_message(output) and _may_call(reply := _unwrapped(to_json(output))):
        return [reply]
    return None


def without_history(messages: list[Message], given: Any) -> list[Message]:
    """The messages after those that repeat a conversation in the case's input, or its end."""
    parts = (given, *given.values()) if type(given) is dict else (given,)
    history = next(filter(None, map(conversation_in, parts)), None)
    if history is None:
        return messages
    spoken = [message for message in messages if role_of(message) not in _INSTRUCTING_ROLES]
    now = list(map(_outline, spoken))
    before = [
        _outline(message) for message in history if role_of(message) not in _INSTRUCTING_ROLES
    ]
    for first in range(len(before)):
        kept = before[first:]
        # Without a user's turn in it, a match could be the same call made again.
        if now[: len(kept)] == kept and any(role == "user" for role, _ in kept):
            return spoken[len(kept) :]
    return messages


def _outline(message: Message) -> tuple[Any, list[Request]]:
    """What stays the same when a framework rewrites a message."""
    return role_of(message), requests_in(message)


def _may_call(message: Any) -> bool:
    return isinstance(message, dict) and bool(requests_in(message) or unknown_part(message))


def _unwrapped(message: Any) -> Any:
    """LangChain's `messages_to_dict` keeps a message under "data", and `dumpd` under "kwargs"."""
    if isinstance(message, dict) and "content" not in message:
        for key in ("data", "kwargs"):
            if isinstance(inner := message.get(key), dict) and "content" in inner:
                return {"type": message.get("type"), **inner}
    return message


def unknown_part(message: Any) -> str | None:
    """The name of a part of a message that is not read, and so may be a tool call."""
    if not isinstance(message, dict):
        return type(message).__name__
    if not _is_message(message):
        return as_text(message.get("type") or next(iter(message), "{}"))
    if not _is_reply(message):
        return None
    for key, value in message.items():
        if value and isinstance(value, dict | list):
            if key not in _READ_FIELDS and _CALL_FIELD.search(key):
                return str(key)
            if key == "tool_calls" and objects_in(value) != value:
                return str(key)
    for block in _blocks(message):
        kinds = [block["type"]] if "type" in block else [key for key in block if block[key]]
        known = _REQUEST_BLOCKS if "type" in block else _REQUEST_KEYS + _RESULT_KEYS
        for kind in map(as_text, kinds):
            # LangChain repeats the calls of OpenAI's Responses API among the content.
            repeated = kind == "function_call" and message.get("tool_calls")
            if not (kind in known or repeated or _INERT.fullmatch(kind)):
                return kind
    return None


def _blocks(message: Message) -> list[dict[str, Any]]:
    content = message.get("content")
    listed = [content] if isinstance(content, dict) else content
    return objects_in(listed) + objects_in(message.get("parts"))


def _field(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, dict) else getattr(value, name, None)


def role_of(message: Any) -> Any:
    role = _field(message, "role") or _LANGCHAIN_ROLES.get(str(_field(message, "type")))
    if role is None and _field(message, "parts"):
        role = _PYDANTIC_AI_ROLES.get(str(_field(message, "kind")))
    return "assistant" if role in ("model", "ai") else role


def text_in(message: Message) -> str:
    """What a message says aloud: no thinking, tool calls or results."""
    content = message.get("content")
    if isinstance(content, str):
        return content
    parts = content if isinstance(content, list) else [content, *objects_in(message.get("parts"))]
    return "\n".join(filter(None, map(_text_of_part, parts)))


def _text_of_part(part: Any) -> str | None:
    if not isinstance(part, dict):
        return None if part is None else as_text(part)
    kind = as_text(part.get("type") or part.get("part_kind") or next(iter(part), ""))
    if "text" in part or kind in ("text", "user-prompt"):
        return None if part.get("thought") else as_text(part.get("text", part.get("content")))
    if medium := _MEDIUM.search(kind):
        return f"[{medium[0]}]"
    is_block = "type" in part or "part_kind" in part or kind in _REQUEST_KEYS + _RESULT_KEYS
    return None if is_block or _INERT.fullmatch(kind) else as_text(part)


def spoken_by_agent(messages: Iterable[Any]) -> str:
    replies = (message for message in messages if role_of(message) == "assistant")
    return "\n\n".join(filter(None, map(text_in, replies)))


def is_users_turn(message: Any) -> bool:
    """Some providers send a tool's result as the user's message, and that starts no turn."""
    return role_of(message) == "user" and next(results_in(message), None) is None


def _is_message(value: Any) -> bool:
    return isinstance(role_of(_unwrapped(value)), str) or _field(value, "type") in _RESPONSE_ITEMS


def _is_item(value: Any) -> bool:
    """A message, or something with a type, which may be a kind of message that is not known."""
    return isinstance(value, dict) and ("role" in value or "type" in value or _is_message(value))


def _is_reply(message: Any) -> bool:
    return isinstance(message, dict) and (
        role_of(message) == "assistant" or message.get("type") == "function_call"
    )


def parse_arguments(arguments: Any) -> Any:
    """A call's arguments as an object. Text that is not JSON stays as it is, to be shown."""
    return {} if isinstance(arguments, str) and not arguments.strip() else parse_json(arguments)


def parse_json(text: Any) -> Any:
    """The value that JSON text holds. Anything else is returned unchanged."""
    if not isinstance(text, str):
        return text
    try:
        return text if nests_too_deeply(text.encode()) else decode(text)
    except ValueError:
        return text


def objects_in(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def requests_in(message: Any) -> list[Request]:
    """The tool calls that one assistant message asks for."""
    if not isinstance(message, dict):
        return []
    if message.get("type") == "function_call":
        return [_request(message.get("call_id"), message)]
    requests = [
        _request(call.get("id"), call.get("function") or call.get("custom") or call)
        for call in objects_in(message.get("tool_calls"))
        + objects_in(message.get("invalid_tool_calls"))
    ]
    if isinstance(message.get("function_call"), dict):
        requests.append(_request(None, message["function_call"]))
    # Some frameworks keep the provider's form beside their own list of the same calls.
    return (
        requests or list(_requests_among(message)) or requests_in(message.get("additional_kwargs"))
    )


def _requests_among(message: Message) -> Iterator[Request]:
    for block in _blocks(message):
        if block.get("type") in _REQUEST_BLOCKS:
            yield _request(block.get("id"), block)
        for call in objects_in([block.get(key) for key in _REQUEST_KEYS]):
            yield _request(call.get("toolUseId", call.get("id")), call)


def _request(call_id: Any, call: Any) -> Request:
    if not isinstance(call, dict):
        call = {"name": call}
    arguments: Any = next((call[key] for key in ("arguments", "input", "args") if key in call), {})
    return Request(_id(call_id), as_text(call.get("name")), parse_arguments(arguments))


def _id(value: Any) -> str | None:
    return None if value is None else as_text(value)


def results_in(message: Any) -> Iterator[Result]:
    """The tool results that one message carries."""
    if not isinstance(message, dict):
        return
    if message.get("type") in ("function_call_output", "custom_tool_call_output"):
        yield Result(_id(message.get("call_id")), message.get("output"), False)
    elif role_of(message) in ("tool", "function"):
        failed = message.get("status") == "error"
        yield Result(_id(message.get("tool_call_id")), message.get("content"), failed)
    else:
        for block in _blocks(message):
            for result in objects_in([block.get(key) for key in _RESULT_KEYS]):
                call_id = _id(result.get("toolUseId", result.get("id")))
                content = result.get("content", result.get("response"))
                yield Result(call_id, content, result.get("status") == "error")
            if "tool_use_id" in block:
                failed = block.get("is_error") is True
                yield Result(_id(block["tool_use_id"]), block.get("content"), failed)


def newest_results(value: Any) -> list[Result]:
    """The results after the last reply in a message, a list of them or `{"messages": [...]}`."""
    if isinstance(value, dict):
        value = value.get("messages", [value])
    results: list[Result] = []
    for message in reversed(objects_in(value)):
        if _is_reply(message):
            break
        results[:0] = results_in(message)
    return results
