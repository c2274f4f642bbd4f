"""The calls of applications' own clients become steps, with no instrumentation."""

import asyncio
import gc
import json
import random
import subprocess
import sys
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import aiohttp
import anthropic
import httpx
import httpx2
import openai
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace import set_span_in_context

from assay import Eval, Gate, budget, graph, llm
from assay.core.spans import Usage
from assay.tracing.messages import requests_in
from tests.support import model_server
from tests.support.model_server import DROP, Raw, Say, failure

HI = [{"role": "user", "content": "Hi"}]
BODY = {"model": "m", "messages": HI, "input": "Hi", "stream_options": {"include_usage": True}}
PATHS = ["chat/completions", "responses", "messages"]
CALLS = [("find", {"city": "Tromsø"}), ("find", {"city": "Rome"})]
COUNTS = {"tokens_in": 100, "tokens_out": 20, "cached": 60, "cache_write": 10, "reasoning": 5}


@pytest.fixture(autouse=True)
def a_dollar_for_ten_tokens(server):
    Path("assay.toml").write_text(server.table("m", prices={"input": 100_000, "output": 0}))


def run(target, *checks, cases=1, **options):
    """A run, and the trace of each of its trials."""
    traces = []

    def keep(trace):
        traces.append(trace)
        return True

    dataset = [{"id": str(n), "input": f"Hi {n}"} for n in range(cases)]
    concurrency = options.pop("concurrency", 4)
    suite = Eval("app", graph(target), dataset, [keep, *checks], concurrency=concurrency)
    return suite.run_sync(**options), traces


def calls_of(target):
    result, traces = run(target)
    assert result.summary.passed == 1, result.verdicts["0"]
    return traces[0].llm_calls()


def sdk(server, key="unused", **options):
    return openai.OpenAI(base_url=server.url, api_key=key, **options)


def ask(client, **options):
    return client.chat.completions.create(model="m", messages=HI, **options)


def assert_whole(call, url, streamed):
    assert (call.inputs, call.outputs["content"]) == ({"messages": HI}, "Looking — wait.")
    assert [(tool.name, tool.args) for tool in requests_in(call.outputs)] == CALLS
    assert call.usage == Usage(1, 100, 20, 60, 10, 5, priced_usd=10.0)
    assert (call.model, call.endpoint, call.finish_reason) == ("m", url, "tool_calls")
    assert 0 < call.first_token_ms <= call.duration_ms if streamed else call.first_token_ms is None


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("library", [httpx, httpx2])
def test_every_form_of_every_api_through_either_client(server, library, path):
    url = f"{server.url}/{path}"

    def plain(_):
        with library.Client(verify=False) as client:
            client.post(url, json=BODY).json()
            with client.stream("POST", url, json=BODY | {"stream": True}) as response:
                list(response.iter_lines())
            return response.elapsed.total_seconds()

    async def awaited(_):
        async with library.AsyncClient(verify=False) as client:
            (await client.post(url, json=BODY)).json()
            async with client.stream("POST", url, json=BODY | {"stream": True}) as response:
                [line async for line in response.aiter_lines()]
            return response.elapsed.total_seconds()

    for target, gzip in [(plain, False), (plain, True), (awaited, False), (awaited, True)]:
        server.script(Say("Looking — wait.", CALLS, gzip=gzip, **COUNTS))
        whole, streamed = calls_of(target)
        assert_whole(whole, url, streamed=False)
        assert_whole(streamed, url, streamed=True)


def test_the_providers_sdks(server):
    server.script(Say("Looking — wait.", CALLS, **COUNTS))
    client = sdk(server)
    claude = anthropic.Anthropic(base_url=server.origin, api_key="unused")
    options = {"model": "m", "messages": HI, "max_tokens": 9}

    def target(_):
        ask(client)
        list(ask(client, stream=True, stream_options={"include_usage": True}))
        client.responses.create(model="m", input="Hi")
        with client.responses.stream(model="m", input=HI) as stream:
            stream.get_final_response()
        claude.messages.create(**options)
        with claude.messages.stream(**options) as stream:
            return stream.get_final_text()

    with client, claude:
        calls = calls_of(target)
    assert len(calls) == 6
    for number, call in enumerate(calls):
        assert_whole(call, f"{server.url}/{PATHS[number // 2]}", number % 2)


@pytest.mark.parametrize("path", PATHS)
def test_a_stream_reads_the_same_however_it_is_cut(path):
    form, events = model_server._FORMS[path.rpartition("/")[2]]
    reply = form(Say("Looking — wait.", CALLS, **COUNTS), "m")
    data = b": hello\n\n" + b"".join(map(model_server.event_bytes, events(reply, BODY)))
    rng, url = random.Random(0), f"http://model.test/{path}"

    def respond(request):
        text = data.replace(b"\n", rng.choice([b"\n", b"\r\n", b"\r"]))
        cuts = sorted(rng.sample(range(len(text)), rng.choice([0, 5, 500])))
        parts = (text[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True))
        return httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=parts)

    def target(_):
        client = httpx2.Client(transport=httpx2.MockTransport(respond))
        with client.stream("POST", url, json=BODY) as response:
            response.read()

    traces = run(target, cases=12)[1]
    assert len(traces) == 12
    for trace in traces:
        assert_whole(*trace.llm_calls(), url, streamed=True)


@pytest.mark.parametrize("gzip", [False, True])
def test_each_part_of_a_stream_is_passed_on_at_once_and_unchanged(server, gzip):
    seen_text = threading.Event()

    async def pause(event):
        if '"abcd"' in json.dumps(event):
            await asyncio.sleep(0.05)
        if '"efgh"' in json.dumps(event):
            assert await asyncio.to_thread(seen_text.wait, 30)
            await asyncio.sleep(0.05)

    def target(_):
        data, url = b"", f"{server.url}/chat/completions"
        with httpx2.stream("POST", url, json=BODY | {"stream": True}, verify=False) as response:
            for part in response.iter_bytes():
                if b"abcd" in (data := data + part):
                    seen_text.set()
        received.append(data)

    received, say = [], Say("abcdefgh", pause=pause, gzip=gzip)
    server.script(say)
    (call,) = calls_of(target)
    sent = model_server.openai_events(model_server.openai_reply(say, "m", 1), BODY)
    assert received == [b"".join(map(model_server.event_bytes, sent))]
    assert 49 <= call.first_token_ms <= call.duration_ms - 49


@pytest.mark.parametrize("ending", ["no usage", "closed", "left open", "dropped"])
def test_a_stream_without_its_usage_is_within_no_budget(server, ending):
    async def drop(event):
        return DROP if ending == "dropped" and '"efgh"' in json.dumps(event) else None

    def target(_):
        streams.append(stream := ask(client, stream=True))
        with suppress(httpx2.HTTPError, openai.APIError):
            list(stream) if ending in ("no usage", "dropped") else next(stream)
        if ending == "closed":
            stream.close()

    streams = []
    server.script(Say("abcdefgh", pause=drop))
    with sdk(server) as client:
        result, traces = run(target, budget(cost_usd=99, name="a"), budget(tokens=99, name="b"))
        streams.pop().close()
    if ending == "dropped":  # That is an outage, so no check is asked.
        assert (result.gate.verdict, result.cost.system_usd, traces) == ("error", None, [])
        return
    [trace] = traces
    assert (len(trace.llm_calls()), trace.cost_usd, result.cost.system_usd) == (1, None, None)
    assert [result.verdicts["0"].checks[name].passed for name in "ab"] == [False, False]


def test_max_cost_stops_calls_in_the_middle_of_a_trial(server):
    with sdk(server, max_retries=0) as client:
        result, _ = run(
            lambda _: [ask(client) for _ in range(5)], cases=3, concurrency=1, max_cost=2
        )
    assert (len(server.requests), result.gate.verdict, result.cost.system_usd) == (2, "error", 2)
    assert result.fingerprint.models == ("m",)
    assert result.fingerprint.endpoints == (f"{server.url}/chat/completions",)


def test_a_models_rate_limit_is_shared_by_every_client(server):
    Path("assay.toml").write_text(server.table("m", requests_per_minute=600))

    async def target(_):
        async with httpx.AsyncClient(verify=False) as client:
            await asyncio.gather(
                llm("llm:m")("Hi"),
                client.post(f"{server.url}/responses", json=BODY),
                asyncio.to_thread(httpx2.post, f"{server.url}/messages", json=BODY, verify=False),
                llm("llm:m")("Hi"),
            )

    start = time.monotonic()
    assert len(calls_of(target)) == 4
    assert server.requests[-1].at - start >= 0.29


def test_calls_in_threads_belong_to_their_own_trials(server):
    def target(text):
        messages = [{"role": "user", "content": text}]
        pool.submit(client.chat.completions.create, model="m", messages=messages).result()

    with sdk(server) as client, ThreadPoolExecutor(2) as pool:
        traces = run(target, cases=6)[1]
    said = [[call.outputs["content"] for call in trace.llm_calls()] for trace in traces]
    assert sorted(said) == [[f"Hi {n}"] for n in range(6)]


def test_a_retried_request_is_one_call_and_a_failed_one_is_free(server):
    server.script(failure(429, headers={"retry-after-ms": "1"}), "ok", failure(400, "too long"))

    def target(_):
        ask(client)
        with pytest.raises(openai.BadRequestError):
            ask(client)

    with sdk(server) as client:
        calls = calls_of(target)
    assert [(c.error, c.cost_usd) for c in calls] == [(None, 1), ("HTTP 400: too long.", 0)]


@pytest.mark.parametrize(
    "body",
    [b"\xff", b"{}", b'{"choices": 7}', b'data: {"choices": [{"delta": {"tool_calls": [7]}}]}'],
)
def test_a_reply_that_makes_no_sense_reaches_the_application_and_has_no_cost(server, body):
    def target(_):
        assert httpx.post(f"{server.url}/{PATHS[0]}", json=BODY, verify=False).content == body

    server.script(Raw(body))
    assert [call.cost_usd for call in calls_of(target)] == [None]


def test_no_credential_is_stored(server):
    server.script(lambda seen: failure(401, f"{seen.headers['authorization'][7:]} {seen.query}"))
    with sdk(server, "Header-Credential-1", default_query={"key": "Query-Credential-2"}) as client:
        run(lambda _: ask(client))
    stored = b"".join(file.read_bytes() for file in Path().rglob("*") if file.is_file())
    assert b"HTTP 401" in stored
    assert b"Credential" not in stored


def test_other_traffic_is_no_step_and_the_hooks_end_with_the_run(server):
    def target(_):
        with httpx.Client(verify=False) as client:
            client.get(f"{server.url}/responses")
            with client.stream("POST", f"{server.url}/messages", json={"to": "Ada"}) as response:
                assert type(response.stream).__module__.startswith("httpx")

    def senders():
        clients = httpx.Client, httpx.AsyncClient, httpx2.Client, httpx2.AsyncClient
        return [owner.send for owner in (*clients, aiohttp.ClientRequest)]

    server.script(Raw("fine"))
    before = senders()
    assert calls_of(target) == []
    assert senders() == before


def test_an_unknown_amount_is_within_no_budget(server):
    def post(path):
        request = urllib.request.Request(f"{server.url}/{path}", json.dumps(BODY).encode())
        urllib.request.urlopen(request).close()

    async def with_aiohttp(_):
        async with aiohttp.request("POST", f"{server.url}/{PATHS[0]}", json=BODY) as response:
            return response.status

    checks = budget(cost_usd=5, name="cost"), budget(llm_calls=0, name="calls")
    for target in (lambda _: post(PATHS[0]), lambda _: post("models/m:generate"), with_aiohttp):
        verdicts = run(target, *checks)[0].verdicts["0"].checks
        assert (verdicts["cost"].passed, verdicts["calls"].passed) == (False, False)
        assert "unknown" in verdicts["cost"].reason
    assert run(lambda _: "no request", *checks)[0].summary.passed == 1


def test_embeddings_are_paid_for(server):
    server.script(Raw({"data": [{"embedding": [0.5]}], "usage": {"prompt_tokens": 30}}))
    with sdk(server) as client:
        (call,) = calls_of(lambda text: client.embeddings.create(model="m", input=text).model)
    assert (call.op_type, call.cost_usd, call.outputs) == ("embedding", 3, None)


@pytest.mark.parametrize("is_parent", [True, False])
@pytest.mark.parametrize("streamed", [True, False])
def test_a_call_that_a_span_also_reports_counts_once(server, is_parent, streamed):
    counts = {"gen_ai.usage.input_tokens": 10, "gen_ai.usage.output_tokens": 5}
    attributes = {"gen_ai.request.model": "m", **({} if streamed else counts)}
    tracer = TracerProvider().get_tracer("app")

    def target(_):
        start = tracer.start_as_current_span if is_parent else tracer.start_span
        agent = tracer.start_span("agent", attributes={"gen_ai.operation.name": "invoke_agent"})
        with agent, start("chat", set_span_in_context(agent), attributes=attributes):
            list(ask(client, stream=streamed))

    with sdk(server) as client:
        (call,) = calls_of(target)
    assert (call.source, call.cost_usd) == (None, None if streamed else 1)
    assert call.ctx == ("target", "agent")


def test_a_function_that_stands_in_for_a_model_costs_what_its_client_used(server):
    async def wrapper(messages):
        return ask(client).choices[0].message.content

    async def target(text):
        reply = await llm(wrapper, prices={"input": 200_000, "output": 0}).chat(text)
        assert reply.cost_usd == 2

    with sdk(server) as client:
        result, _ = run(target, cases=5, concurrency=1, max_cost=3)
    assert (result.summary.passed, result.cost.system.calls, result.cost.system_usd) == (2, 2, 4)


def test_an_async_client_serves_one_run_after_another(server):
    client = openai.AsyncOpenAI(base_url=server.url, api_key="unused", max_retries=0)

    async def target(_):
        return (await ask(client)).id

    assert [run(target, cases=8)[0].summary.passed for _ in range(2)] == [8, 8]


IN_MID_RUN = """
import sys
from assay import Eval

Eval("plain", str, [{"input": "x"}], [lambda output: True]).run_sync()
assert not {"httpx", "httpx2"} & sys.modules.keys()

def target(body):
    import httpx
    return httpx.post(sys.argv[1], json=body, verify=False).text

case = {"input": {"model": "m", "input": "Hi", "stream": True}}
print(Eval("late", target, [case], [lambda output: True]).run_sync().cost.system_usd)
assert "httpx2" not in sys.modules
"""


def test_a_client_that_is_imported_during_the_run(server):
    command = [sys.executable, "-c", IN_MID_RUN, f"{server.url}/responses"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.stderr, done.stdout) == ("", "1.0\n")


def test_a_requests_body_is_let_go_once_it_is_answered(server):
    def target(question):
        body = json.dumps(BODY).encode()
        before = sys.getrefcount(body)
        httpx2.post(f"{server.url}/chat/completions", content=body)
        gc.collect()
        after = sys.getrefcount(body)
        assert after == before

    assert len(calls_of(target)) == 1


@pytest.mark.parametrize(
    "rewritten",
    [
        lambda event: event.replace(b"\n", b"\r\n"),
        lambda event: event.replace(b"data: ", b"data:"),
        lambda event: event.replace(b', "choices"', b',\ndata: "choices"'),
        lambda event: b": waiting\n\n" + event,
    ],
    ids=["CRLF", "no space", "two lines", "comments"],
)
def test_events_are_read_in_any_form_that_the_standard_allows(server, rewritten):
    reply = model_server.openai_reply(Say("data: a\u2028b"), "m")
    events = map(model_server.event_bytes, model_server.openai_events(reply, BODY))
    server.script(Raw(b"".join(map(rewritten, events)), 200, {"content-type": "text/event-stream"}))
    (call,) = calls_of(lambda _: list(ask(sdk(server), stream=True)))
    assert (call.outputs["content"], call.usage.tokens) == ("data: a\u2028b", 15)
    assert call.first_token_ms > 0


def test_a_report_that_is_dated_before_its_streams_request_counts_once(server):
    tracer = TracerProvider().get_tracer("framework")
    counts = {"gen_ai.usage.input_tokens": 10, "gen_ai.usage.output_tokens": 5}

    def target(question):
        report = tracer.start_span("chat", attributes={"gen_ai.operation.name": "chat", **counts})
        generator_made = time.time_ns()
        list(ask(sdk(server), stream=True, stream_options={"include_usage": True}))
        report.end(generator_made)

    (call,) = calls_of(target)
    assert call.usage.tokens == 15


def test_a_stream_without_its_usage_is_not_blamed_on_the_price(server):
    def target(_):
        return len(list(ask(sdk(server), stream=True)))

    checks = budget(cost_usd=1, name="cost"), budget(tokens=99, name="tokens")
    result, _ = run(target, *checks)
    gated = Eval(
        "gated", target, [{"input": 1}], [lambda: True], gate=Gate(threshold={"cost_usd": 1})
    )
    said = [
        *(result.verdicts["0"].checks[name].reason for name in ("cost", "tokens")),
        str(run(target)[0]),
        " ".join(gated.run_sync().gate.reasons),
        " ".join(run(target, cases=9, concurrency=1, max_cost=5)[0].gate.reasons),
    ]
    for text in said:
        assert "include_usage" in text and "price" not in text
