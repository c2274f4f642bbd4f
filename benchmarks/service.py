"""The team service on SQLite: writes, listings, a run, and reads during another org's runs.

python benchmarks/service.py [--scores 1000000] [--items 1000]

It starts `assay serve` and a gateway on loopback. The load comes from this process, on the same
machine, so each figure includes its clients' share of the cores.
"""

import argparse
import asyncio
import json
import multiprocessing
import re
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import aiohttp
from aiohttp import web

BATCH = 2000
CLIENTS = 64
NAMES = 20
VERDICT = '{"reason": "ok", "score": 1, "passed": true}'
LISTINGS = ("", "name=check-7", "runName=run-3", "traceId=trace-500", "name=check-7&runName=run-3")


def serve_gateway(listener):
    """The model `instant` answers at once, and any other after 50 ms."""

    async def answer(request):
        asked = await request.json()
        model, is_judge = asked["model"], len(asked["messages"]) > 1
        await asyncio.sleep(0 if model == "instant" else 0.05)
        message = {"role": "assistant", "content": VERDICT if is_judge else "An answer."}
        usage = {"prompt_tokens": 10, "completion_tokens": 5}
        choices = [{"message": message, "finish_reason": "stop"}]
        return web.json_response({"model": model, "choices": choices, "usage": usage})

    app = web.Application()
    app.router.add_post("/v1/chat/completions", answer)
    web.run_app(app, sock=listener, access_log=None, print=None)


@contextmanager
def running_service(data):
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    gateway = multiprocessing.Process(target=serve_gateway, args=(listener,), daemon=True)
    gateway.start()
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
    command = [*assay("serve", data), "--port", "0", "--gateway", url]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as service:
        try:
            yield re.search(r"serving at (\S+),", service.stderr.readline())[1]
        finally:
            service.terminate()
            gateway.terminate()


def assay(command, data):
    return [sys.executable, "-m", "assay", *command.split(), "--data", data]


class Org:
    def __init__(self, session, url, data, name):
        key = subprocess.check_output([*assay("keys create", data), "--org", name], text=True)
        self._headers = {"Authorization": f"Bearer {key.strip()}"}
        self._session, self._url = session, f"{url}/v1/evals"

    async def __call__(self, path, body=None, **headers):
        method, headers = "GET" if body is None else "POST", self._headers | headers
        sent = self._session.request(method, self._url + path, json=body, headers=headers)
        async with sent as response:
            text = await response.read()
            assert response.ok, text[:1000]
            return json.loads(text)

    async def dataset(self, name, size):
        await self("/datasets", {"name": name})
        for start in range(0, size, BATCH):
            items = [{"input": f"{name} {n}"} for n in range(start, min(size, start + BATCH))]
            await self(f"/datasets/{name}/items/batch", {"items": items})


def score(number):
    return {
        "name": f"check-{number % NAMES}",
        "value": number % 100 / 100,
        "traceId": f"trace-{number // NAMES}",
        "runName": f"run-{number // 10_000}",
    }


async def timed(work):
    start = time.perf_counter()
    await work
    return time.perf_counter() - start


async def shared(jobs, clients):
    async def client():
        for job in jobs:
            await job

    await asyncio.gather(*(client() for _ in range(clients)))


def percentiles(seconds):
    ranked = sorted(seconds)
    p50, p99 = (ranked[int(share * len(ranked))] * 1000 for share in (0.5, 0.99))
    return f"p50 {p50:.1f} ms, p99 {p99:.1f} ms, worst {ranked[-1] * 1000:.0f} ms"


async def measure_scores(org, count):
    batches = (
        org("/scores/batch", {"scores": list(map(score, range(at, min(count, at + BATCH))))})
        for at in range(0, count, BATCH)
    )
    print(f"batches of {BATCH}: {count / await timed(shared(batches, 2)):,.0f} scores a second")
    singles = (org("/scores", score(count + number)) for number in range(10_000))
    rate = 10_000 / await timed(shared(singles, CLIENTS))
    print(f"single writes from {CLIENTS} clients: {rate:,.0f} a second")
    for query in LISTINGS:
        took = [await timed(org(f"/scores?{query}")) for _ in range(200)]
        print(f"list of {count:,} scores, {query or 'unfiltered'}: {percentiles(took)}")


async def measure_runs(runner, reader, items):
    await runner.dataset("small", items)
    start = time.perf_counter()
    run = await runner("/runs", {"dataset": "small", "model": "slow"})
    took, serial = time.perf_counter() - start, items * 2 * 0.05
    assert run["scored"] == items, run["reasons"]
    print(f"run of {items:,} items at 50 ms a call: {took:.2f} s (serially, {serial:.0f} s)")

    await runner.dataset("big", items * 4)
    for label, count, model, limit in (
        ("that run again", 1, "slow", items),
        (f"a flat-out run of {items * 4:,}", 1, "instant", 0),
        ("four such runs at once", 4, "instant", 0),
    ):
        body = {"dataset": "big", "model": model, "limit": limit, "cache": False}
        runs = asyncio.gather(*(timed(runner("/runs", body)) for _ in range(count)))
        reads = []
        while not runs.done():
            reads.append(await timed(reader("/scores")))
        print(f"another org's list during {label} ({max(await runs):.1f} s): {percentiles(reads)}")


async def measure(url, data, options):
    timeout = aiohttp.ClientTimeout(total=None)
    async with aiohttp.ClientSession(timeout=timeout) as session:
        writer, runner = (Org(session, url, data, name) for name in ("writer", "runner"))
        await measure_scores(writer, options.scores)
        await measure_runs(runner, writer, options.items)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scores", type=int, default=1_000_000)
    parser.add_argument("--items", type=int, default=1000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, running_service(Path(folder)) as url:
        asyncio.run(measure(url, folder, options))


if __name__ == "__main__":
    main()
