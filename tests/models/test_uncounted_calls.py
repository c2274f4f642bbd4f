"""A gate on cost or tokens does not pass on the part of a run's calls that was counted."""

import asyncio
import contextvars
import json
import multiprocessing
import queue
import threading
import time
import urllib.request
from functools import partial
from pathlib import Path
from urllib.request import urlopen

import httpx
import pytest

from assay import Eval, Gate, llm, op
from tests.support.model_server import Raw, Say, failure

BODY = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
CASES = [{"id": f"c{n}", "input": n} for n in range(3)]


@pytest.fixture(autouse=True)
def priced(server):
    Path("assay.toml").write_text(server.table("m", prices={"input": 1, "output": 1}))


@pytest.fixture
def clients(server):
    url = f"{server.url}/chat/completions"

    def with_urllib():
        with urllib.request.urlopen(url, json.dumps(BODY).encode()) as reply:
            return reply.read().decode()

    return {
        "httpx": lambda **more: httpx.post(url, json=BODY | more, verify=False).text,
        "llm": lambda: llm("llm:m").sync("Hi"),
        "urllib": with_urllib,
    }


def gated(target, metric):
    gate = Gate(threshold={metric: 1000})
    return Eval("app", target, CASES, [lambda output: True], gate=gate).run_sync(concurrency=1).gate


@pytest.mark.parametrize("metric", ["tokens", "cost_usd"])
@pytest.mark.parametrize("other", ["stream", "urllib", "unreadable", "function", "marked step"])
def test_one_call_without_usage_leaves_the_trials_amount_unknown(server, clients, other, metric):
    async def silent(messages):
        return "Hello"

    others = {
        "stream": lambda: clients["httpx"](stream=True),
        "urllib": clients["urllib"],
        "unreadable": lambda: clients["httpx"](model="odd"),
        "function": lambda: llm(silent).sync("Hi"),
        "marked step": op(name="elsewhere", type="llm")(lambda: "Hello"),
    }
    server.script(lambda seen: Raw("?") if seen.body["model"] == "odd" else Say("Hello"))
    gate = gated(lambda _: clients["httpx"]() + others[other](), metric)
    assert gate.exit_code == 3 and f"{metric!r} is unknown" in gate.reasons[0]


def test_tokens_stay_known_beside_a_refused_call_and_one_with_no_price(server, clients):
    def target(_):
        return clients["httpx"](model="refused") + clients["httpx"](model="unlisted")

    server.script(lambda seen: failure(400) if seen.body["model"] == "refused" else Say("Hello"))
    assert gated(target, "tokens").verdict == "pass"


@pytest.mark.parametrize("metric", ["tokens", "cost_usd"])
@pytest.mark.parametrize("client", ["httpx", "llm", "urllib"])
def test_a_shared_workers_calls_count_or_leave_the_amount_unknown(clients, client, metric):
    jobs, answers = queue.Queue(), queue.Queue()

    def work():
        for job in iter(jobs.get, None):
            answers.put(job())

    def through_worker(_):
        jobs.put(clients[client])
        return answers.get(timeout=10) + clients["httpx"]()

    def with_its_context(_):
        context = contextvars.copy_context()
        jobs.put(lambda: context.run(clients["httpx"]))
        return answers.get(timeout=10) + clients["httpx"]()

    worker = threading.Thread(target=work, daemon=True)
    worker.start()
    lost, placed = gated(through_worker, metric), gated(with_its_context, metric)
    jobs.put(None)
    worker.join()
    assert lost.exit_code == 3 and "copy_context" in lost.reasons[0]
    assert placed.verdict == "pass"


@pytest.mark.parametrize("client", ["httpx", "llm", "urllib"])
def test_a_call_that_a_trial_leaves_for_later_leaves_the_amount_unknown(clients, client):
    waiting = []

    def later(go):
        go.wait()
        clients[client]()

    def target(n):
        for go, thread in waiting:
            go.set()
            thread.join()
        go = threading.Event()
        waiting[:] = [(go, threading.Thread(target=later, args=[go], daemon=True))]
        waiting[0][1].start()
        return clients["httpx"]()

    gate = gated(target, "tokens")
    waiting[0][0].set()
    waiting[0][1].join()
    assert gate.exit_code == 3 and "outside any trial" in gate.reasons[0]


@pytest.mark.parametrize("way", ["task", "thread"])
def test_a_call_after_the_last_trial_is_not_free(clients, way):
    def later():
        time.sleep(0.2)
        clients["httpx"]()

    async def soon():
        await asyncio.sleep(0.2)
        clients["httpx"]()

    async def target(n):
        answer = clients["httpx"]()
        if way == "task":
            work.append(asyncio.create_task(soon()))
        else:
            work.append(threading.Thread(target=later))
            work[0].start()
        return answer

    work, gate = [], Gate(threshold={"tokens": 10**6})
    ended = Eval("late", target, [{"input": 1}], [lambda output: True], gate=gate).run_sync().gate
    if way == "thread":
        work[0].join()
    assert ended.exit_code == 2 and "after its trial had ended" in " ".join(ended.reasons)


@pytest.mark.parametrize("calls_there", [False, True])
def test_a_call_in_a_spawned_process_leaves_the_amount_unknown(server, clients, calls_there):
    body = b'{"model": "m", "messages": [{"role": "user", "content": "Hi"}]}'
    there = partial(urlopen, f"{server.url}/chat/completions", body) if calls_there else int

    def target(n):
        process = multiprocessing.get_context("spawn").Process(target=there)
        process.start()
        process.join()
        return [{"role": "assistant", "content": str(clients["httpx"]())}]

    gate = Gate(threshold={"tokens": 10**6})
    ended = Eval("apart", target, [{"input": 1}], [lambda output: True], gate=gate).run_sync().gate
    assert ended.exit_code == 3 * calls_there
    assert ("another process" in " ".join(ended.reasons)) == calls_there
