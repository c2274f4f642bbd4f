"""The rates that are kept give what the price table itself would."""

import random

import genai_prices
import pytest
from genai_prices.data import providers

from assay.core.spans import Usage
from assay.models.pricing import Billing, Pricer, Prices


def sizes(model, draw):
    """A usual number of input tokens, and those at the edges of the model's tiers."""
    listed = model.prices if isinstance(model.prices, list) else [model]
    prices = [price for each in listed for price in vars(each.prices).values()]
    starts = {tier.start for price in prices for tier in getattr(price, "tiers", ())}
    return [draw.randint(1, 5000), *(start + step for start in starts for step in (0, 1, 9000))]


@pytest.mark.parametrize("context", [{}, {"service_tier": "priority"}])
def test_models_of_every_provider_at_the_edges_of_their_tiers(context):
    draw, compared = random.Random(1), 0
    for provider in providers:
        pricer = Pricer(None, provider=provider.id)
        tiered = [model for model in provider.models if len(sizes(model, draw)) > 1]
        for model in [*tiered[:8], *draw.sample(provider.models, min(len(provider.models), 5))]:
            for size in sizes(model, draw) if pricer.knows(model.id) else ():
                out, read = draw.randint(1, 900), draw.choice([0, size // 2])
                written, reasoning = draw.choice([0, size // 3]), draw.choice([0, out])
                counts = {
                    "input_tokens": size,
                    "output_tokens": out,
                    "cache_read_tokens": read,
                    "cache_write_tokens": written,
                    "output_reasoning_tokens": reasoning,
                }
                used = genai_prices.Usage(**{name: n for name, n in counts.items() if n})
                try:
                    listed = genai_prices.calc_price(
                        used, model.id, provider_id=provider.id, price_context=context
                    )
                except LookupError:
                    continue
                usage = Usage(
                    calls=1,
                    unpriced=1,
                    tokens_in=size,
                    tokens_out=out,
                    tokens_cached=read,
                    tokens_cache_write=written,
                    tokens_reasoning=reasoning,
                )
                priced = pricer.price(usage, model.id, billing=Billing(context=context))
                assert priced.cost_usd == float(listed.total_price), (provider.id, model.id, size)
                compared += 1
    assert compared > 200


@pytest.mark.parametrize(("model", "tier"), [("gpt-4o", "priority"), ("gpt-5.5", "flex")])
def test_own_prices_are_the_standard_tiers(model, tier):
    usage, billing = (
        Usage(calls=1, tokens_in=1000, tokens_out=100),
        Billing({}, {"service_tier": tier}),
    )

    def ratio(pricer):
        return (
            pricer.price(usage, model, billing=billing).cost_usd
            / pricer.price(usage, model).cost_usd
        )

    listed = ratio(Pricer(None))
    assert (listed > 1) == (tier == "priority")
    assert ratio(Pricer(Prices(3, 7))) == pytest.approx(max(listed, 1))
