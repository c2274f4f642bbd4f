"""A reply is not replayed to a client that would have given up on it."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from assay import Eval, Gate, exact, llm
from tests.support.model_server import Say


@pytest.mark.parametrize("client", ["llm", "httpx"])
def test_a_shorter_timeout_is_not_hidden_by_replay(server, client):
    def run(timeout, **options):
        def posting(text):
            body = {"model": "m", "messages": [{"role": "user", "content": text}]}
            url = f"{server.url}/chat/completions"
            return httpx.post(url, json=body, timeout=timeout, verify=False).json()["id"]

        model = llm(model="m", base_url=server.url, timeout=timeout, max_retries=0)
        target = model if client == "llm" else posting
        return Eval("app", target, [{"input": "Hi"}], [lambda output: True]).run_sync(**options)

    server.script(lambda _: Say("Hello", delay=0.4))
    live = run(30)
    assert run(20, replay=live).cost.system.replayed == 1
    assert run(0.05, replay=live).gate.exit_code == 3


@pytest.mark.parametrize("way", ["wait_for", "two calls", "httpx", "to_thread", "pool"])
def test_a_shorter_deadline_of_the_application_is_not_hidden_by_replay(server, way):
    model = llm(model="m", base_url=server.url)

    def run(deadline, **options):
        async def ask(text):
            if way == "httpx":
                body = {"model": "m", "messages": [{"role": "user", "content": text}]}
                async with httpx.AsyncClient(verify=False) as client:
                    return (await client.post(f"{server.url}/chat/completions", json=body)).text
            if way == "two calls":
                return await model(text) + await model(text)
            return await (model(text) if way == "wait_for" else asyncio.to_thread(model.sync, text))

        async def waiting(text):
            return await asyncio.wait_for(ask(text), deadline)

        def pooling(text):
            with ThreadPoolExecutor() as pool:
                return pool.submit(model.sync, text).result(deadline)

        target = pooling if way == "pool" else waiting
        return Eval("app", target, [{"input": "Hi"}], [lambda output: True]).run_sync(**options)

    server.script(lambda _: Say("Hello", delay=0.2))
    live = run(30)
    calls = len(server.requests)
    assert run(20, replay=live).cost.system.replayed == calls
    assert run(0.15 * calls, replay=live).summary.passed == 0
    assert len(server.requests) == calls


@pytest.mark.parametrize("is_async", [False, True])
def test_without_a_deadline_no_reply_is_held_back(server, is_async):
    model = llm(model="m", base_url=server.url)
    eval = Eval("app", model if is_async else model.sync, [{"input": "Hi"}], [lambda output: True])
    [trial] = eval.run_sync(replay=eval.run_sync()).trials()
    [recording] = [span.recording for span in trial.spans if span.recording]
    assert recording.waited and not recording.paced


def test_a_budget_that_is_read_from_the_clock_is_not_hidden_by_replay(server):
    model = llm(model="m", base_url=server.url)

    def run(seconds, **options):
        async def answer(text):
            began = time.monotonic()
            await model(text)
            return time.monotonic() - began < seconds

        cases = [{"input": f"Hi {n}", "expected": True} for n in range(30)]
        return Eval("app", answer, cases, [exact()], threshold=0.8).run_sync(**options)

    server.script(lambda _: Say("Hello", delay=0.4))
    live = run(30)
    assert run(20, replay=live).gate.verdict == "pass"
    tighter = run(0.35, replay=live).gate
    assert tighter.exit_code and "at their live pace" in " ".join(tighter.reasons)
    assert len(server.requests) == 30


def slow_stream(server):
    async def pause(event):
        await asyncio.sleep(0.04)

    server.script(lambda _: Say("one two three four five six seven eight nine ten", pause=pause))
    body = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "stream": True}
    client = httpx.Client(verify=False)

    def events():
        with client.stream("POST", f"{server.url}/chat/completions", json=body) as response:
            yield from (line for line in response.iter_lines() if '"content"' in line)

    return events


def test_a_budget_on_a_streams_time_is_not_hidden_by_replay(server):
    events = slow_stream(server)

    def run(seconds, **options):
        def answer(text):
            times = [time.monotonic() for _ in events()]
            return times[-1] - times[0] < seconds

        cases = [{"input": f"Hi {n}", "expected": True} for n in range(30)]
        return Eval("app", answer, cases, [exact()], threshold=0.8).run_sync(**options)

    live = run(30)
    assert run(20, replay=live).gate.verdict == "pass"
    assert "at their live pace" in " ".join(run(0.02, replay=live).gate.reasons)
    assert len(server.requests) == 30


def test_a_target_that_starts_to_buffer_its_stream_is_not_hidden_by_replay(server):
    events = slow_stream(server)

    def run(target, gate, **options):
        cases = [{"input": n} for n in range(3)]
        return Eval("app", target, cases, [lambda output: True], gate=gate).run_sync(**options)

    def buffering(text):
        yield "".join(events())

    live = run(lambda text: events(), Gate())
    between = (live.metrics["first_token_ms"].mean + live.metrics["latency_ms"].mean) / 2
    slower = run(buffering, Gate(threshold={"first_token_ms": between}), replay=live)
    assert slower.gate.exit_code == 2 and "first_token_ms" not in slower.metrics
