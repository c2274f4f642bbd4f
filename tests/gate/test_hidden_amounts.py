"""A rise in cost or time does not pass because the gated mean leaves it out, or drowns it."""

import time

import pytest

from assay import Usage, exact, llm
from assay.models import Reply
from tests.gate.test_metrics import cases, compare, run
from tests.support.model_server import ModelServer, Say

pytestmark = pytest.mark.usefixtures("sandbox")

COST = {"pass": 0.1, "cost_usd": "20%"}
PRICES = {"input": 1, "output": 1, "cached": 0.1}


def model_using(tokens, cached=0, name="m", prices=PRICES):
    async def reply(_messages):
        return Reply("ok", usage=Usage(calls=1, tokens_in=tokens, tokens_cached=cached))

    return llm(reply, model=name, prices=prices)


def calling(model, times=lambda n: 1):
    async def target(n):
        for _ in range(times(n)):
            await model("hello")
        return n

    return target


def reasons(found, exit):
    assert found.gate.exit_code == exit, found.gate.reasons
    return " ".join(found.gate.reasons)


@pytest.mark.parametrize(("steps", "exit"), [(1, 0), (100, 2)])
def test_what_a_trial_spent_before_it_errored(steps, exit):
    model = model_using(1000)

    async def gives_up(n):
        await calling(model, lambda n: 1 if n else steps)(n)
        return n // bool(n)

    compared = compare(calling(model), gives_up, [exact()], cases(60), tolerance=COST)
    assert ("before they errored" in reasons(compared, exit)) == bool(exit)
    capped = run(gives_up, [exact()], cases(60), threshold={"pass": 0.9, "cost_usd": 0.0015})
    assert ("before they errored" in reasons(capped, exit)) == bool(exit)


@pytest.mark.parametrize(("index", "exit"), [(2000, 2), (0, 0)])
def test_a_cost_that_is_paid_once_hides_no_rise_in_the_rest(index, exit):
    model = model_using(1000)
    before = calling(model, lambda n: 1 if n else 2000)
    after = calling(model, lambda n: 2 if n else index or 1)
    found = compare(before, after, [exact()], cases(30), tolerance={"pass": 0.2, "cost_usd": "20%"})
    assert ("in 29 of 30 cases" in reasons(found, exit)) == bool(exit)


def test_a_slow_start_hides_no_slowdown():
    def waiting(seconds):
        return lambda n: time.sleep(seconds if n else 1.5) or n

    gate = {"pass": 0.5, "latency_ms": "100%"}
    found = compare(waiting(0), waiting(0.04), [exact()], cases(12), tolerance=gate)
    assert "though not on average" in reasons(found, 2)


def test_a_discount_from_the_providers_cache():
    before, after = calling(model_using(1000)), calling(model_using(1800, cached=1000))
    found = compare(before, after, [exact()], cases(40), tolerance=COST)
    assert "The tokens rose 80%" in reasons(found, 2)
    reasons(compare(before, after, [exact()], cases(40), tolerance=COST | {"tokens": "99%"}), 0)


@pytest.mark.parametrize(
    ("names", "exit"), [(("gpt-4o-mini", "gpt-4o"), 2), (("gpt-4o", "gpt-4o-mini"), 0)]
)
def test_a_dearer_model_at_the_prices_of_the_last(names, exit):
    with ModelServer() as server:
        models = (llm(model=x, base_url=server.url, api_key="", prices=PRICES) for x in names)
        found = compare(*models, [lambda output: True], cases(40), tolerance=COST)
    assert ("has the `prices` that gpt-4o-mini had" in reasons(found, exit)) == bool(exit)


def test_a_target_that_stops_streaming():
    with ModelServer() as server:
        model = llm(model="m", base_url=server.url, api_key="", stream=True)

        async def returns(n):
            await model("hello")
            return n

        async def streams(n):
            yield await returns(n)

        gate = {"pass": 0.5, "first_token_ms": 60_000}
        found = compare(streams, returns, [exact()], cases(10), tolerance=gate)
    assert "no longer does" in reasons(found, 2)


@pytest.mark.parametrize(("a_minute", "exit"), [(300, 2), (10**6, 0)])
def test_a_baseline_whose_time_went_on_the_runs_rate_limit(a_minute, exit):
    with ModelServer(lambda _: Say("Hello", delay=0.1)) as server:
        target = calling(llm(model="m", base_url=server.url, requests_per_minute=a_minute))
        gate = {"pass": 0.5, "latency_ms": 60_000}
        found = compare(target, target, [exact()], cases(10), tolerance=gate)
    assert ("waiting for the run's rate limits" in reasons(found, exit)) == bool(exit)


def test_a_tolerance_in_dollars_that_reads_like_a_share():
    before, after = (calling(model_using(tokens)) for tokens in (100, 5000))
    gate = {"pass": 0.1, "cost_usd": 0.2}
    found = compare(before, after, [exact()], cases(40), tolerance=gate)
    assert "2,000 times the baseline's cost" in reasons(found, 2)
    reasons(compare(before, before, [exact()], cases(40), tolerance=gate), 0)


def test_a_gate_whose_only_metric_is_cost_still_sees_the_answers_go_wrong():
    right = calling(model_using(100))

    async def wrong(n):
        return await right(n) % 20

    found = compare(right, wrong, [exact()], cases(40), metrics=["cost_usd"], tolerance="20%")
    assert "The pass rate fell 50.0 points" in reasons(found, 1)


@pytest.mark.parametrize(("tokens", "exit"), [(100, 0), (500, 1), (0, 2)])
def test_compare_keeps_the_gates_other_limits_and_doubts_a_run_without_calls(sandbox, tokens, exit):
    gate = {"tolerance": COST} if tokens else {}
    old = run(calling(model_using(100)), [exact()], cases(40), **gate)
    new = run(calling(model_using(tokens), lambda n: bool(tokens)), [exact()], cases(40), **gate)
    printed = sandbox.assay("compare", old.run_id, new.run_id, "--tolerance", "0.1", exit=exit)
    assert ("made no model call" in " ".join(printed.split())) == (not tokens)


@pytest.mark.parametrize(("cached", "exit"), [(20, 2), (3, 0)])
def test_answers_that_an_earlier_run_may_have_left_in_memory(sandbox, cached, exit):
    old = run(calling(model_using(100)), [exact()], cases(40))
    target = calling(model_using(100), lambda n: n >= cached)
    found = compare(calling(model_using(100)), target, [exact()], cases(40), tolerance=0.1)
    assert ("no model call on 20 cases" in reasons(found, exit)) == bool(exit)
    new = run(target, [exact()], cases(40))
    sandbox.assay("compare", old.run_id, new.run_id, "--tolerance", "0.1", exit=exit)


def test_a_loop_that_runs_longer_before_it_errors_on_both_sides():
    model = model_using(1000)

    def giving_up_after(steps):
        async def target(n):
            await calling(model, lambda n: 1 if n else steps)(n)
            return n // bool(n)

        return target

    found = compare(giving_up_after(1), giving_up_after(100), [exact()], cases(60), tolerance=COST)
    assert "before they errored" in reasons(found, 2)


def test_a_paid_model_at_the_prices_of_a_free_one():
    with ModelServer() as server:
        free = {"base_url": server.url, "prices": {"input": 0, "output": 0}}
        models = (llm(model=name, **free) for name in ("local", "gpt-4o"))
        found = compare(*models, [lambda output: True], cases(40), tolerance=COST)
    assert "has the `prices` that local had" in reasons(found, 2)
