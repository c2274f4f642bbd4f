import asyncio
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from assay import FakeModel, llm
from assay.core.errors import InfrastructureError, UsageError
from assay.core.spans import Usage
from assay.models import ModelSession, Reply, RequestError, ToolRequest
from tests.support.model_calls import traced
from tests.support.model_server import Raw, Say, failure

TALK = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "hi"}]


@pytest.fixture
def model(server):
    return llm(model="m", base_url=server.url)


@pytest.mark.parametrize(
    ("prompt", "content"),
    [
        ("hi", "hi"),
        ({"q": "é"}, '{"q":"é"}'),
        (0, "0"),
        ([], "[]"),
        ([{"name": "Ann", "role": "cook"}], '[{"name":"Ann","role":"cook"}]'),
        ("\ud83d", "\\ud83d"),
    ],
)
async def test_a_value_is_one_user_message_and_nothing_else_is_sent(server, model, prompt, content):
    assert await model(prompt) == content
    assert server.requests[0].body == {
        "model": "m",
        "messages": [{"role": "user", "content": content}],
    }


@pytest.mark.parametrize("prompt", [TALK, {"messages": TALK, "model": "other", "stream": True}])
async def test_messages_pass_through_and_a_case_cannot_change_the_request(server, model, prompt):
    await model(prompt)
    assert server.requests[0].body == {"model": "m", "messages": TALK}


async def test_malformed_messages_are_refused(model):
    with pytest.raises(UsageError, match="role"):
        await model({"messages": ["hi"]})


async def test_a_call_is_one_span_however_often_it_is_retried(server, model):
    server.script(failure(500), Say(tool_calls=[("find", {"city": "Oslo"})], model="m-1"))
    reply, [span] = await traced(model.chat("hi"))
    assert (span.op_type, span.model, span.provider) == ("llm", "m-1", "openai")
    assert span.inputs == {"messages": [{"role": "user", "content": "hi"}]}
    assert span.outputs == reply.message
    assert span.outputs["tool_calls"][0]["function"]["arguments"] == '{"city":"Oslo"}'
    assert span.usage == Usage(calls=1, tokens_in=10, tokens_out=5, unpriced=1)


async def test_a_failed_call_is_traced(server, model):
    server.script(failure(400, "too long"))
    error, [span] = await traced(model("hi"))
    assert isinstance(error, RequestError)
    assert span.status == "error"
    assert "too long" in span.error


@pytest.mark.parametrize(
    ("sent", "args"), [('{"qty": 3}', {"qty": 3}), ("", {}), ('{"qty":', '{"qty":')]
)
async def test_tool_arguments(server, model, sent, args):
    server.script(Say(tool_calls=[("order", sent)]))
    assert (await model.chat("hi")).tool_calls[0].args == args


async def test_a_reply_truncated_before_any_text_is_an_error_and_its_tokens_count(server, model):
    server.script(Say(None, finish="length", tokens_out=300, reasoning=300))
    error, [span] = await traced(model("hi"))
    assert isinstance(error, RequestError)
    assert "truncated" in str(error)
    assert (span.usage.tokens_out, span.usage.tokens_reasoning) == (300, 300)


async def test_a_refusal_is_what_the_model_said(server, model):
    server.script(Say(None, refusal="I will not."))
    assert await model("hi") == "I will not."
    with pytest.raises(RequestError, match="refused"):
        (await model.chat("hi")).json()


async def test_content_in_parts_is_joined_without_the_reasoning(server, model):
    parts = [{"type": "thinking", "thinking": []}, {"type": "text", "text": "a"}, {"text": "b"}]
    server.script(Raw({"choices": [{"message": {"content": parts}}]}))
    assert await model("hi") == "ab"


async def test_the_token_limit_takes_the_name_that_the_endpoint_accepts(server):
    refusal = failure(400, "Unsupported parameter: 'max_tokens'.", code="unsupported_parameter")
    server.script(lambda seen: refusal if "max_tokens" in seen.body else "ok")
    model = llm(model="m", base_url=server.url, max_tokens=9)
    assert [await model("a"), await model("b")] == ["ok", "ok"]
    assert [seen.body.get("max_completion_tokens") for seen in server.requests] == [None, 9, 9]


async def test_a_schema_that_was_asked_for_is_never_dropped(server, model):
    server.script(failure(400, "no response_format here"))
    with pytest.raises(RequestError, match="response_format"):
        await model.chat("hi", schema={"type": "object"})
    [seen] = server.requests
    assert seen.body["response_format"]["json_schema"]["strict"] is False


@pytest.mark.parametrize(
    "call", [lambda model: model.sync("hi"), lambda model: asyncio.run(model("hi"))]
)
async def test_sync_code_in_a_thread_is_traced_and_charged(server, call):
    model = llm(model="m", base_url=server.url, prices={"input": 1e5, "output": 0})
    async with ModelSession() as session:
        text, spans = await traced(asyncio.to_thread(call, model))
    assert (text, len(spans), session.spent_usd) == ("hi", 1, 1.0)


async def test_blocking_the_runs_own_loop_does_not_deadlock(server):
    model = llm(model="m", base_url=server.url, requests_per_minute=60_000)
    async with ModelSession():
        assert model.chat_sync("hi").text == "hi"


def test_a_script_outside_any_eval_ends_without_warnings(server):
    script = (
        f"import asyncio, assay; model = assay.llm(model='m', base_url='{server.url}');"
        "print(asyncio.run(model('a')), asyncio.run(model('b')), model.sync('c'))"
    )
    done = subprocess.run([sys.executable, "-W", "error", "-c", script], capture_output=True)
    assert (done.stdout, done.stderr) == (b"a b c\n", b"")


def test_nothing_heavy_is_imported_until_it_is_needed(server):
    Path("script.py").write_text(f"""
import asyncio, sys
from assay import http, judge, llm
from assay.evaluators.judges.session import JudgeSession
from assay.models import ModelSession

async def main():
    model = llm(model="self-hosted", base_url="{server.url}")
    judge(model, "Polite."), http("{server.url}")
    async with ModelSession(), JudgeSession(None):
        print([name for name in ("aiohttp", "genai_prices", "tenacity") if name in sys.modules])
        await model("hi")
        print([name for name in ("aiohttp", "genai_prices", "tenacity") if name in sys.modules])

asyncio.run(main())
""")
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert done.stdout == "[]\n['aiohttp']\n", done.stderr


async def test_a_used_model_can_be_sent_to_another_process(model):
    await model("hi")
    assert await pickle.loads(pickle.dumps(model))("again") == "again"


async def test_an_async_function_is_a_model_of_unknown_cost():
    async def shout(messages):
        return messages[-1]["content"].upper()

    text, [span] = await traced(llm(shout)("hi"))
    assert (text, span.model, span.usage.calls, span.usage.cost_usd) == ("HI", "shout", 1, None)


async def test_a_function_that_reports_its_tokens_is_priced():
    async def own(messages):
        return Reply("hi", usage=Usage(tokens_in=1000))

    reply = await llm(own, prices={"input": 2, "output": 8}).chat("hi")
    assert reply.cost_usd == pytest.approx(0.002)


async def test_a_function_that_wraps_a_model_is_not_counted_twice(model):
    async def twice(messages):
        return await model(messages) + await model(messages)

    reply, spans = await traced(llm(twice).chat("hi"))
    assert [span.model for span in spans] == ["m", "m"]
    assert (reply.text, reply.usage.calls, reply.usage.tokens) == ("hihi", 2, 30)


async def test_a_function_must_be_async_and_must_answer():
    async def silent(messages):
        pass

    with pytest.raises(UsageError, match="async"):
        await llm(lambda messages: "hi")("hi")
    with pytest.raises(RequestError, match="None"):
        await llm(silent)("hi")


async def test_the_fake_plays_its_script_and_repeats_the_last_step():
    fake = FakeModel(ToolRequest("find", {"q": 1}), InfrastructureError("down"), {"a": 1}, len)
    reply, [span] = await traced(fake.chat("one"))
    assert reply.tool_calls == (ToolRequest("find", {"q": 1}, "call_0"),)
    assert span.usage.cost_usd == 0
    with pytest.raises(InfrastructureError):
        await fake("two")
    assert [await fake("x"), await fake(TALK), await fake("x")] == ['{"a":1}', "2", "1"]
    assert fake.calls[3] == TALK


def saying(**message):
    choice = {"message": {"role": "assistant", "content": None, **message}}
    return Raw({"choices": [choice]})


async def test_reasoning_that_must_come_back_with_a_tools_result_does(server):
    call = {"id": "a", "type": "function", "function": {"name": "find", "arguments": "{}"}}
    signed = call | {"extra_content": {"google": {"thought_signature": "abc"}}}
    said = {"tool_calls": [signed], "reasoning_content": "", "reasoning_details": [{"data": "x"}]}
    server.script(saying(**said))
    reply = await llm(model="m", base_url=server.url).chat("Hi")
    assert reply.message == {"role": "assistant", "content": None, **said}


async def test_a_custom_tools_input_stays_text_and_goes_back_as_it_came(server):
    call = {"id": "a", "type": "custom", "custom": {"name": "python", "input": "[1,  2]"}}
    server.script(saying(tool_calls=[call]), saying(tool_calls=[{"id": "b"}]))
    model = llm(model="m", base_url=server.url)
    reply = await model.chat("Hi")
    assert [(asked.name, asked.args) for asked in reply.tool_calls] == [("python", "[1,  2]")]
    assert reply.message["tool_calls"] == [call]
    with pytest.raises(RequestError, match="names no tool"):
        await model.chat("Hi")


async def test_a_call_in_the_older_function_form_is_a_tool_call(server):
    server.script(saying(function_call={"name": "find", "arguments": '{"a": 1}'}))
    [call] = (await llm(model="m", base_url=server.url).chat("Hi")).tool_calls
    assert (call.name, call.args) == ("find", {"a": 1})


async def test_the_trace_says_why_a_reply_ended(server):
    server.script(Say("It was", finish="length"))
    _, [span] = await traced(llm(model="m", base_url=server.url)("Hi"))
    assert span.finish_reason == "length"
