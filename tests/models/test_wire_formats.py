"""Requests and replies agree with the types of the providers' own SDKs."""

from collections.abc import Iterator

import anthropic
import openai
import pytest
from anthropic.types.message_create_params import MessageCreateParamsNonStreaming
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
from pydantic import TypeAdapter

from assay import llm
from assay.core.spans import Usage
from tests.support.model_server import Raw, Say, anthropic_reply, openai_reply

SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}
FIND = {"name": "find", "description": "Looks up a city.", "parameters": SCHEMA}
SAY = Say(
    "Looking.",
    tool_calls=[("find", {"city": "Oslo"}), ("find", {"city": "Rome"})],
    tokens_in=100,
    tokens_out=20,
    cached=60,
    cache_write=10,
    reasoning=5,
)
SDKS = {
    "openai": (CompletionCreateParamsNonStreaming, openai.types.chat.ChatCompletion, openai_reply),
    "anthropic": (MessageCreateParamsNonStreaming, anthropic.types.Message, anthropic_reply),
}


def in_full(value):
    """Pydantic checks an Iterable only as it is read."""
    if isinstance(value, dict):
        return {key: in_full(item) for key, item in value.items()}
    return [in_full(item) for item in value] if isinstance(value, list | Iterator) else value


@pytest.mark.parametrize("provider", SDKS)
async def test_a_conversation_with_tools_an_image_and_a_schema(server, provider):
    request_type, reply_type, form = SDKS[provider]
    server.script(Raw(reply_type.model_validate(form(SAY, "m")).model_dump()), '{"city": "Oslo"}')
    model = llm(
        model="m", provider=provider, base_url=server.url, system="Be brief.", max_tokens=50
    )
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    talk = [{"role": "user", "content": [{"type": "text", "text": "Where?"}, image]}]

    reply = await model.chat(talk, tools=[FIND], tool_choice="required", stop="END")
    assert (reply.text, reply.finish_reason) == ("Looking.", "tool_calls")
    assert [call.args["city"] for call in reply.tool_calls] == ["Oslo", "Rome"]
    assert reply.usage == Usage(1, 100, 20, 60, 10, 5, unpriced=1)

    results = [{"role": "tool", "tool_call_id": c.id, "content": "cold"} for c in reply.tool_calls]
    tools = [{"type": "function", "function": FIND}]
    final = await model.chat([*talk, reply.message, *results], tools=tools, schema=SCHEMA)
    assert final.json() == {"city": "Oslo"}
    adapter = TypeAdapter(request_type)
    for seen in server.requests:
        # Validation drops unknown keys, so equality shows that there were none.
        assert in_full(adapter.validate_python(seen.body)) == seen.body
    roles = [message["role"] for message in server.requests[1].body["messages"]]
    if provider == "anthropic":
        assert roles == ["user", "assistant", "user"]


async def test_anthropics_version_is_the_sdks_unless_sampling_needs_the_older(server):
    model = llm(model="m", provider="anthropic", base_url=server.origin, api_key="k")
    await model("hi")
    await model.chat("hi", temperature=0)
    current = anthropic.Anthropic(api_key="k", base_url=server.origin).default_headers
    versions = [seen.headers["anthropic-version"] for seen in server.requests]
    assert versions == [current["anthropic-version"], "2023-06-01"]
    assert server.requests[0].path == "/v1/messages"
    assert server.requests[0].body.keys() == {"model", "messages", "max_tokens"}


async def test_anthropics_thinking_is_not_text_and_goes_back_with_its_tool_call(server):
    thinking = {"type": "thinking", "thinking": "Hmm.", "signature": "s"}
    body = anthropic_reply(SAY, "m")
    server.script(Raw(body | {"content": [thinking, *body["content"]]}))
    model = llm(model="m", provider="anthropic", base_url=server.url)
    reply = await model.chat("hi")
    await model.chat([{"role": "user", "content": "hi"}, reply.message])
    assert reply.text == "Looking."
    assert server.requests[1].body["messages"][1]["content"] == [thinking, *body["content"]]


@pytest.mark.parametrize(
    ("stop", "finish", "text"),
    [
        ("max_tokens", "length", "so far"),
        ("model_context_window_exceeded", "length", "so far"),
        ("refusal", "refusal", "so far"),
        ("schema_enforcement_failed", "refusal", ""),
    ],
)
async def test_anthropics_incomplete_replies(server, stop, finish, text):
    server.script(Say("so far", finish=stop))
    reply = await llm(model="m", provider="anthropic", base_url=server.url).chat("hi")
    assert (reply.finish_reason, reply.text) == (finish, text)
