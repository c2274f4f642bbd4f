"""Applications on common frameworks. Those of frameworks.txt are skipped unless installed."""

import json
from pathlib import Path

import pytest

from assay import Eval, Gate, budget, trajectory
from tests.support.model_server import Say

QUIET = {
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_TELEMETRY": "False",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OPENAI_API_KEY": "unused",
}


def weather(city: str) -> str:
    """The weather in a city."""
    return f"sunny in {city}"


async def pydantic_ai(question, streamed):
    from pydantic_ai import Agent

    async def read(context, events):
        [event async for event in events]

    async with Agent("openai-responses:m", tools=[weather]) as agent:
        return (await agent.run(question, event_stream_handler=read if streamed else None)).output


async def langchain_openai(question, streamed):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    agent = create_agent(ChatOpenAI(model="m", streaming=streamed, stream_usage=True), [weather])
    return (await agent.ainvoke({"messages": [("user", question)]}))["messages"][-1].content


async def agents(question, streamed):
    from agents import Agent, Runner, function_tool

    agent = Agent(name="helper", model="m", tools=[function_tool(weather)])
    if not streamed:
        return (await Runner.run(agent, question)).final_output
    result = Runner.run_streamed(agent, question)
    [event async for event in result.stream_events()]
    return result.final_output


async def litellm(question, streamed):
    import litellm

    messages = [{"role": "user", "content": question}]
    options = {"stream": True, "stream_options": {"include_usage": True}} if streamed else {}
    while True:
        reply = await litellm.acompletion("openai/m", messages, **options)
        if streamed:
            reply = litellm.stream_chunk_builder([chunk async for chunk in reply])
        message = reply.choices[0].message
        if not message.tool_calls:
            return message.content
        (call,) = message.tool_calls
        result = weather(**json.loads(call.function.arguments))
        messages += [message, {"role": "tool", "tool_call_id": call.id, "content": result}]


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("agent", [pydantic_ai, langchain_openai, agents, litellm])
def test_an_agents_calls_and_tools_are_seen(server, monkeypatch, agent, streamed):
    for name, value in (QUIET | {"OPENAI_BASE_URL": server.url}).items():
        monkeypatch.setenv(name, value)
    pytest.importorskip(agent.__name__)
    Path("assay.toml").write_text(server.table("m", prices={"input": 100_000, "output": 0}))
    asks = Say(None, [("weather", {"city": "Oslo"})])
    server.script(lambda seen: "Sunny." if "sunny in" in str(seen.prompt) else asks)

    async def target(question):
        return await agent(question, streamed)

    def shows_the_result(trace):
        return [call.result for call in trace.tool_calls()] == ["sunny in Oslo"]

    checks = [
        trajectory.tool_calls([{"name": "weather", "args": {"city": "Oslo"}}]),
        budget(llm_calls=2, tokens=30, cost_usd=2),
        shows_the_result,
    ]
    cases = [{"input": f"Weather {n}?"} for n in range(3)]
    evaluation = Eval("agent", target, cases, checks, gate=Gate(threshold={"tokens": 30}))
    run = evaluation.run_sync()
    assert run.summary.passed == 3, dict(run.verdicts)
    assert run.gate.exit_code == 0, run.gate.reasons
    assert (run.cost.system.calls, run.cost.system_usd) == (6, 6)
    assert {bool(seen.body.get("stream")) for seen in server.requests} == {streamed}
    assert (evaluation.run_sync(replay=True).summary.passed, len(server.requests)) == (3, 6)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("awaited", [False, True])
def test_a_call_that_llama_index_also_reports_counts_once(server, awaited, streamed):
    reporting = pytest.importorskip("openinference.instrumentation.llama_index")
    from llama_index.core import Document, SummaryIndex
    from llama_index.llms.openai import OpenAI
    from opentelemetry.sdk.trace import TracerProvider

    server.script("Sunny.")
    counts = {"stream_options": {"include_usage": True}} if streamed else {}
    model = OpenAI("gpt-4o", api_base=server.url, api_key="unused", additional_kwargs=counts)
    index = SummaryIndex([Document(text="Oslo is sunny.")])
    engine = index.as_query_engine(model, streaming=streamed)

    def ask(question):
        return str(engine.query(question))

    async def ask_later(question):
        answer = await engine.aquery(question)
        return str(await answer.get_response() if streamed else answer)

    def shows_the_retrieval(trace):
        return "Oslo is sunny." in str([step.outputs for step in trace.ops(type="retriever")])

    checks = [budget(llm_calls=1, tokens=15), shows_the_retrieval]
    cases = [{"input": f"Weather {n}?"} for n in range(3)]
    reporting.LlamaIndexInstrumentor().instrument(tracer_provider=TracerProvider())
    try:
        run = Eval("index", ask_later if awaited else ask, cases, checks).run_sync()
    finally:
        reporting.LlamaIndexInstrumentor().uninstrument()
    assert run.summary.passed == 3, str(run)
    assert run.cost.system.calls == len(server.requests) == 3
