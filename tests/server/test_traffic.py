"""Runs give way to requests, and are never starved by them."""

import asyncio
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from http.client import HTTPConnection

from assay.server import traffic


def during_a_request(work):
    shared = traffic.Traffic()

    async def app(*_):
        return work(shared)

    asyncio.run(shared.middleware(app)({"type": "http"}, None, None))


def test_a_run_waits_for_a_request_but_not_for_one_that_waits_for_it(monkeypatch):
    monkeypatch.setattr(traffic, "_TURN_S", 60)
    steps = []

    def request(shared):
        with shared.aside():
            pool.submit(shared.give_way).result(30)
        steps.append(pool.submit(shared.give_way))
        assert wait(steps, 0.1).not_done

    with ThreadPoolExecutor(1) as pool:
        during_a_request(request)
        assert not wait(steps, 30).not_done


def test_a_run_goes_on_beside_a_request_that_never_ends(org):
    org.dataset("d", *map(str, range(20)))
    with closing(HTTPConnection(org.url.removeprefix("http://"))) as stuck:
        headers = {"Authorization": f"Bearer {org.key}", "Content-Length": "10"}
        stuck.request("POST", "/v1/evals/scores", headers=headers)
        assert org.run("d")["scored"] == 20
