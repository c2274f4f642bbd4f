"""Puts a baseline's model calls at today's prices, so that a price cut hides no rise in use."""

from collections.abc import Iterable
from math import isclose, isfinite

from msgspec.structs import replace

from assay.core.spans import Span
from assay.core.tally import Tally
from assay.core.trials import Trial
from assay.models.session import ModelSession


def reprice(baseline: Tally, old: Iterable[Trial], new: Iterable[Trial]) -> list[str]:
    """Gives the models whose prices had fallen.

    A model is left alone unless today's prices explain each of the run's own calls to it. They do
    not where a reply gives its cost, or a service tier is used.
    """
    session, costs = ModelSession(), baseline.amounts.get("cost_usd")

    def today(call: Span) -> float | None:
        assert call.usage is not None and call.model is not None
        pricer = session.terms(call.model, call.endpoint or "", provider=call.provider).pricer
        return pricer.price(replace(call.usage, unpriced=1), call.model).cost_usd

    explained: dict[str | None, bool] = {}
    for call, usd in (each for trial in new for each in _priced_calls(trial)):
        explained[call.model] = explained.get(call.model, True) and isclose(today(call) or 0, usd)
    moved: set[str] = set()
    cut: dict[int, float] = {}
    for trial in old if costs and any(explained.values()) else ():
        if not trial.extra and (position := baseline.roster.positions.get(trial.case)) is not None:
            cut[row := baseline.row(position, trial.repeat)] = 0.0  # Its last attempt counts.
            for call, usd in _priced_calls(trial):
                now = today(call) if explained.get(call.model) else None
                if now is not None and now < usd and not isclose(now, usd):
                    cut[row] += usd - now
                    moved.add(str(call.model))
    for row, usd in cut.items():
        if costs and usd and isfinite(costs[row]):
            costs[row] -= usd
    return sorted(moved)


def _priced_calls(trial: Trial) -> list[tuple[Span, float]]:
    calls = (span for span in trial.spans if span.model)
    return [(call, usd) for call in calls if call.usage and (usd := call.usage.cost_usd)]
