"""A call whose reply Assay never read has no known cost, and its outage is seen."""

import asyncio
import json
import socket
import urllib.request
from contextlib import suppress
from pathlib import Path

import aiohttp
import httpx
import pytest
import requests
from opentelemetry.sdk.trace import TracerProvider

from assay import Eval, Gate, budget, graph, llm
from tests.support.model_server import DROP, Raw, Say, failure

BODY = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
SLOW = Say("late", delay=60)
PATIENCE = 0.5


@pytest.fixture(autouse=True)
def priced(server):
    Path("assay.toml").write_text(server.table("m", prices={"input": 1, "output": 1}))


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def with_httpx(url, body):
    httpx.post(url, json=body, timeout=PATIENCE).raise_for_status()


def with_requests(url, body):
    requests.post(url, json=body, timeout=PATIENCE).raise_for_status()


def with_urllib(url, body):
    try:
        urllib.request.urlopen(url, json.dumps(body).encode(), PATIENCE).close()
    except urllib.error.HTTPError as refusal:
        refusal.close()
        raise


def with_aiohttp(url, body):
    async def post():
        patience = aiohttp.ClientTimeout(PATIENCE)
        async with aiohttp.request("POST", url, json=body, timeout=patience, raise_for_status=True):
            pass

    asyncio.run(post())


every_client = pytest.mark.parametrize(
    "post", [with_httpx, with_requests, with_urllib, with_aiohttp]
)


def run(target, *checks, **options):
    def answer(_):
        target()
        return "fine"

    checks = checks or [lambda output: True]
    return Eval("app", graph(answer), [{"id": "a", "input": "Hi"}], checks, **options).run_sync()


def assert_amounts(target, *, known):
    """For budgets and for gates alike. `target` is run anew for each."""
    checks = budget(cost_usd=5, name="cost"), budget(tokens=500, name="size")
    verdicts = run(target, *checks).verdicts["a"].checks
    assert [verdict.status for verdict in verdicts.values()] == ["pass" if known else "fail"] * 2
    for metric in ("cost_usd", "tokens"):
        gate = run(target, gate=Gate(threshold={"pass": 1, metric: 500})).gate
        assert gate.verdict == ("pass" if known else "error")


@pytest.mark.parametrize("client", ["llm", "httpx"])
@pytest.mark.parametrize(
    ("first", "known"), [(SLOW, False), (DROP, False), (failure(429), True), (failure(503), True)]
)
def test_a_retry_is_free_only_after_a_refusal(server, client, first, known):
    def target():
        server.script(first, "ok")
        if client == "llm":
            return llm("llm:m", timeout=PATIENCE).sync("Hi")
        with suppress(httpx.HTTPError):
            with_httpx(f"{server.url}/chat/completions", BODY)
        return with_httpx(f"{server.url}/chat/completions", BODY)

    assert_amounts(target, known=known)


def test_a_call_that_was_given_up_is_not_free(server):
    async def hurried():
        server.script(lambda seen: SLOW if seen.prompt == "Think" else "ok")
        with suppress(TimeoutError):
            await asyncio.wait_for(llm("llm:m")("Think"), PATIENCE)
        await llm("llm:m")("Hi")

    assert_amounts(lambda: asyncio.run(hurried()), known=False)


@every_client
def test_a_call_that_never_connected_is_free(post, closed_port):
    def target():
        with suppress(Exception):
            post(f"http://127.0.0.1:{closed_port}/v1/chat/completions", BODY)
        llm("llm:m").sync("Hi")

    assert_amounts(target, known=True)


@every_client
@pytest.mark.parametrize(
    ("path", "body", "known"),
    [
        ("/v1beta/models/g:generateContent", {"contents": []}, False),
        ("/api/chat", BODY, False),
        ("/search", {"query": "a model", "filter": {"model": "T"}}, True),
    ],
)
def test_a_post_that_names_a_model_counts_beside_other_calls(server, post, path, body, known):
    server.script(lambda seen: Raw({}) if seen.path == path else "ok")

    def target():
        llm("llm:m").sync("Hi")
        post(server.origin + path, body)

    assert_amounts(target, known=known)


@every_client
@pytest.mark.parametrize("fault", [failure(503), DROP, SLOW, "http", "https"])
def test_a_caught_outage_is_an_error(server, closed_port, post, fault):
    server.script(fault)
    origin = f"{fault}://127.0.0.1:{closed_port}" if isinstance(fault, str) else server.origin

    def target():
        with suppress(Exception):
            post(f"{origin}/api/chat?key=private-words", BODY)

    result = run(target)
    assert result.gate.verdict == "error"
    assert "went on without it" in result.verdicts["a"].error
    assert "private-words" not in result.verdicts["a"].error


@every_client
@pytest.mark.parametrize(
    ("body", "replies"),
    [(BODY, [failure(503), Raw({})]), (BODY, [failure(400)]), ({"query": "x"}, [failure(503)])],
)
def test_a_retry_a_bad_request_and_a_failed_search_are_no_outage(server, post, body, replies):
    server.script(*replies)

    def target():
        for _ in replies:
            with suppress(Exception):
                post(f"{server.origin}/api", body)

    def counts_once(trace):
        return len(trace.llm_calls()) == ("model" in body)

    assert run(target, counts_once).gate.verdict == "pass"


@pytest.mark.parametrize("post", [with_httpx, with_requests])
@pytest.mark.parametrize(("first", "known"), [(failure(429), True), (DROP, False)])
def test_a_span_prices_the_answer_but_not_a_lost_attempt(server, post, first, known):
    tracer = TracerProvider().get_tracer("app")
    used = {"input_tokens": 10, "output_tokens": 5, "cost": 0.1}
    said = {"gen_ai.request.model": "m"} | {f"gen_ai.usage.{k}": v for k, v in used.items()}

    def target():
        server.script(first, "ok")
        with tracer.start_as_current_span("chat", attributes=said):
            for _ in range(2):
                with suppress(Exception):
                    post(f"{server.url}/chat/completions", BODY)

    assert_amounts(target, known=known)


def test_a_trial_with_only_an_unread_post_is_not_free(server):
    server.script(lambda seen: Raw({}) if seen.path == "/generate" else "ok")

    @graph
    def target(route):
        if route == "own":
            with_requests(f"{server.origin}/generate", {"inputs": "Hi"})
        elif route == "model":
            llm("llm:m").sync("Hi")
        return "fine"

    for other, verdict in (("own", "error"), ("canned", "pass")):
        cases, gate = [{"input": "model"}, {"input": other}], Gate(threshold={"cost_usd": 5})
        suite = Eval("app", target, cases, [lambda output: True], gate=gate)
        assert suite.run_sync().gate.verdict == verdict
