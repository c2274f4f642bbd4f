"""The cost of a model call. A price that is not known stays unknown."""

import re
import threading
import time
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from contextlib import suppress
from decimal import Context, Decimal, localcontext
from functools import cache, lru_cache, partial
from operator import mul
from types import ModuleType
from typing import Annotated, Any, NamedTuple

from msgspec import Meta, Struct
from msgspec.structs import replace

from assay.core.lazy import late_pattern
from assay.core.spans import Usage

Rate = Annotated[float, Meta(ge=0, le=1e9)]

# Nobody can host these, so whatever serves them is a gateway to their maker. Any other name on an
# unknown host may be self-hosted, and is neither given a public price nor worth a look-up.
_CLOSED_MODEL = re.compile(
    r"(?:.*/)?((?:(?P<openai>gpt-\d|chatgpt-|o\d(?:-|$)|text-embedding-(?:3|ada)-)"
    r"|(?P<anthropic>claude-)|(?P<google>gemini-)|(?P<xai>grok-))[^/]*)",
    re.IGNORECASE,
)
_BEDROCK_MODEL = late_pattern(r"(?:.*/)?((?:[a-z-]+\.)?anthropic\.claude-[^/]*)")
_COUNTS = (
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "output_reasoning_tokens",
)
_EXACT = Context(prec=60)
_PARTS_OF_A_DOLLAR = 1_000_000_000_000_000_000_000_000_000_000
_PriceContext = tuple[tuple[str, str], ...]
_import_lock = threading.Lock()


class Prices(Struct, frozen=True, forbid_unknown_fields=True):
    """Dollars a million tokens. Cache reads and writes cost as `input` unless given."""

    input: Rate
    output: Rate
    cached: Rate | None = None
    cache_write: Rate | None = None

    def cost(self, usage: Usage) -> float:
        fresh = max(0, usage.tokens_in - usage.tokens_cached - usage.tokens_cache_write)
        read = self.input if self.cached is None else self.cached
        write = self.input if self.cache_write is None else self.cache_write
        return (
            fresh * self.input
            + usage.tokens_cached * read
            + usage.tokens_cache_write * write
            + usage.tokens_out * self.output
        ) / 1e6


class Billing(Struct, frozen=True, gc=False):
    """What else a provider reports that moves the price, in genai-prices' terms."""

    counts: Mapping[str, int] = {}
    context: Mapping[str, str] = {}
    usd: float | None = None
    """The cost, where the reply itself gives it."""
    apart: Sequence[tuple[str | None, Usage]] = ()
    """The parts of the usage that the server spent on calls of its own, with any other model."""


_STANDARD = Billing()
_FASTER = frozenset({"priority", "fast"})


class _Entry(NamedTuple):
    """A model in the table, and the argument of `calc_price` that says who bills for it."""

    model: str
    biller: tuple[str, str]


class Pricer:
    """Prices the calls to one endpoint: by `prices`, else as the reply says, else by genai-prices.

    `provider` (an id of that table) or `url` says who sends the bill.
    """

    def __init__(
        self, prices: Prices | None, *, provider: str | None = None, url: str | None = None
    ) -> None:
        self._prices = prices
        by_url = ("provider_api_url", url) if url else None
        self._biller = ("provider_id", provider) if provider else by_url
        self._entries: dict[str, _Entry | None] = {}

    def warm(self, model: str) -> None:
        """Load the table, which takes half a second, while the first requests are in flight."""
        needed = self._prices is None and (self._biller or _CLOSED_MODEL.fullmatch(model))
        if needed and not _table.cache_info().currsize and not _import_lock.locked():
            threading.Thread(target=_table, name="assay-prices").start()

    def knows(self, model: str) -> bool:
        return self._prices is not None or self._entry(model) is not None

    def price(self, usage: Usage, *models: str, billing: Billing = _STANDARD) -> Usage:
        """`usage` with its cost, by the first of `models` that has a price."""
        cost = self._cost(usage, models, billing)
        return usage if cost is None else replace(usage, priced_usd=cost, unpriced=0)

    def _cost(self, usage: Usage, models: tuple[str, ...], billing: Billing) -> float | None:
        if billing.apart and not billing.usd:
            return self._cost_in_parts(usage, models, billing)
        # A reply that counts no tokens has not said what it used.
        if self._prices is not None:
            free = not (self._prices.input or self._prices.output)
            if not (usage.tokens or free):
                return None
            return self._prices.cost(usage) * self._premium(usage, models, billing)
        if billing.usd:
            return billing.usd
        for model in models if usage.tokens else ():
            if entry := self._entry(model):
                return _listed_cost(entry, usage, billing)
        return None

    def _cost_in_parts(
        self, usage: Usage, models: tuple[str, ...], billing: Billing
    ) -> float | None:
        costs = []
        for model, used in billing.apart:
            usage -= used
            if model is None or model in models:
                costs.append(self._cost(used, models, Billing(context=billing.context)))
            else:  # `prices` are those of the endpoint's own model.
                entry = self._entry(model)
                costs.append(entry and _listed_cost(entry, used, _STANDARD))
        costs.append(self._cost(usage, models, replace(billing, apart=())))
        return None if None in costs else sum(filter(None, costs))

    def _premium(self, usage: Usage, models: tuple[str, ...], billing: Billing) -> float:
        """`prices` are the standard ones, so a faster tier costs as much more as the table says."""
        if _FASTER.isdisjoint(billing.context.values()):
            return 1.0
        entry = next(filter(None, map(self._entry, models)), None)
        tier = Billing(context=billing.context)
        usual, faster = (entry and _listed_cost(entry, usage, x) for x in (_STANDARD, tier))
        return max(faster / usual, 1.0) if usual and faster else 1.0

    def _entry(self, model: str) -> _Entry | None:
        if model not in self._entries:
            candidates = [_Entry(model, self._biller)] if self._biller else []
            if closed := _CLOSED_MODEL.fullmatch(model):
                maker = next(name for name, found in closed.groupdict().items() if found)
                candidates.append(_Entry(closed[1], ("provider_id", maker)))
            elif bedrock := _BEDROCK_MODEL.fullmatch(model):
                candidates.append(_Entry(bedrock[1], ("provider_id", "aws")))
            self._entries[model] = next(filter(_is_listed, candidates), None)
        return self._entries[model]


def _is_listed(entry: _Entry) -> bool:
    # The table also lists models with no token price, which would otherwise look free.
    return bool(_total(entry, (), (1, 1))) or (
        entry.model.endswith(":free") and _total(entry, (), ()) == 0
    )


def _listed_cost(entry: _Entry, usage: Usage, billing: Billing) -> float | None:
    """The table takes 0.1 ms to price a call, so its rates are kept for a minute."""
    read, written, reasoning = usage.tokens_cached, usage.tokens_cache_write, usage.tokens_reasoning
    counts = (usage.tokens_in, usage.tokens_out, read, written, reasoning)
    context, minute = tuple(billing.context.items()), int(time.time() // 60)
    adds_up = read + written <= usage.tokens_in and reasoning <= usage.tokens_out
    if adds_up and min(counts) >= 0 and not any(billing.counts.values()):
        starts = _tier_starts(entry, context, minute)
        start = starts[max(bisect_left(starts, usage.tokens_in) - 1, 0)]
        if rates := _rates(entry, context, start, minute):
            return int(sum(map(mul, rates, (*counts, 1)))) / _PARTS_OF_A_DOLLAR
    total = _total(entry, context, counts, billing.counts)
    return None if total is None else float(total)


@lru_cache(256)
def _tier_starts(entry: _Entry, context: _PriceContext, _minute: int) -> list[int]:
    """The numbers of input tokens above which other rates hold."""
    calculated = _calculate(entry, context, (1, 1))
    prices = vars(calculated.model_price).values() if calculated else ()
    return sorted({0, *(tier.start for price in prices for tier in getattr(price, "tiers", ()))})


@lru_cache(256)
def _rates(entry: _Entry, context: _PriceContext, start: int, _minute: int) -> list[int] | None:
    """What one more of each of `_COUNTS` costs within a tier, and then what a request does."""
    base = (start + 4, 2, 1, 1, 1)
    steps = [[count + (at == more) for at, count in enumerate(base)] for more in range(len(base))]
    with localcontext(_EXACT):  # The application may have lowered the precision.
        found = map(partial(_total, entry, context), (base, *steps))
        totals = [round(total * _PARTS_OF_A_DOLLAR) for total in found if total is not None]
    if len(totals) <= len(steps):
        return None
    rates = [total - totals[0] for total in totals[1:]]
    return [*rates, totals[0] - sum(map(mul, rates, base))]


def _total(
    entry: _Entry, context: _PriceContext, counts: Sequence[int], others: Mapping[str, int] = {}
) -> Decimal | None:
    calculated = _calculate(entry, context, counts, others)
    return Decimal(calculated.total_price) if calculated else None


def _calculate(
    entry: _Entry, context: _PriceContext, counts: Sequence[int], others: Mapping[str, int] = {}
) -> Any:
    table, named = _table(), {**dict(zip(_COUNTS, counts, strict=False)), **others}
    # LookupError is an unknown model, and ValueError counts that contradict each other.
    with suppress(LookupError, ValueError):
        used = table.Usage(**{name: count for name, count in named.items() if count})
        biller = dict([entry.biller])
        return table.calc_price(used, entry.model, price_context=dict(context), **biller)
    return None


@cache
def _table() -> ModuleType:
    with _import_lock:
        import genai_prices
        import genai_prices.data

    return genai_prices
