import asyncio
from pathlib import Path

import genai_prices
import pytest

from assay import FakeModel, llm
from assay.core.errors import InfrastructureError, UsageError
from assay.core.spans import Span, Usage
from assay.models import LocalAllowance, ModelSession
from assay.models.pricing import Pricer
from tests.support.model_calls import traced
from tests.support.model_server import Raw, Say, anthropic_reply, failure, openai_reply

A_DOLLAR_A_CALL = {"input": 100_000, "output": 0}
USED = Usage(calls=1, tokens_in=1000, tokens_out=100, unpriced=1)


def listed(model, provider, context=None, **counts):
    usage = genai_prices.Usage(**({"input_tokens": 1000, "output_tokens": 100} | counts))
    price = genai_prices.calc_price(usage, model, provider_id=provider, price_context=context)
    return pytest.approx(float(price.total_price))


def reported(model, usage=USED, **fields):
    fields |= {"model": model, "provider": "openai", "usage": usage, "source": "instrumentation"}
    return Span("1", "chat", "chat", "llm", 0, 0, **fields)


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
async def test_cached_tokens_are_counted_once_and_at_their_own_price(server, provider):
    server.script(Say("hi", tokens_in=1000, cached=800, tokens_out=0))
    prices = {"input": 2, "cached": 0.2, "output": 8}
    reply = await llm(model="m", provider=provider, base_url=server.url, prices=prices).chat("hi")
    assert (reply.usage.tokens, reply.usage.tokens_cached) == (1000, 800)
    assert reply.cost_usd == pytest.approx(0.00056)


@pytest.mark.parametrize(
    ("asked", "served"), [("gpt-4o", "gpt-4o"), ("openai/gpt-4o", None), ("alias", "gpt-4o")]
)
async def test_a_gateway_to_a_closed_model_is_billed_at_its_makers_price(server, asked, served):
    server.script(Say("hi", tokens_in=1000, tokens_out=100, cached=500, reasoning=40, model=served))
    reply = await llm(model=asked, base_url=server.url).chat("hi")
    assert reply.cost_usd == listed("gpt-4o", "openai", cache_read_tokens=500)


def test_so_are_openais_embeddings():
    pricer = Pricer(None, url="https://llm.example/v1")
    assert pricer.knows("text-embedding-3-small") and not pricer.knows("nomic-embed-text")


@pytest.mark.parametrize("name", ["mistral-7b", "deepseek-chat", "gpt-oss-120b", "gpt-99"])
async def test_a_self_hosted_or_unknown_model_has_no_price(server, name):
    assert (await llm(model=name, base_url=server.url).chat("hi")).cost_usd is None


def test_an_open_model_is_priced_by_the_host_that_serves_it():
    pricer = Pricer(None, url="https://api.deepseek.com/chat/completions")
    assert pricer.price(USED, "deepseek-chat").cost_usd == listed("deepseek-chat", "deepseek")
    assert not Pricer(None, url="https://llm.example/v1").knows("deepseek-chat")


async def test_tiers_and_long_lived_cache_writes_move_the_price(server):
    body = anthropic_reply(Say("hi", tokens_in=1000, tokens_out=100, cache_write=900), "x")
    body["usage"]["cache_creation"] = {"ephemeral_1h_input_tokens": 900}
    flex = openai_reply(Say("hi", tokens_in=1000, tokens_out=100), "gpt-5")
    server.script(Raw(body), Raw(flex | {"service_tier": "flex"}))
    claude = llm(model="claude-sonnet-4-5", provider="anthropic", base_url=server.url)
    assert (await claude.chat("hi")).cost_usd == listed(
        "claude-sonnet-4-5", "anthropic", cache_write_tokens=900, cache_write_1h_tokens=900
    )
    cost = (await llm(model="gpt-5", base_url=server.url).chat("hi")).cost_usd
    assert cost == listed("gpt-5", "openai", {"service_tier": "flex"})
    assert cost != listed("gpt-5", "openai")


@pytest.mark.parametrize(
    ("prices", "cost"), [(None, None), (A_DOLLAR_A_CALL, None), ({"input": 0, "output": 0}, 0)]
)
async def test_a_reply_without_usage_is_free_only_if_the_model_is(server, prices, cost):
    server.script(Raw({"choices": [{"message": {"content": "hi"}}]}))
    reply = await llm(model="gpt-4o", base_url=server.url, prices=prices).chat("hi")
    assert reply.cost_usd == cost


async def test_a_budget_stops_calls_and_counts_what_an_earlier_attempt_spent(server):
    model = llm(model="m", base_url=server.url, prices=A_DOLLAR_A_CALL)
    async with ModelSession(max_cost=3, spent_usd=1) as session:
        await model("hi")
        assert session.exhausted is None
        await model("hi")
        with pytest.raises(InfrastructureError, match=r"\$3 is spent"):
            await model("hi")
    assert (session.spent_usd, len(server.requests)) == (3, 2)


async def test_calls_queued_behind_a_rate_limit_do_not_overspend(server):
    model = llm(model="m", base_url=server.url, prices=A_DOLLAR_A_CALL, requests_per_minute=120)
    async with ModelSession(max_cost=1) as session:
        await asyncio.gather(model("hi"), model("hi"), return_exceptions=True)
    assert session.spent_usd == 1


async def test_sessions_can_share_one_allowance(server):
    allowance = LocalAllowance(max_cost=1)
    async with ModelSession(allowance=allowance):
        await llm(model="m", base_url=server.url, prices=A_DOLLAR_A_CALL)("hi")
    assert ModelSession(allowance=allowance).exhausted


async def test_a_budget_refuses_an_unpriced_model_before_or_after_its_first_call(server):
    unknown = llm(model="homemade", base_url=server.url)
    ModelSession().require_prices([unknown])
    async with ModelSession(max_cost=5) as session:
        session.require_prices([llm(model="gpt-4o", base_url=server.url), FakeModel("hi")])
        with pytest.raises(UsageError, match=r"'homemade'.*prices"):
            session.require_prices([unknown])
        server.script(failure(400), "ok")
        await traced(unknown("hi"))
        assert session.exhausted is None
        await unknown("hi")
        assert "'homemade'" in session.exhausted


@pytest.mark.parametrize("budget", [-1, float("nan")])
def test_a_budget_is_a_number_of_dollars(budget):
    with pytest.raises(UsageError, match="max_cost"):
        ModelSession(budget)


async def test_settling_prices_other_clients_calls_and_leaves_our_own(server):
    async with ModelSession() as session:
        _, priced = await traced(llm(model="m", base_url=server.url, prices=A_DOLLAR_A_CALL)("x"))
        _, unpriced = await traced(llm(model="mistral-7b", base_url=server.url)("x"))
        *own, other = session.settle((*priced, *unpriced, reported("gpt-4o")))
    assert own == [*priced, *unpriced]
    assert other.usage.cost_usd == listed("gpt-4o", "openai")
    assert session.spent_usd == 1 + other.usage.cost_usd


def test_settling_uses_configured_prices_and_stops_a_budget_without_any(server):
    Path("assay.toml").write_text(server.table("mine", prices={"input": 1000, "output": 0}))
    session = ModelSession(max_cost=5)
    failed = reported("other", usage=Usage(calls=1, unpriced=1), status="error")
    assert [span.usage.cost_usd for span in session.settle([reported("mine"), failed])] == [1, 0]
    session.settle([reported("other", Usage(calls=1, priced_usd=2))])
    assert (session.spent_usd, session.exhausted) == (3, None)
    assert session.settle([reported("other")])[0].usage.cost_usd is None
    assert "'other'" in session.exhausted


def with_usage(usage, form=openai_reply):
    return Raw(form(Say("hi"), "m") | {"usage": usage})


@pytest.mark.parametrize(
    ("usage", "cost"),
    [
        ({"prompt_tokens": 1000}, None),
        ({"completion_tokens": 10}, None),
        ({"prompt_tokens": -1, "completion_tokens": -1}, None),
        ([], None),
        ({"prompt_tokens": 1000.0, "completion_tokens": 10.0}, 0.0021),
        ({"prompt_tokens": 1000, "total_tokens": 1010}, 0.0021),
        ({"prompt_tokens": 1000, "completion_tokens": 0, "prompt_cache_hit_tokens": 800}, 0.00056),
    ],
)
async def test_odd_counts_keep_the_reply_and_never_give_too_low_a_cost(server, usage, cost):
    server.script(with_usage(usage))
    prices = {"input": 2, "output": 10, "cached": 0.2}
    reply = await llm(model="m", base_url=server.url, prices=prices).chat("Hi")
    assert (reply.text, reply.cost_usd) == ("hi", cost and pytest.approx(cost))


async def test_half_of_anthropics_counts_give_no_cost(server):
    server.script(with_usage({"output_tokens": 10}, anthropic_reply))
    model = llm(model="m", provider="anthropic", base_url=server.url, prices=A_DOLLAR_A_CALL)
    assert (await model.chat("Hi")).cost_usd is None
