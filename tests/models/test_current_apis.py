"""The Responses API, and what else today's providers ask of a client."""

import genai_prices
import pytest
from openai.types.responses import Response
from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming
from pydantic import TypeAdapter

from assay import llm
from assay.core.errors import InfrastructureError, UsageError
from assay.core.spans import Usage
from assay.models import ModelSession, RequestError
from tests.models.test_wire_formats import FIND, SAY, SCHEMA, in_full
from tests.support.model_server import (
    Raw,
    Say,
    anthropic_reply,
    failure,
    openai_reply,
    responses_reply,
)

HI = {"role": "user", "content": "Hi"}
PDF = {"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,AA"}}


@pytest.fixture
def claude(server):
    return llm(model="m", provider="anthropic", base_url=server.url)


async def test_a_conversation_through_the_responses_api(server):
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "x"}
    first = responses_reply(SAY, "m")
    first["output"].insert(0, reasoning)
    Response.model_validate(first)
    server.script(Raw(first), '{"city": "Oslo"}')
    model = llm(model="m", base_url=server.url, api="responses", system="Be brief.", max_tokens=50)
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    talk = [{"role": "user", "content": [{"type": "text", "text": "Where?"}, image, PDF]}]
    choice = {"type": "function", "function": {"name": "find"}}

    reply = await model.chat(talk, tools=[FIND], tool_choice=choice, reasoning_effort="low")
    assert (reply.text, reply.finish_reason) == ("Looking.", "tool_calls")
    assert [call.args["city"] for call in reply.tool_calls] == ["Oslo", "Rome"]
    assert reply.usage == Usage(1, 100, 20, 60, 10, 5, unpriced=1)

    results = [{"role": "tool", "tool_call_id": c.id, "content": "cold"} for c in reply.tool_calls]
    final = await model.chat([*talk, reply.message, *results], tools=[FIND], schema=SCHEMA)
    assert final.json() == {"city": "Oslo"}
    assert server.requests[1].body["input"][2:-2] == first["output"]
    adapter = TypeAdapter(ResponseCreateParamsNonStreaming)
    for seen in server.requests:
        assert in_full(adapter.validate_python(seen.body)) == seen.body
        assert (seen.path, seen.body["max_output_tokens"]) == ("/v1/responses", 50)


@pytest.mark.parametrize(
    ("say", "finish"),
    [
        (Say("so far", finish="max_output_tokens"), "length"),
        (Say(finish="content_filter"), "refusal"),
        (Say(refusal="No."), "refusal"),
    ],
)
async def test_incomplete_responses(server, say, finish):
    server.script(say)
    reply = await llm(model="m", base_url=f"{server.url}/responses").chat("Hi")
    assert reply.finish_reason == finish


async def test_calls_move_to_the_responses_api_when_the_endpoint_asks(server):
    refusal = failure(400, "Function tools are not supported here. Please use /v1/responses.")
    server.script(lambda seen: refusal if {"tools", "messages"} <= seen.body.keys() else SAY)
    model = llm(model="m", base_url=server.url)
    async with ModelSession():
        for tools in ([FIND], [FIND], None):
            assert (await model.chat("Hi", tools=tools)).tool_calls
        with pytest.raises(UsageError, match="seed"):
            await model.chat("Hi", tools=[FIND], seed=1)
    used = [seen.path.rpartition("/")[2] for seen in server.requests]
    assert used == ["completions", "responses", "responses", "completions"]
    with pytest.raises(RequestError, match="not supported"):
        await llm(model, api="chat").chat("Hi", tools=[FIND])


async def test_anthropic_gets_what_it_accepts(server, claude):
    talk = [{"role": "user", "content": [PDF]}, {"role": "system", "content": "Now be brief."}]
    schema = {"type": "object", "properties": {"minimum": {"type": "integer", "minimum": 1}}}
    thinking = {"type": "enabled", "budget_tokens": 20_000}
    await claude.chat(talk, schema=schema, reasoning_effort="high", thinking=thinking)
    body = server.requests[0].body
    assert "system" not in body
    assert body["max_tokens"] > 30_000
    assert [message["content"] for message in body["messages"]] == [
        [
            {
                "type": "document",
                "source": {"type": "base64", "media_type": "application/pdf", "data": "AA"},
            }
        ],
        "<system>Now be brief.</system>",
    ]
    assert body["output_config"]["effort"] == "high"
    assert body["output_config"]["format"]["schema"] == {
        "type": "object",
        "properties": {"minimum": {"type": "integer", "description": '{"minimum":1}'}},
        "additionalProperties": False,
    }


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"seed": 1}, "seed"),
        ({"max_tokens": 100, "thinking": {"budget_tokens": 2000}}, "budget_tokens"),
        ({"schema": {"type": "object", "additionalProperties": {"type": "string"}}}, "keys"),
    ],
)
async def test_what_anthropic_would_refuse_is_not_sent(server, claude, options, cause):
    with pytest.raises(UsageError, match=cause):
        await claude.chat("Hi", **options)
    assert not server.requests


async def test_interleaved_thinking_goes_back_in_its_order(server, claude):
    body = anthropic_reply(SAY, "m")
    body["content"].insert(2, {"type": "thinking", "thinking": "Hmm.", "signature": "s"})
    server.script(Raw(body))
    await claude.chat([HI, (await claude.chat("Hi")).message])
    assert server.requests[1].body["messages"][1]["content"] == body["content"]


async def test_what_a_400_or_409_stands_for(server):
    model = llm(model="m", base_url=server.url)
    server.script(failure(400, code="content_filter"))
    assert (await model.chat("Hi")).finish_reason == "refusal"
    server.script(Raw([{"error": {"message": "API key not valid."}}], 400))
    with pytest.raises(InfrastructureError, match="credentials"):
        await model("Hi")
    server.script(failure(409), failure(400, headers={"x-should-retry": "true"}), "ok")
    assert await model("Hi") == "ok"


async def test_a_pasted_azure_deployment_is_kept(server):
    path = "/openai/deployments/prod/chat/completions"
    url = f"{server.origin}{path}?api-version=2025-01-01"
    await llm(model="gpt-5.5", provider="azure", base_url=url, api_key="k")("Hi")
    seen = server.requests[0]
    assert (seen.path, seen.query) == (path, {"api-version": "2025-01-01"})


async def test_a_replys_own_cost_and_reasoning_are_used(server):
    body = openai_reply(SAY, "m")
    body["usage"]["cost"], body["choices"][0]["message"]["reasoning"] = 0.25, "Hmm."
    server.script(Raw(body))
    reply = await llm(model="m", base_url=server.url).chat("Hi")
    assert (reply.cost_usd, reply.message["reasoning"]) == (0.25, "Hmm.")


@pytest.mark.parametrize("prefix", ["", "us.", "bedrock/global."])
async def test_bedrocks_names_for_claude_are_priced(server, prefix):
    name = f"{prefix}anthropic.claude-haiku-4-5-20251001-v1:0"
    usage = genai_prices.Usage(input_tokens=10, output_tokens=5)
    price = genai_prices.calc_price(usage, name.removeprefix("bedrock/"), provider_id="aws")
    reply = await llm(model=name, base_url=server.url).chat("Hi")
    assert reply.cost_usd == pytest.approx(float(price.total_price))


@pytest.mark.parametrize("advisor", ["claude-opus-4-1", "unlisted"])
async def test_what_the_server_spent_on_calls_of_its_own_is_counted(server, advisor):
    def listed(model, tokens):
        usage = genai_prices.Usage(input_tokens=tokens, output_tokens=tokens)
        return float(genai_prices.calc_price(usage, model, provider_id="anthropic").total_price)

    body = anthropic_reply(SAY, "claude-haiku-4-5")
    kinds = {"message": 10, "compaction": 200, "advisor_message": 3000}
    parts = [{"type": kind, "input_tokens": n, "output_tokens": n} for kind, n in kinds.items()]
    parts[2]["model"] = advisor
    body["usage"] = {"input_tokens": 10, "output_tokens": 10, "iterations": parts}
    server.script(Raw(body))
    model = llm(model="claude-haiku-4-5", provider="anthropic", base_url=server.url)
    used = (await model.chat("Hi")).usage
    assert (used.calls, used.tokens) == (1, 6420)
    if advisor == "unlisted":
        assert used.cost_usd is None
    else:
        total = listed("claude-haiku-4-5", 210) + listed(advisor, 3000)
        assert used.cost_usd == pytest.approx(total)
