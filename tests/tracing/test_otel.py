"""Real instrumentations, against a model on loopback."""

import asyncio
import subprocess
import sys
import threading

import openai
import pytest
from openinference.instrumentation.openai import OpenAIInstrumentor
from opentelemetry import trace as otel
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF, ALWAYS_ON

from assay import graph, llm, op
from assay.core.errors import EvaluatorError
from tests.support.model_server import ModelServer, Say
from tests.support.traces import spans_of, trace_of

CHAT = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m"}


def weather(city: str) -> str:
    return f"sunny in {city}"


@pytest.fixture
def server():
    def answer(seen):
        if seen.body["messages"][-1]["role"] == "tool":
            return Say("Sunny.", tokens_in=30, tokens_out=2)
        return Say(None, [("weather", {"city": "Oslo"})], tokens_in=20, tokens_out=7, cached=8)

    with ModelServer(answer) as running:
        yield running


@pytest.fixture(params=["exporting", "sampled out", "no provider"])
def provider(request):
    if request.param == "no provider":
        return otel.ProxyTracerProvider()
    return TracerProvider(sampler=ALWAYS_ON if request.param == "exporting" else ALWAYS_OFF)


@pytest.fixture
def instrumented_openai(provider):
    OpenAIInstrumentor().instrument(tracer_provider=provider)
    yield
    OpenAIInstrumentor().uninstrument()


def pydantic_agent(server, provider, tool=weather, **settings):
    from pydantic_ai import Agent
    from pydantic_ai.capabilities import Instrumentation
    from pydantic_ai.models.instrumented import InstrumentationSettings
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    async def run():
        async with openai.AsyncOpenAI(base_url=server.url, api_key="unused") as client:
            model = OpenAIChatModel("gpt-4o", provider=OpenAIProvider(openai_client=client))
            traced = Instrumentation(InstrumentationSettings(tracer_provider=provider, **settings))
            agent = Agent(model, name="helper", tools=[tool], capabilities=[traced])
            return (await agent.run("Weather?")).output

    return run


def assert_one_exchange(trace):
    calls = [(call.name, call.args, call.result, call.status) for call in trace.tool_calls()]
    assert calls == [("weather", {"city": "Oslo"}, "sunny in Oslo", "ok")]
    assert [call.model for call in trace.llm_calls()] == ["gpt-4o", "gpt-4o"]
    assert (trace.tokens_in, trace.tokens_out, trace.usage.tokens_cached) == (50, 9, 8)


def test_pydantic_ai(server, provider):
    trace = trace_of(graph(pydantic_agent(server, provider), name="app"))
    assert_one_exchange(trace)
    assert trace.first("weather").ctx == ("app", "helper")
    assert trace.path() == ["weather"]


def test_the_instrumented_openai_sdk(server, instrumented_openai):
    def agent():
        messages = [{"role": "user", "content": "Weather?"}]
        with openai.OpenAI(base_url=server.url, api_key="unused") as client:
            while True:
                reply = client.chat.completions.create(model="gpt-4o", messages=messages)
                message = reply.choices[0].message
                if not message.tool_calls:
                    return message.content
                result = {"tool_call_id": message.tool_calls[0].id, "content": weather("Oslo")}
                messages += [message, {"role": "tool", **result}]

    assert_one_exchange(trace_of(agent))


def test_two_instrumentations_and_a_marked_tool_count_once(server, provider, instrumented_openai):
    trace = trace_of(pydantic_agent(server, provider, op(weather, type="tool")))
    assert_one_exchange(trace)
    assert trace.path() == ["weather"]


def test_without_message_content_the_arguments_are_unknown(server, provider):
    trace = trace_of(pydantic_agent(server, provider, include_content=False))
    assert [(call.name, call.args) for call in trace.tool_calls()] == [("weather", None)]


def test_assays_own_client_under_a_model_span_counts_once(server, provider):
    async def target():
        attributes = CHAT | {"gen_ai.usage.input_tokens": 20, "gen_ai.usage.output_tokens": 7}
        with provider.get_tracer("app").start_as_current_span("chat", attributes=attributes):
            await llm(model="m", base_url=server.url).chat("Weather?")

    trace = trace_of(target)
    assert ([call.source for call in trace.llm_calls()], trace.tokens) == ([None], 27)


def test_the_applications_exporter_gets_what_it_would_have(server):
    def exported(sampler, run):
        provider, exporter = TracerProvider(sampler=sampler), InMemorySpanExporter()
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        run(pydantic_agent(server, provider))
        return [(span.name, sorted(span.attributes)) for span in exporter.get_finished_spans()]

    def outside_an_eval(agent):
        asyncio.run(agent())

    assert exported(ALWAYS_ON, spans_of) == exported(ALWAYS_ON, outside_an_eval) != []
    assert exported(ALWAYS_OFF, spans_of) == []


def test_other_spans_are_no_evidence_of_a_trace(provider):
    assert spans_of(lambda: provider.get_tracer("http").start_span("GET /").end()) == ()


def test_a_span_says_whether_it_has_ended(provider):
    def target():
        span = provider.get_tracer("app").start_span("chat", attributes=CHAT)
        if span.end_time is None:
            span.end()
        assert span.end_time

    assert [row.status for row in trace_of(target).rows] == ["ok"]


def test_a_failed_span(provider):
    def target():
        tracer = provider.get_tracer("app")
        with pytest.raises(KeyError), tracer.start_as_current_span("chat", attributes=CHAT):
            raise KeyError("gone")

    assert [row.error for row in trace_of(target).errors()] == ["KeyError: 'gone'"]


@pytest.mark.parametrize("is_step", [True, False])
def test_a_span_outside_every_trial_spoils_the_trace_only_if_it_is_a_step(provider, is_step):
    def stray():
        go.wait()
        with provider.get_tracer("app").start_as_current_span("work") as span:
            span.set_attributes(CHAT if is_step else {})

    @graph
    def target():
        go.set()
        worker.join()

    go, worker = threading.Event(), threading.Thread(target=stray)
    worker.start()
    if is_step:
        with pytest.raises(EvaluatorError, match="incomplete"):
            trace_of(target)
    else:
        assert len(trace_of(target).rows) == 1


IN_MID_RUN = """
import sys
from tests.support.traces import trace_of

trace_of(lambda: None)
assert not any(name.startswith("opentelemetry") for name in sys.modules)

def target():
    from opentelemetry import trace

    tracer = trace.get_tracer("app")
    tracer.start_span("x", attributes={"gen_ai.tool.name": "before"}).end()

    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

    provider = TracerProvider()
    exporter = ConsoleSpanExporter(formatter=lambda span: f"exported {span.name}\\n")
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    assert trace.get_tracer_provider() is provider
    tracer.start_span("y", attributes={"gen_ai.tool.name": "after"}).end()

print(trace_of(target).path())
"""


def test_opentelemetry_imported_and_set_up_during_the_run(pytestconfig):
    command = [sys.executable, "-c", IN_MID_RUN]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert (done.stderr, done.stdout) == ("", "exported y\n['before', 'after']\n")
