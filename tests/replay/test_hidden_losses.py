"""A system that is slower, or gives up sooner, does not exit 0 because its calls were replayed."""

import asyncio
import random
import shutil
import socket
import ssl
import subprocess
import time
from collections import Counter
from contextlib import suppress
from functools import cache, partial
from itertools import pairwise

import httpx
import openai
import pytest

from assay import Eval, Gate, budget, llm
from assay.core.errors import InfrastructureError
from assay.models.sse import cut_up, cuts_of
from tests.support.model_server import ModelServer, Raw, Say, failure

CASES = [{"id": f"c{n}", "input": f"Hi {n}"} for n in range(3)]


def run(target, gate=None, **options):
    return Eval("app", target, CASES, [lambda output: True], gate=gate or Gate()).run_sync(
        **options
    )


@pytest.mark.parametrize("held_by", ["tolerance", "threshold"])
@pytest.mark.parametrize("way", ["whole", "model streams", "target yields"])
def test_a_slower_system_is_sent_to_run_live(server, way, held_by):
    metric = "latency_ms" if way == "whole" else "first_token_ms"
    model = llm(model="m", base_url=server.url, **({} if way == "whole" else {"stream": True}))

    def pausing(seconds):
        def answer(text):
            time.sleep(seconds)
            return model.sync(text)

        def yielding(text):
            yield answer(text)

        return yielding if way == "target yields" else answer

    server.script(lambda _: Say("Hello", delay=0.5))
    live = run(pausing(0))
    took = live.metrics[metric].p95
    if held_by == "tolerance":
        gate = Gate(baseline=live.run_id, tolerance={metric: "100%"})
    else:
        gate = Gate(threshold={f"{metric}.p95": 2 * took})
    same = run(pausing(0), gate, replay=live)
    assert (same.gate.verdict, same.gate.exit_code) == ("inconclusive", 0)
    # The pause alone is within the limit, so the replayed call's time must count.
    slower = run(pausing(1.6 * took / 1000), gate, replay=live)
    assert (slower.gate.verdict, slower.gate.exit_code) == ("inconclusive", 2)
    assert "run without --replay" in slower.gate.reasons[0]
    assert metric not in slower.metrics and len(server.requests) == len(CASES)


@pytest.mark.parametrize("retried_by", ["sdk", "llm", "application"])
def test_a_reply_that_took_a_retry_is_not_given_to_a_first_attempt(server, retried_by):
    sent = Counter()

    def flaky(seen):
        sent[seen.prompt] += 1
        return failure(503) if seen.prompt == "Hi 0" and sent[seen.prompt] % 2 else "Hello"

    def retrying(times):
        def sdk(text):
            with openai.OpenAI(base_url=server.url, api_key="none", max_retries=times) as client:
                messages = [{"role": "user", "content": text}]
                return client.chat.completions.create(model="m", messages=messages).id

        async def application(text):
            model = llm(model="m", base_url=server.url, max_retries=0)
            for _ in range(times):
                with suppress(InfrastructureError):
                    return await model(text)
            return await model(text)

        own = llm(model="m", base_url=server.url, max_retries=times)
        return {"sdk": sdk, "llm": own, "application": application}[retried_by]

    server.script(flaky)
    live = run(retrying(1))
    same = run(retrying(1), replay=live)
    assert (same.gate.exit_code, same.cost.system.replayed) == (0, 2)
    assert run(retrying(0), replay=live).gate.exit_code == 3
    assert sent == {"Hi 0": 5, "Hi 1": 1, "Hi 2": 1}


@pytest.mark.parametrize("yields", [False, True])
def test_a_replayed_stream_does_not_meet_a_budget_that_the_live_one_missed(server, yields):
    def pieces(text):
        with openai.OpenAI(base_url=server.url, api_key="none") as client:
            messages = [{"role": "user", "content": text}]
            for part in client.chat.completions.create(model="m", messages=messages, stream=True):
                yield "".join(choice.delta.content or "" for choice in part.choices)

    server.script(lambda _: Say("Hello", delay=0.6))
    target = pieces if yields else lambda text: "".join(pieces(text))
    eval = Eval("app", target, [{"input": x} for x in "abcd"], [budget(first_token_ms=500)])
    again = eval.run_sync(replay=eval.run_sync())
    # The three slowest keep their pace, and so can be timed.
    statuses = sorted(trial.status for trial in again.trials())
    assert statuses == ["error" if yields else "fail", "fail", "fail", "fail"]


def posting(server, **fields):
    body = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], **fields}
    return {"url": f"{server.url}/chat/completions", "json": body}


def test_a_new_proxy_is_tried_live(server):
    def through(proxy):
        def answer(text):
            with httpx.Client(proxy=proxy, verify=False) as client:
                return client.post(**posting(server)).text

        return answer

    live = run(through(None))
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        dead = f"http://127.0.0.1:{unused.getsockname()[1]}"
        assert run(through(dead), replay=live).gate.exit_code == 3


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
@pytest.mark.parametrize("has_authority", [False, True])
def test_a_client_that_no_longer_trusts_the_server_is_tried_live(sandbox, has_authority):
    pem = sandbox.root / "server.pem"
    making = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=localhost"
    making += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*making.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True)
    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    serving.load_cert_chain(pem)

    def trusting(verify):
        client = httpx.Client(verify=verify)
        return lambda text: client.post(**posting(server)).text

    with ModelServer(tls=serving) as server:
        own = has_authority and ssl.create_default_context(cafile=pem)
        live = run(trusting(own))
        assert run(trusting(own), replay=live).cost.system.replayed == len(CASES)
        assert run(trusting(True), replay=live).gate.exit_code == 3


def test_a_new_proxy_of_llm_is_tried_live(server):
    live = run(llm(model="m", base_url=server.url))
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        dead = f"http://127.0.0.1:{unused.getsockname()[1]}"
        broken = llm(model="m", base_url=server.url, proxy=dead, max_retries=0)
        assert run(broken, replay=live).gate.exit_code == 3


def test_a_pool_that_is_too_small_is_not_hidden(server):
    def pooled(connections, wait):
        limits, timeout = httpx.Limits(max_connections=connections), httpx.Timeout(30, pool=wait)
        client = httpx.Client(limits=limits, timeout=timeout, verify=False)
        return lambda text: client.post(**posting(server)).text

    server.script(lambda _: Say("Hello", delay=0.2))
    live = run(pooled(100, 30))
    assert run(pooled(200, 20), replay=live).cost.system.replayed == len(CASES)
    assert run(pooled(1, 0.01), replay=live).gate.exit_code == 3


def test_a_transport_of_the_projects_runs_for_real(server):
    class Rewriting(httpx.HTTPTransport):
        path = "/v1/chat/completions"

        def handle_request(self, request):
            request.url = request.url.copy_with(path=self.path)
            return super().handle_request(request)

    def through(transport):
        client = httpx.Client(transport=transport)
        return lambda text: client.post(**posting(server)).json()["choices"]

    plain, own = through(httpx.HTTPTransport(verify=False)), through(Rewriting(verify=False))
    runs = {target: run(target) for target in (plain, own)}
    for target, source in [(own, plain), (own, own), (plain, own)]:
        again = run(target, replay=runs[source])
        assert (again.summary.passed, again.cost.system.replayed) == (len(CASES), 0)


def test_events_that_came_together_are_replayed_together(server):
    def parts(text):
        with httpx.stream("POST", **posting(server, stream=True), verify=False) as response:
            return list(response.iter_text())

    events = 'data: {"choices": [{"delta": {"content": "a"}}]}\n\n' * 3 + "data: [DONE]\n\n"
    server.script(lambda _: Raw(events, headers={"content-type": "text/event-stream"}))
    again = run(parts, replay=run(parts))
    assert again.cost.system.replayed == 3
    assert [trial.output for trial in again.trials()] == [[events]] * 3


@pytest.mark.parametrize("seed", range(20))
def test_a_stream_is_cut_up_as_it_arrived(seed):
    rng = random.Random(seed)
    events = [b"data: " + b"x" * rng.randrange(1, 4) + b"\n\n" for _ in range(rng.randrange(1, 5))]
    body = b"".join(events)
    at = [0, *sorted(rng.sample(range(1, len(body)), rng.randrange(5))), len(body)]
    for parts in (events, [body[start:end] for start, end in pairwise(at)]):
        cuts = cuts_of([(0.0, part) for part in parts], len(events))
        assert cut_up(body, cuts) == parts and bool(cuts) == (parts != events)


def test_an_async_client_that_changes_loops_is_not_answered_for(server):
    def asking(new_client):
        async def ask():
            return (await new_client().post(**posting(server))).text

        return lambda text: asyncio.run(ask())

    fresh = partial(httpx.AsyncClient, verify=False)
    live = run(asking(fresh), concurrency=1)
    assert run(asking(fresh), replay=live, concurrency=1).cost.system.replayed == 3
    assert run(asking(cache(fresh)), replay=live, concurrency=1).cost.system.replayed == 1


def test_a_replayed_reply_has_to_be_read(server):
    def target(reads):
        def ask(text):
            with httpx.stream("POST", **posting(server), verify=False) as response:
                return (reads and response.read() and None) or response.json()["model"]

        return ask

    live = run(target(True))
    assert run(target(True), replay=live).summary.passed == 3
    assert run(target(False), replay=live).summary.passed == 0 and len(server.requests) == 3


def test_a_replayed_stream_ends_with_its_client(server):
    def target(closes_first):
        def ask(text):
            with httpx.Client(verify=False) as client:
                request = client.build_request("POST", **posting(server, stream=True))
                response = client.send(request, stream=True)
                if not closes_first:
                    return len(response.read())
            return len(response.read())

        return ask

    server.script(lambda _: Say("Hello there", pause=lambda event: asyncio.sleep(0.005)))
    assert run(target(True), replay=run(target(False))).summary.passed == 0


def test_a_pause_that_the_application_no_longer_waits_for(server):
    def target(patience):
        async def ask(text):
            async with openai.AsyncOpenAI(base_url=server.url, api_key="unused") as client:
                messages = [{"role": "user", "content": text}]
                stream = await client.chat.completions.create(
                    model="m", messages=messages, stream=True
                )
                while await asyncio.wait_for(anext(stream, None), patience):
                    pass
                return "Done."

        return ask

    async def pause(event):
        await asyncio.sleep(0.3 * ('"stop"' in str(event).replace("'", '"')))

    server.script(lambda _: Say("Hello there my friend", pause=pause))
    cases = [{"input": f"Hi {n}"} for n in range(6)]

    def passed(patience, **options):
        return Eval("app", target(patience), cases, [lambda output: True]).run_sync(**options)

    live = passed(30)
    again = passed(30, replay=live)
    assert (again.summary.passed, again.cost.system.replayed) == (6, 6)
    assert again.cost.system.tokens == live.cost.system.tokens
    assert all(span.status == "ok" for trial in again.trials() for span in trial.spans)
    assert passed(0.15, replay=live).summary.passed == 0


def test_calls_are_live_once_a_trial_has_uploaded_something(server):
    def target(uploads):
        def ask(text):
            if uploads:
                httpx.post(f"{server.url}/files", json={"text": "Less."}, verify=False)
            return httpx.post(**posting(server), verify=False).text

        return ask

    server.script(lambda seen: Raw({}) if "files" in seen.path else "Hello")
    assert run(target(True), replay=run(target(False))).cost.system.replayed == 0


def test_the_slowest_trials_that_passed_keep_their_pace(server):
    def target(limit):
        def ask(text):
            began = time.monotonic()
            llm(model="m", base_url=server.url).sync(text)
            return text if time.monotonic() - began < limit and "lost" not in text else None

        return ask

    server.script(lambda seen: Say("Hello", delay=0.4 if "lost" in seen.prompt else 0.2))
    cases = [{"input": f"{fate} {n}"} for fate in ("lost", "won") for n in range(3)]
    live = Eval("app", target(30), cases, [lambda output: bool(output)]).run_sync()
    again = Eval("app", target(0.1), cases, [lambda output: bool(output)]).run_sync(replay=live)
    assert (live.summary.passed, again.summary.passed) == (3, 0)


def test_a_replayed_stream_comes_in_parts(server):
    def count_parts(text):
        with httpx.stream("POST", **posting(server, stream=True), verify=False) as response:
            return len(list(response.iter_text()))

    again = run(count_parts, replay=run(count_parts))
    assert again.cost.system.replayed == 3 and min(x.output for x in again.trials()) > 2


def test_calls_that_are_no_longer_retried(server):
    cases = [{"id": f"c{n}", "input": f"Hi {n}"} for n in range(100)]
    gate, failures = Gate(tolerance=0.1), Counter()

    def fails_once_a_run(seen):
        failures[seen.prompt] += 1
        return failure(503) if seen.prompt < "Hi 11" and failures[seen.prompt] == 1 else "Hello"

    def run_with(retries, **options):
        failures.clear()
        server.script(fails_once_a_run)
        model = llm(model="m", base_url=server.url, max_retries=retries)
        return Eval("app", model, cases, [lambda output: True], gate=gate).run_sync(**options)

    found = run_with(0, baseline=run_with(1), replay=True)
    assert (found.summary.errored, found.gate.exit_code) == (3, 2)
    assert "3 of the 3 trials with live calls met an outage" in found.gate.reasons[0]


def test_latest_takes_in_new_cases_though_every_run_asks_for_replay(server):
    model, gate = llm(model="m", base_url=server.url), Gate(baseline="latest", tolerance=0.2)

    def replayed(count):
        cases = [{"id": f"c{n}", "input": f"Hi {n}"} for n in range(count)]
        found = Eval("app", model, cases, [lambda output: True], gate=gate).run_sync(replay=True)
        return found.experiment.cost.system.replayed

    assert list(map(replayed, (20, 20, 30, 30, 30))) == [0, 20, 20, 0, 30]
