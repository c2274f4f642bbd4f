"""A resume does not lend the system the retries or the restraint that the change took away."""

import asyncio

import pytest

from assay import http
from tests.runner.test_caught_outages import asking, run
from tests.support.model_calls import server as server
from tests.support.model_server import Raw, Say, failure

BUSY = failure(429, headers={"retry-after-ms": "1"})


@pytest.mark.parametrize(("retries", "exit"), [(0, 2), (1, 0)])
def test_a_system_that_gives_up_sooner_than_the_baseline(server, retries, exit):
    server.script(BUSY, "Fine")
    main = run(asking(server, "sdk", retries=1), 10)
    assert sum(span.retries for trial in main.trials() for span in trial.spans) == 1
    server.script(lambda seen: BUSY if seen.prompt in (1, 2) else "Fine")
    target = asking(server, "sdk", retries=retries)
    assert run(target, 10, baseline=main).gate.exit_code == 3
    server.script("Fine")
    gate = run(target, 10, resume=True).gate
    assert (gate.exit_code, "taken retries away" in " ".join(gate.reasons)) == (exit, bool(exit))


@pytest.mark.parametrize(("slots", "exit"), [(10, 2), (1, 0)])
def test_a_system_that_makes_more_calls_at_once_than_the_baseline(server, slots, exit):
    def limited(slots):
        ask, free = asking(server, "sdk"), asyncio.Queue(slots)

        async def answer(number):
            while free.full():
                await asyncio.sleep(0.001)
            free.put_nowait(number)
            try:
                return await ask(number)
            finally:
                free.get_nowait()

        return answer

    async def together(seen):
        while server.peak < slots:
            await asyncio.sleep(0.001)
        return BUSY if seen.prompt in (1, 2) else Say("Fine")

    server.script("Fine")
    main = run(limited(1), 10, concurrency=10)
    server.script(together)
    target = limited(slots)
    assert run(target, 10, baseline=main, concurrency=10).gate.exit_code == 3
    server.script("Fine")
    gate = run(target, 10, resume=True, concurrency=10).gate
    assert (gate.exit_code, "at once" in " ".join(gate.reasons)) == (exit, bool(exit))


def test_a_system_that_makes_more_calls_in_all_than_the_baseline(server):
    ask = asking(server, "sdk")

    async def twice(number):
        await ask(0)
        return await ask(number)

    server.script("Fine")
    main = run(ask, 10)
    server.script(lambda seen: BUSY if seen.prompt in (1, 2) else "Fine")
    assert run(twice, 10, baseline=main).gate.exit_code == 3
    server.script("Fine")
    assert "far more calls" in run(twice, 10, resume=True).gate.reasons[0]


@pytest.mark.parametrize(("status", "exit"), [(500, 2), (503, 0)])
def test_an_application_that_crashed_is_no_outage(server, status, exit):
    target = http(server.url, body="n", max_retries=0)
    server.script(Raw("Fine"))
    main = run(target, 10)
    server.script(lambda seen: failure(status) if seen.body["n"] in (1, 2) else Raw("Fine"))
    assert run(target, 10, baseline=main).gate.exit_code == 3
    server.script(Raw("Fine"))
    assert run(target, 10, resume=True).gate.exit_code == exit
