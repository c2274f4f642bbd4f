"""A gate on cost or tokens does not pass on the part of a run's calls that was counted."""

import asyncio
import contextvars
import json
import multiprocessing
import os
import platform
import queue
import subprocess
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from urllib.request import urlopen

import anthropic
import httpx
import openai
import pytest

from assay import Eval, Gate, budget, llm, op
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


@pytest.mark.parametrize("way", ["task", "thread", "pool", "timer"])
@pytest.mark.parametrize("is_shared", [False, True])
def test_work_that_each_trial_leaves_running_may_yet_call_a_model(clients, way, is_shared):
    async def target(n):
        if is_shared and work:
            pass
        elif way == "task":
            work.append(asyncio.create_task(asyncio.sleep(60)))
        elif way == "timer":
            work.append(asyncio.get_running_loop().call_later(60, lambda: None))
        elif way == "thread":
            work.append(threading.Thread(target=over.wait))
            work[-1].start()
        else:
            work.append(pool.submit(over.wait))
        return clients["httpx"]()

    work, over = [], threading.Event()
    with ThreadPoolExecutor(3) as pool:
        try:
            ended = gated(target, "tokens")
        finally:
            over.set()
    assert ended.exit_code == (0 if is_shared else 2)
    assert ("still running" in " ".join(ended.reasons)) != is_shared


def test_a_budget_does_not_pass_on_work_that_is_left_running(clients):
    async def target(n):
        work.append(asyncio.create_task(asyncio.sleep(60)))
        return clients["httpx"]()

    work = []
    assert Eval("app", target, CASES, [budget(llm_calls=1)]).run_sync().gate.exit_code == 2
    assert Eval("app", target, CASES, [budget(ms=10**6)]).run_sync().gate.exit_code == 0


@pytest.mark.parametrize("stays", [False, True])
def test_a_program_that_an_import_left_running_may_call_models(sandbox, server, stays):
    sandbox.write("assay.toml", server.table("m"))
    evals = f"""
        import subprocess
        from assay import Eval, Gate, llm

        helper = subprocess.Popen(["sh", "-c", "exec cat"], stdin=subprocess.PIPE, stdout=-1)
        helper.stdin.write(b"Ready?\\n"), helper.stdin.flush(), helper.stdout.readline()
        {stays} or helper.communicate()
        gate = Gate(threshold={{"tokens": 100}})
        e = Eval("e", llm("llm:m"), [{{"input": "Hi"}}], [lambda output: True], gate=gate)
        """
    sandbox.write("evals.py", evals)
    assert ('= ["cat"]' in sandbox.assay("run", "e", exit=2 * stays)) == stays


def test_a_stream_that_stays_open_after_its_end_is_counted(server):
    async def target(n):
        async with httpx.AsyncClient(verify=False) as client:
            asked = BODY | {"stream": True, "stream_options": {"include_usage": True}}
            async with client.stream("POST", f"{server.url}/chat/completions", json=asked) as reply:
                lines = reply.aiter_lines()
                while await anext(lines) != "data: [DONE]":
                    pass
                await anext(lines)
                with suppress(TimeoutError):
                    await asyncio.wait_for(anext(lines), 0.02)
        return "Done."

    server.script(Say("Hello", lingers=0.5))
    assert gated(target, "cost_usd").exit_code == 0


@pytest.mark.parametrize("sdk", ["moderation", "token count", "transcription"])
def test_a_request_that_names_a_model_is_a_call_unless_it_is_free(server, clients, sdk):
    def target(n):
        if sdk == "moderation":
            ours.moderations.create(model="omni-moderation-latest", input="Hi")
        elif sdk == "token count":
            theirs.messages.count_tokens(model="m", messages=BODY["messages"])
        else:
            ours.audio.transcriptions.create(model="whisper-1", file=("a.wav", b"Hi"))
        return clients["httpx"]()

    ours = openai.OpenAI(base_url=server.url, api_key="unused")
    theirs = anthropic.Anthropic(base_url=server.origin, api_key="unused")
    server.script(lambda seen: "Hello" if "chat" in seen.path else Raw({"input_tokens": 1}))
    assert gated(target, "cost_usd").exit_code == (3 if sdk == "transcription" else 0)


def test_a_pools_idle_workers_have_nothing_left_to_call(clients):
    def target(n):
        threading.Thread(target=jobs.get).start()
        return clients["httpx"]()

    jobs = queue.Queue()
    ended = gated(target, "tokens")
    for _ in CASES:
        jobs.put(None)
    assert ended.exit_code == 0


@pytest.mark.parametrize("way", ["run", "shell", "system", "asyncio", "thread"])
def test_a_program_may_call_models_unless_it_is_listed(clients, way):
    async def target(n):
        if way == "run":
            subprocess.run(["true"], check=True)
        elif way == "shell":
            subprocess.run("true", shell=True, check=True)
        elif way == "system":
            os.system("true")
        elif way == "asyncio":
            await (await asyncio.create_subprocess_exec("true")).wait()
        else:
            await asyncio.to_thread(subprocess.run, ["true"])
        return clients["httpx"]()

    def within_budget():
        return Eval("app", target, CASES, [budget(tokens=1000)]).run_sync().metrics["pass"].mean

    setting = f'programs_without_models = ["{"sh" if way in ("shell", "system") else "true"}"]'
    ended = gated(target, "cost_usd")
    assert ended.exit_code == 2 and setting in ended.reasons[0]
    assert within_budget() == 0
    assert gated(target, "latency_ms").exit_code == 0

    Path("assay.toml").write_text(f"{setting}\n{Path('assay.toml').read_text()}")
    assert gated(target, "cost_usd").exit_code == 0
    assert within_budget() == 1


def test_what_python_asks_of_the_system_is_not_the_targets_program(clients):
    def target(n):
        platform.architecture()
        return clients["httpx"]()

    assert gated(target, "cost_usd").exit_code == 0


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
