"""Puts a baseline's model calls at today's prices, so that a price cut hides no rise in use."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from math import isclose, isfinite

from msgspec.structs import replace

from assay.core.results import Doubt
from assay.core.spans import Span
from assay.core.tally import Tally
from assay.core.trials import Trial
from assay.models.pricing import Pricer
from assay.models.session import ModelSession

_FALLEN = "fallen, so the baseline's calls are put at today's"
_RISEN = "risen since the baseline, which counts as a rise in cost"


def reprice(
    baseline: Tally, old: Iterable[Trial], new: Iterable[Trial], known: Sequence[Pricer]
) -> Iterator[str]:
    """Gives a sentence on each model whose price has moved. A rise is left to count as one.

    Today's price of a model is the one that explains each of the run's own calls to it. There is
    none where a reply gives its cost, or a service tier is used.
    """
    costs = baseline.amounts.get("cost_usd")
    pricers: dict[str | None, list[Pricer]] = {}
    for call, usd in (each for trial in new for each in _priced_calls(trial)):
        left = pricers[call.model] if call.model in pricers else _pricers(call, known)
        pricers[call.model] = [x for x in left if isclose(_cost(x, call) or 0, usd)]
    moves: dict[str | None, str] = {}
    cuts: dict[int, float] = {}
    for trial in old if costs and any(pricers.values()) else ():
        if not trial.extra and (position := baseline.roster.positions.get(trial.case)) is not None:
            cuts[row := baseline.row(position, trial.repeat)] = 0.0  # Its last attempt counts.
            for call, usd in _priced_calls(trial):
                now = next((_cost(x, call) for x in pricers.get(call.model, ())), None)
                if now is not None and not isclose(now, usd):
                    cuts[row] += max(usd - now, 0)
                    moves[call.model] = _FALLEN if now < usd else _RISEN
    for row, usd in cuts.items():
        if costs and isfinite(costs[row]):
            costs[row] -= usd
    return (f"The price of {model} has {move}." for model, move in moves.items())


def doubts_of_prices(
    old: Iterable[Trial], new: Iterable[Trial], known: Sequence[Pricer]
) -> Iterator[Doubt]:
    """Where a dearer model took another's place, and the `prices` that were set for that stayed."""
    before, after = (
        {x.model: (x, usd) for t in side for x, usd in _priced_calls(t)} for side in (old, new)
    )
    for former, model in product(before.keys() - after.keys(), after.keys() - before.keys()):
        (call, paid), (its_call, usd) = before[former], after[model]
        swapped = replace(call, model=model, op_name=str(model))
        is_priced_alike = any(
            isclose(_cost(x, swapped) or 0, paid) and isclose(_cost(x, its_call) or 0, usd)
            for x in _pricers(its_call, known)
        )
        if is_priced_alike:
            then, now = (_cost(Pricer(None), replace(x, op_name="")) for x in (call, swapped))
            if now and now > max(then or 0, paid) and (then or not paid):
                yield Doubt(
                    f"{model} has the `prices` that {former} had, though its listed ones are "
                    "higher. Set its own, or remove them."
                )


def _pricers(call: Span, known: Sequence[Pricer]) -> list[Pricer]:
    """Those that may have priced a call."""
    session, where = ModelSession(), call.endpoint or ""
    names = filter(None, (call.op_name, call.model))
    return [*known, *(session.terms(x, where, provider=call.provider).pricer for x in names)]


def _cost(pricer: Pricer, call: Span) -> float | None:
    assert call.usage is not None and call.model is not None
    return pricer.price(replace(call.usage, unpriced=1), call.model, call.op_name).cost_usd


def _priced_calls(trial: Trial) -> list[tuple[Span, float]]:
    calls = (span for span in trial.spans if span.model)
    return [(x, usd) for x in calls if x.usage and (usd := x.usage.cost_usd) is not None]
